#include "tests/lib/table.h"

#include <inttypes.h>

#include "tests/lib/pattern.h"

#define ORDERS " a={row|col} b={row|col} "
#define ROUNDING " round={nearest|zero|up|down} "
#define SMALL " m=37 n=45 k=40 "
#define TILES " m=136 n=264 k=72 "
#define SKINNY " m=5 n=260 k=2100 "
#define EVERY_TERM " alpha=-0.5 beta=2 c=f32 bias=[n] scale_a=[m,1] scale_b=[n] uniform=0.5 "
#define STORED_TYPE "{u4|i8|u8|e4m3|e5m2}"
#define HALF "{f16|bf16}"
/* A linear layer's weights: [n, k] in groups along k, and transposed. */
#define WEIGHTS " all=device b=u4:col b.block=[128,1] b.scales=f16 "
#define GROUPS " m=19 t=3 e=4 n=45 k=40 "
#define GROUPS_OF_TILES " m=350 t=2 e=3 n=296 k=72 select=[m,t] "
#define ANY_SELECT " {select=[m]|select=[m,t] a={[m,k]|[m,t,k]|[m,1,k]}} "

struct row {
    const char *name;
    const char *pattern;
};

static const struct row table[] = {
    {"empty", "{m=0 n=5 k=3|m=5 n=0 k=3|m=5 n=3 k=0|m=0 n=0 k=0|m=2 n=3 k=4 a=[0,m,k]} "
              "ab={f32|bf16|i8} all={host|device} {|bias=[n] c=f32 activation=relu}"},
    {"ones", "m={1|19} n={1|23} k={1|17} all={packed|aligned} ab=" OPERAND_TYPE},
    {"ragged", "m=67 n=71 k=45 all={aligned|odd}:device ab=" OPERAND_TYPE ORDERS},
    {"ragged_host", SMALL "all={packed|aligned|odd|spread} ab=" TYPE_FAMILY ORDERS},
    {"ragged_epilogue", "m=131 n=67 k=21 all={aligned|odd}:device ab=" TYPE_FAMILY EVERY_TERM},
    {"whole_tiles", "m=256 n=256 k=128 exact all=device ab={f16|bf16}" ORDERS},
    {"many_tiles", "m=300 n=520 k=200 exact all=aligned:device b=col ab=" OPERAND_TYPE},
    {"many_tiles_orders", "m=300 n=520 k=200 all=aligned ab=bf16" ORDERS},
    {"more_tiles_than_processors", "m=1100 n=1300 k=136 all=aligned ab=bf16 bias=[n]"},
    /* Large enough that Hopper pairs its blocks, with one left over, and each has several tiles. */
    {"clusters", "m=2060 n=2056 exact all=device {k=328 ab=bf16|k=400 ab=e4m3 b=col bias=[n]}"},
    /* Each line gets other widths, clusters and slices of the kernels. */
    {"schedules", "m={152|280} n={200|456} k=520 exact all=aligned:device ab={bf16|f32} "
                  "out={f16|f32}:{row|col} {|bias={[n]|[m,1]} activation=relu}"},
    {"long_k", "m=130 n=40 k=1100 {|exact} all=aligned:device ab=" TYPE_FAMILY},
    {"tall_and_wide", "{m=9000 n=9|m=9 n=9000} k=16 exact ab={f32|bf16}"},
    {"skinny", SKINNY "exact all=aligned:device b={row|col} ab=" OPERAND_TYPE},
    {"skinny_rows", "{m={1|8|17|64} n=136|m=136 n=3} k=520 all=aligned ab={f32|f16} b={row|col} "
                    "bias=[n] activation=relu"},
    {"vectors", SMALL "{a={[k]|[k] b=[k]|[k] b=[3,k,n]|[k] b=[2,3,k,n]}|b=[k] a={[m,k]|[2,3,m,k]}} "
                      "ab={f32|bf16|i8} all={packed|spread} {|c=f32}"},
    {"vector_terms", SMALL "{a=[k] b=[3,k,n] bias=[n]|a=[3,m,k] b=[k] scale_a=[m,1]}"},
    {"batches", "m=21 n=24 k=40 a={[m,k]|[3,m,k]|[2,1,m,k]|[2,3,m,k]} b={[k,n]|[3,k,n]|[2,1,k,n]} "
                "ab={f64|f32|bf16|i8} all={packed|odd} {|c=f32 bias=[m,1]}"},
    {"batches_of_tiles", TILES "exact all=gapped:device a=[2,m,k] b=[2,k,n] ab=f16" ORDERS},
    {"batch_terms", SMALL "a=[2,3,m,k] ab={f32|bf16} bias={[3,1,n]|[2,1,1,1]|[2,3,m,1]|[m,n]}"},
    {"many_batches", "m=2 n=1 k=2 exact a=[2,33000,m,k] b=[33000,k,n] ab={f32|bf16}"},
    {"nhwc", "n=24 k=40 a=[2,7,9,k]:{packed|aligned|gapped|odd} out={packed|aligned|gapped|odd} "
             "ab={f32|f16} all={host|device} bias=[n]"},
    {"repeated_rows", SMALL "ab={f32|bf16} {a|b|c}=repeated:{row|col} all={host|device}"},
    {"overlapping_rows", SMALL "ab={f32|bf16|i8} {a|b|c}=overlapping:{row|col}:{host|device}"},
    {"interleaved_batches", "m=70 n=72 k=48 a=[2,3,m,k] b=[3,k,n] ab={f32|bf16} all=interleaved "
                            "{|c=f32}" ORDERS},
    {"long_runs", "m=280 n=130 k=300 exact ab=bf16 out=f32 all={aligned|odd|spread}:{row|col}"},
    {"mixed_types", SMALL "{|exact} all=aligned a=" OPERAND_TYPE " b=" OPERAND_TYPE},
    {"longest_integer_sums", "m=2 n=3 {k=131071 ab=i8|k=65793 a=i8 b=u8|k=33025 ab=u8}"},
    {"results", SMALL "exact alpha=0.375 ab=" TYPE_FAMILY " out=aligned:" ANY_TYPE ROUNDING},
    {"result_layouts", SMALL "ab={f32|bf16} out={f64|f32|bf16|i8}:{row|col}:{aligned|odd|spread}"
                             ":{host|device}"},
    {"column_major_result",
     TILES "all=aligned:device out=col ab=" TYPE_FAMILY " {|" EVERY_TERM "}"},
    {"saturation", SMALL "exact ab={f32|bf16} alpha={64|4096|1073741824} out=" ANY_TYPE},
    {"terms",
     SMALL "ab={f64|f32|bf16|i8} all=aligned {c|bias|scale_a|scale_b}={[]|[n]|[m,1]|[m,n]}"},
    {"term_types", SMALL "ab={f32|bf16} out=f32 {c={row|col}|bias=[n]|alpha=[1]}:" ANY_TYPE},
    {"terms_across_tiles",
     TILES "all=aligned:device ab=" OPERAND_TYPE EVERY_TERM "out=bf16 activation=relu"},
    {"scalars", SMALL "ab={f64|f32|bf16|i8} c=f32 alpha={1|0.3|[1]|[]:device} "
                      "beta={1|-0.7|[1,1]:device} uniform={0|0.1}"},
    {"zero_beta", SMALL "ab=" TYPE_FAMILY " {beta=0 c={nan|unwritten}|beta=[1]:zero c=nan}"},
    {"zero_alpha", SMALL "ab={f64|f32|bf16|e4m3}:nan scale_a=[m,1]:nan {|c=f32} "
                         "{alpha=0 ab={host|unwritten}|alpha=[1]:zero}"},
    {"activations", SMALL "ab=" TYPE_FAMILY " bias=[n] out={f64|f32|bf16} "
                          "activation={relu|relu threshold=-0.25|gelu|gelu_tanh|silu}"},
    {"special_terms", SMALL "ab={f64|f32|bf16} c=special out={f32|f16|e4m3|e5m2|i8|i32} "
                            "activation={none|relu|gelu|gelu_tanh|silu}"},
    {"special_operands", SMALL "all=aligned out=f32 {a|b}=special ab={f64|f32|f16|bf16|e4m3|e5m2}"},
    {"special_slices", "m=130 n=24 k=300 {a|b}=special split_k={0|3} c=f32 {|in_place}" ORDERS},
    {"extreme_operands", SMALL "ab={f32|bf16} out=f32 {a=tiny b=huge|a=huge b=tiny}"},
    {"split_k", "m=40 n=48 k={5|1030} all=aligned ab=" TYPE_FAMILY
                " split_k={1|2|7|4096} exact " EVERY_TERM "activation=relu"},
    {"split_k_batches", "m=9 n=24 k=1030 a=[3,m,k] b=[3,k,n] ab={f32|f16} split_k=4 c=f16"},
    {"precisions", "m=70 n=72 k={8|136} all=aligned precision={full|ieee|tf32}" ORDERS},
    {"precisions_across_tiles", TILES "{|exact} all=aligned precision={full|ieee|tf32} b=col"},
    {"in_place", SMALL "in_place ab={f32|bf16} beta=-2 c={f32|bf16}:{row|col}:{aligned|odd} "
                       "all={host|device}"},
    {"in_place_across_tiles", "{" TILES "|" SKINNY "split_k=4} in_place ab={f32|f16} c=f32 "
                              "all=aligned:{host|device}"},
    {"generated", SMALL "ab=" TYPE_FAMILY " {a|b|ab|c|bias=[n] bias|alpha=[1] alpha}="
                        "{fill|random:{row|col}}"},
    {"copies", "copy m=37 k=45 a={f64|f32|bf16|i8}:{row|col}:{packed|odd}:{host|device} "
               "out={row|col}:{packed|aligned|spread}:{host|device}"},
    {"copies_of_every_rank", "copy a={[]|[0]|[77]|[3,0,2]|[3,5,7]|[2,3,5,7]}:{f32|f16}:"
                             "{packed|gapped|repeated|fill|random} out={packed|odd}:{host|device}"},
    {"converting_copies", "copy m=9 k=70 a=special:" ANY_TYPE " out=" ANY_TYPE ROUNDING},
    {"scaled_types", "m={3|21} n=45 k=70 {|exact} a={f64|f32|f16|bf16|e4m3|i8} b=col:" STORED_TYPE
                     " b.block=[32,1] {|b.zeros=u8}"},
    {"scaled_parts", "m=5 n=72 k=256 {|exact}" WEIGHTS "a=" HALF
                     " b={u4|i8} out=f32 b.scales={f32|f16|bf16} {|b.zeros={f32|f16|bf16|i8|u8}}"},
    {"scaled_blocks",
     "m={2|19} n=141 k=301 exact a={f32|bf16} b={u4|i8}:{row|col} b.zeros=u8 out=f32 "
     "b.block={[32,1]|[64,1]|[128,1]|[128,128]|[k,1]|[1,n]|[1,32]|[3,5]|[1,1]|[4000,4000]}"},
    {"scaled_a", "{m=3 n=45|m=45 n=3|m=37 n=45} k=71 {|exact} a={u4|e4m3}:{row|col} "
                 "a.block={[1,32]|[3,5]} a.zeros=f16 "
                 "{b={f32|f16}|b=u4 b.block=[5,3]} out={row|col}"},
    {"scaled_places",
     "m={3|21} n=45 k=128 a=f16 b={u4|i8}:{row|col} b.block=[32,1] b.scales=f16 b.zeros=u8 "
     "{all={aligned|odd|spread}:{host|device}|{b|b.scales|b.zeros}=device|b.scales=row "
     "b.zeros=col}"},
    {"scaled_generated",
     SMALL "a=bf16 b=i8 b.block=[8,3] b.zeros=u8 {b|b.scales|b.zeros}={fill|random}"},
    {"scaled_edges",
     "{m=0 n=5 k=3|m=5 n=0 k=3|m=5 n=3 k=0|m={1|19} n={1|23} k={1|17}|m=5 n=6 k=7 {alpha=0|a=[k]}} "
     "exact a=f16 b=u4:{row|col} b.block=[2,2] b.zeros=u8 {|bias=[n]}"},
    {"scaled_batches", "m={2|9} n=25 k=67 exact a=f16:{[m,k]|[3,m,k]|[2,1,m,k]} "
                       "b=u4:{row|col}:{[k,n]|[3,k,n]|[2,1,k,n]} "
                       "b.block=[32,2] b.zeros=u8 {|a=i8 a.block=[4,16]}"},
    {"scaled_weights",
     "m={1|5|8|9|16|17|33|128|300} {n=128 k=128|n=77 k=384} {|exact out=f32}" WEIGHTS "a=" HALF
     " b={u4|i8} {|b.zeros=u8}"},
    {"scaled_weights_groups",
     "m={1|17} n=136 k=640 exact out=f32" WEIGHTS "a=" HALF " b=" STORED_TYPE
     " b.block={[32,1]|[64,1]|[256,1]|[128,128]|[k,1]} {|b.zeros=u8}"},
    /* Scales of A's own type, and of others, for tiles that round the values. */
    {"scaled_weights_wide",
     "m=200 n=136 k={192|4224} {|exact out=f32} all=device b.block=[128,1] "
     "b=col:{u4 b.zeros=u8|i8 b.zeros=i8|e4m3} a=" HALF " b.scales={f16|bf16}"},
    {"scaled_weights_long",
     "{m={1|9|16} n={256|203} k=4096|m={5|33|128} n=72 k={1408|4096}|m=300 n=40 k=2176|m=8 n=4200 "
     "k=256} exact out=f32" WEIGHTS "a=" HALF " b.zeros=u8"},
    {"scaled_weights_fp8", "m={1|9|33|128|300} {n=128 k=128|n=77 k=384} {|exact out=f32}" WEIGHTS
                           "a=" HALF " b={e4m3|e5m2} b.block={[128,1]|[128,128] b.scales=f32}"},
    {"scaled_epilogues", "m={1|17|140} n=77 k=256" WEIGHTS "a=" HALF
                         " b.zeros=u8 a={host|device} {bias=[n]:f16 activation=silu|" EVERY_TERM
                         "activation=relu|c=f32 in_place|out={col|odd|i8|f64}}"},
    {"scaled_split_k", "m={3|40} n=48 k={1152|1030} exact" WEIGHTS
                       "a={f16|f32} b.zeros=u8 split_k={1|2|7|4096} bias=[n] out=f32"},
    {"scaled_top_k", "{m={1|17} n=1031 k=128|m=600 n=2101 k=9} exact top_k=10" WEIGHTS
                     "a={f16|f32} b={row|col} b.zeros=u8 {|a=i8 a.block=[7,4] b.block=[3,5]}"},
    {"scaled_fp8", "{m={1|130} n=264 k=400|m=256 n=256 k=512} {|exact} all=device a=e4m3 "
                   "a.block=[1,128] b={e4m3|e5m2}:col b.block=[128,128] out={f32|bf16}"},
    {"scaled_fp8_long", "m={9|140} n=520 k=1100 {|exact out=f32} split_k={0|3} all=aligned:device "
                        "a=e4m3 a.block=[1,128] b=e4m3:col b.block=[128,128]"},
    {"scaled_deep", "m={1|18} n=9 k={70016|70001} exact out=f32" WEIGHTS "a={bf16|f32} b.zeros=u8"},
    {"scaled_special",
     "m={3|21} n=45 k=128 out=f32" WEIGHTS "a={f32|bf16} {a=special|b=e4m3:special}"},
    {"late_operands", "late {m=40 n=48 k=128|m=8 n=8 k=16} all=aligned:device b=col {|bias=[n]} "
                      "{ab={f64|f32|bf16|e4m3}|"
                      "a=bf16 b=u4 b.block=[128,1]|ab=e4m3 a.block=[1,128] b.block=[128,128]}"},
    {"scaled_copies",
     "copy m=37 k=301 a=" STORED_TYPE ":{row|col} all={host|device} a.block={[1,32]|[3,5]|[8,1]} "
     "{|a.scales=bf16 a.zeros={u8|f32}} out={row|col}"},
    {"scaled_copies_converting", "copy a=u4:{[2,3,5,7]|[3,0,2]|[1,1]|[3,50001]} a.block=[2,3] "
                                 "a.zeros=u8 out={f64|f16|bf16|u8}:{packed|odd}"},
    {"grouped_shapes", "m={1|19} t={1|3} e={1|4} n={1|45} k=40 ab={f32|bf16}" ANY_SELECT},
    {"grouped_types", GROUPS "select=[m,t] all=aligned:device ab=" OPERAND_TYPE ORDERS},
    {"grouped_mixed_types", GROUPS "select=[m] exact a={f64|f32|f16|e4m3|u8} b={f32|bf16|e5m2|i8}"},
    {"grouped_places",
     GROUPS "select=[m,t] a={[m,k]|[m,t,k]} ab={f32|bf16|i8} "
            "all={{packed|odd|spread}:host|{gapped|odd}:device} all={row|col} {|c=f32}"},
    {"grouped_selects", GROUPS "ab={f32|bf16} all=aligned:{host|device} select={[m]|[m,t]}:"
                               "{{packed|spread|repeated|odd:col}:{host|device}|fill|random|zero}"},
    {"grouped_generated",
     GROUPS "select=[m,t] ab={f32|bf16} {a|b|c|bias=[m,t,1] bias}={fill|random}"},
    {"grouped_tiles", GROUPS_OF_TILES "exact all=aligned:device {b=col ab=" OPERAND_TYPE
                                      "|ab=bf16" ORDERS "{|a=[m,t,k]|select=zero}}"},
    {"grouped_tiles_epilogue",
     GROUPS_OF_TILES "all=aligned:device ab={f32|bf16} b=col {activation=silu|scale_b=bf16|"
                     "alpha=-0.5 c=f32 bias=[n] scale_a=[m,t,1] activation=relu out=f32}"},
    /* Rows of whole chunks, which Hopper's kernels read and write where they are. */
    {"grouped_chunks",
     "{m=7 e=9|m=200 e=3} t=2 n=136 k=400 exact all=aligned:device b=col out={f16|f32} "
     "{ab={f16|e4m3|i8}|a=bf16 b=u4 b.block=[128,1] b.zeros=u8} {select=[m] split_k=2|select=[m,t] "
     "a={[m,k]|[m,t,k]}}"},
    {"grouped_many", "m={3|150} t=2 e=64 n=40 k=72 select=[m,t] exact all=aligned:device "
                     "b={row|col} ab=" TYPE_FAMILY},
    {"grouped_terms", GROUPS
     "ab={f32|bf16} all=aligned:device {select=[m] {c|bias|scale_a|scale_b}={[]|[n]|[m,1]|[m,n]}|"
     "select=[m,t] {c|bias|scale_a|scale_b}={[n]|[t,1]|[t,n]|[m,1,1]|[m,t,1]|[m,1,n]|[m,t,n]}}"},
    {"grouped_epilogues",
     GROUPS "select=[m] ab={f32|bf16|i8} all={host|device} {" EVERY_TERM "activation=gelu|"
            "alpha=[1] beta=[1] c=f16:col bias=[m,1]:i8|beta=0 c=nan}"},
    {"grouped_in_place", GROUPS "select={[m]|[m,t]} in_place ab={f32|bf16} beta=-2 "
                                "c={f32:aligned|bf16:odd:col} all={host|device}"},
    {"grouped_results",
     GROUPS "select=[m,t] ab={f32|bf16} {out={col|odd|spread|f64|i8}:{host|device}|"
            "exact alpha=0.375 out={bf16|e4m3|i8}" ROUNDING "}"},
    {"grouped_edges",
     "m=5 t=2 e=3 n=6 k=7 {m=0|t=0|n=0|k=0|k=1|alpha=0 ab=nan|alpha=[1]:zero ab=nan} "
     "select={[m]|[m,t]} ab={f32|bf16} all={host|device} {|bias=[n] c=f32}"},
    {"grouped_deep", "exact all=aligned:device ab={f32|bf16|i8} b=col select=[m] e=2 "
                     "{m=40 n=48 k=1030 split_k={0|1|3|4096} bias=[n]|m=3 n=9 k=70016}"},
    {"grouped_long_rows",
     "exact ab=bf16 out=f32 select=[m] e=2 m=3 {n=2 k=140000|n=140000 k=2 c=f32}"},
    {"grouped_scaled",
     "m={3|40} t=2 e=3 n=77 k=256 select=[m,t] exact out=f32" WEIGHTS
     "a={f16|bf16|f32} b={u4|u4 b.zeros=u8|i8|e4m3} b.block={[128,1]|[32,1]|[128,128]}"},
    {"grouped_scaled_tiles", GROUPS_OF_TILES "k=256" WEIGHTS "a=bf16 b={u4 b.zeros=u8|e4m3} "
                                             "{exact out=f32|scale_b=bf16 activation=silu}"},
    {"grouped_scaled_places", GROUPS
     "k=71 select=[m,t] exact out=f32 all={odd:host|aligned:device} b={u4|i8}:{row|col} "
     "b.block=[8,3] b.zeros=u8 {a=f16|a=i8:{row|col}:{[m,k]|[m,t,k]} a.block=[1,16] a.zeros=u8}"},
    {"grouped_scaled_fp8",
     "m={3|200} t=2 e=3 n=264 k=400 {|exact out=f32} all=device a=e4m3 a.block=[1,128] b=e4m3:col "
     "b.block=[128,128]" ANY_SELECT},
};

/* Far too many to run them all. */
#define DRAWS 600
static const char *const exact_cases =
    "exact m={1|2|7|8|16|31|64|65|129} n={1|3|8|24|40|63|64|72|136} k={0|1|7|16|33|64|96|130|264} "
    "all={packed|aligned|gapped|odd}:{host|device} "
    "{ab=" OPERAND_TYPE "|ab=" OPERAND_TYPE "|a=" OPERAND_TYPE " b=" OPERAND_TYPE "}" ORDERS
    "{|||a=[2,m,k]|b=[2,k,n]|a=[2,1,m,k] b=[2,k,n]} {|||{a|b}={odd|spread|repeated|fill|random}} "
    "{|out=" ANY_TYPE "} {||out={col|odd|spread}}" ROUNDING "{|c=" ANY_TYPE
    ":{row|col} beta={0|1|-0.5|[1]} {||in_place}} alpha={1|1|-2|0.25|[1]} "
    "{|bias={[n]|[m,1]}:" ANY_TYPE "} {||scale_a=[m,1]} {||scale_b=[n]:{f32|bf16}} "
    "{||uniform=1.5} {|activation=relu threshold={0|-1}} split_k={0|0|1|3} "
    "precision={full|ieee|tf32}";

#define MOST_REPORTS 24 /* for each test */

static table_runner *run_case;
static int failures; /* in the current test */

/* Describe in FAULT what is wrong with IMAGE, if anything. Poisons IMAGE's elements. */
static bool is_faulty(const struct sample *output, char *image, const struct interval *intervals,
                      struct error *fault)
{
    const struct view *view = &output->tensor.view;
    const int64_t cols = view->rank ? view->shape[view->rank - 1] : 1;
    int64_t wrong = 0;
    for (int64_t i = 0; i < output->count; i++) {
        char *element = image + output->places[i];
        const double x = element_get(view->dtype, element, 0).re;
        const struct interval want = intervals[i];
        memset(element, POISON, (size_t)dtype_bytes(view->dtype));
        if (!(isnan(want.low) ? isnan(x) : want.low <= x && x <= want.high) && wrong++ == 0)
            error_set(fault, STATUS_INTERNAL, NULL,
                      "row %" PRId64 " column %" PRId64 " is %.17g, not in [%.17g, %.17g]",
                      i / cols, i % cols, x, want.low, want.high);
    }
    if (wrong)
        return error_set(fault, STATUS_INTERNAL, NULL, "%s; %" PRId64 " of %" PRId64 " are wrong",
                         fault->message, wrong, output->count);
    for (int64_t i = 0; i < output->image_bytes; i++) {
        if ((unsigned char)image[i] != POISON)
            return error_set(fault, STATUS_INTERNAL, NULL,
                             "wrote byte %" PRId64 " from D's start, which is in no element",
                             i - output->tensor.offset);
    }
    return false;
}

void table_judge(const struct trial *trial, const char *who, struct error error, char *image,
                 const struct interval *intervals)
{
    if ((error.status != STATUS_OK || is_faulty(trial_output(trial), image, intervals, &error)) &&
        failures++ < MOST_REPORTS)
        print_error("%s\n    %s: %s\n", trial->line, who, error.message);
}

static void check_line(const char *line)
{
    struct trial trial;
    struct reference reference;
    trial_init(&trial, line);
    reference_init(&reference, &trial);
    run_case(&trial, &reference);
    reference_fini(&reference);
    trial_fini(&trial);
}

void table_check_each(const char *pattern, table_runner *runner)
{
    run_case = runner;
    failures = 0;
    pattern_each(pattern, check_line);
    assert_int_equal(failures, 0);
}

void table_check_drawn(const char *pattern, int draws, table_runner *runner)
{
    uint64_t seed = 1;
    run_case = runner;
    failures = 0;
    for (int i = 0; i < draws; i++)
        pattern_draw(pattern, &seed, check_line);
    assert_int_equal(failures, 0);
}

static void check_pattern(void **state)
{
    table_check_each(*state, run_case);
}

static void drawn_cases_are_exact(void **state)
{
    (void)state;
    table_check_drawn(exact_cases, DRAWS, run_case);
}

static struct CMUnitTest test_of(const char *name, const char *pattern)
{
    return (struct CMUnitTest){name, check_pattern, .initial_state = (void *)pattern};
}

size_t table_tests(struct CMUnitTest tests[TABLE_MOST_TESTS], const char *pattern,
                   table_runner *runner)
{
    _Static_assert(COUNT_OF(table) < TABLE_MOST_TESTS, "the rows and the drawn cases must fit");
    run_case = runner;
    if (pattern) {
        tests[0] = test_of("pattern", pattern);
        return 1;
    }
    for (size_t i = 0; i < COUNT_OF(table); i++)
        tests[i] = test_of(table[i].name, table[i].pattern);
    tests[COUNT_OF(table)] = (struct CMUnitTest)cmocka_unit_test(drawn_cases_are_exact);
    return COUNT_OF(table) + 1;
}

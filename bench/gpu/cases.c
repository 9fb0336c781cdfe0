#include "bench/gpu/cases.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/memo.h"

#define CUBE(side) .m = (side), .n = (side), .k = (side)
#define LAYER .n = 14336, .k = 4096
/* Every type's lines are aligned if their length is a multiple of this. */
#define ALIGNED 16
#define MOST_BYTES (INT64_C(3) << 29)

/* Sizes are spread evenly in their logarithm, and are multiples of UNIT. */
struct range {
    int64_t least, most, unit;
};

// clang-format off
#define WEIGHTS {0}, {0} /* n and k are a real layer's */
#define SAME {0, 1, 0}   /* as m */
// clang-format on

static const struct family {
    const char *name;
    struct range m, n, k, batch;
    bool has_8_bits;
} families[] = {
    {"large", {2048, 8192, 64}, {2048, 12288, 64}, {2048, 8192, 64}, .has_8_bits = true},
    {"rows", {129, 1024, 1}, WEIGHTS, .has_8_bits = true},
    {"few-rows", {1, 128, 1}, WEIGHTS, .has_8_bits = true},
    {"thin", {50000, 1000000, 1}, {16, 256, 16}, .k = {16, 256, 16}},
    {"deep", {32, 512, 16}, {32, 512, 16}, .k = {16384, 262144, 64}},
    {"small-k", {2048, 8192, 64}, {2048, 8192, 64}, .k = {16, 256, 16}},
    {"cubes", {64, 1536, 16}, SAME, .k = SAME},
    {"batches", {32, 512, 16}, {32, 512, 16}, {32, 512, 16}, .batch = {8, 512, 1}},
    {"unaligned", {500, 6000, 1}, {500, 6000, 1}, .k = {500, 6000, 1}},
};

/* The hidden and inner widths of GPT-2, Llama 2 and 3, Mistral, Qwen 2, Gemma and Phi-3. */
static const int64_t models[][2] = {{768, 3072},   {1600, 6400},  {2048, 8192},  {2048, 16384},
                                    {3072, 8192},  {3584, 18944}, {4096, 11008}, {4096, 14336},
                                    {5120, 13824}, {8192, 28672}};

static const struct kind {
    const char *name;
    enum dtype dtypes[2]; /* in turn */
} kinds[] = {{"16-bit", {DTYPE_BF16, DTYPE_F16}},
             {"f32", {DTYPE_F32, DTYPE_F32}},
             {"f64", {DTYPE_F64, DTYPE_F64}},
             {"fp8", {DTYPE_E4M3, DTYPE_E4M3}},
             {"int8", {DTYPE_I8, DTYPE_I8}}};

static const char *const all_orders[] = {"rc", "rr", "cc", "cr"};

static const char *const value_names[VALUES_COUNT] = {[VALUES_NORMAL] = "",
                                                      [VALUES_ONE_TINY] = " one 1e-20",
                                                      [VALUES_SOFTMAX] = " softmax",
                                                      [VALUES_RBF] = " rbf",
                                                      [VALUES_SPREAD] = " 2^+-60",
                                                      [VALUES_SCALED] = " 1e-36 by 1e30",
                                                      [VALUES_ONE_HUGE] = " one 1e36",
                                                      [VALUES_HUGE] = " 1e-36 by 1e36",
                                                      [VALUES_NAN] = " some NaN"};

/* Options that the families leave out. */
static const struct bench_case options[] = {
    {"tf32", DTYPE_F32, CUBE(4096), .precision = PRECISION_TF32},
    {"ieee", DTYPE_F32, CUBE(4096), .precision = PRECISION_IEEE},
    {"residues", DTYPE_F64, CUBE(8192)},
    {"residues", DTYPE_F64, CUBE(16384)},
    {"guarded", DTYPE_F64, CUBE(8192), .values = VALUES_SPREAD},
    {"f64-units", DTYPE_F64, CUBE(8192), .values = VALUES_SPREAD, .precision = PRECISION_IEEE},
    {"fused", DTYPE_BF16, CUBE(4096), .activation = ACTIVATION_RELU},
    {"fused", DTYPE_BF16, CUBE(4096), .activation = ACTIVATION_GELU_TANH},
    {"fused", DTYPE_BF16, .m = 200, .n = 5120, .k = 5120, .activation = ACTIVATION_RELU},
    {"4-bit", DTYPE_BF16, .m = 1, LAYER, .stored = DTYPE_U4},
    {"4-bit", DTYPE_BF16, .m = 16, LAYER, .stored = DTYPE_U4},
    {"4-bit", DTYPE_BF16, .m = 64, LAYER, .stored = DTYPE_U4},
    {"4-bit", DTYPE_BF16, .m = 128, LAYER, .stored = DTYPE_U4},
    {"4-bit", DTYPE_BF16, .m = 2048, LAYER, .stored = DTYPE_U4},
    {"8-bit", DTYPE_BF16, .m = 16, LAYER, .stored = DTYPE_U8},
    {"8-bit", DTYPE_BF16, .m = 16, LAYER, .stored = DTYPE_E4M3},
    {"scaled-fp8", DTYPE_E4M3, CUBE(4096), .stored = DTYPE_E4M3},
};

static const struct range images = {4, 64, 1}, image_sides = {7, 56, 1}, channels = {64, 512, 64};

static int64_t draw_size(struct range range, unsigned short state[3])
{
    const double ratio = (double)(range.most + range.unit) / (double)range.least;
    const int64_t size = (int64_t)((double)range.least * pow(ratio, erand48(state)));
    return max_i64(size / range.unit * range.unit, range.least);
}

static void draw_shape(struct bench_case *bench, const struct family *family,
                       unsigned short state[3])
{
    bench->batch = family->batch.unit ? draw_size(family->batch, state) : 1;
    bench->m = bench->n = bench->k = draw_size(family->m, state);
    if (family->n.unit) {
        bench->n = draw_size(family->n, state);
        bench->k = draw_size(family->k, state);
    } else if (family->n.most == 0) {
        const int64_t *model = models[nrand48(state) % COUNT_OF(models)];
        const int64_t layers[][2] = {{model[0], model[0]},
                                     {3 * model[0], model[0]},
                                     {model[1], model[0]},
                                     {model[0], model[1]}};
        const int64_t *layer = layers[nrand48(state) % COUNT_OF(layers)];
        bench->n = layer[0];
        bench->k = layer[1];
    }
    if (family->k.unit != 1 && bench->orders[0] == 'c')
        bench->m = round_up(bench->m, ALIGNED);
}

static bool suits(const struct bench_case *bench, const struct family *family)
{
    const int64_t elements =
        bench->batch * (bench->m * bench->k + bench->k * bench->n + bench->m * bench->n);
    const bool is_odd = bench->m & bench->n & bench->k & 1;
    return array_bytes(bench->dtype, elements) <= MOST_BYTES && (family->k.unit != 1 || is_odd);
}

static struct bench_case *add_group(struct bench_case *next, const struct family *family,
                                    const struct kind *kind, const char *name, uint32_t seed,
                                    int draws)
{
    struct bench_case bench = {.family = name};
    snprintf(bench.group, sizeof bench.group, "%s %s", name, kind->name);
    const uint64_t mixed =
        memo_hash(bench.group, sizeof bench.group) + seed * UINT64_C(0x9e3779b97f4a7c15);
    unsigned short state[3] = {mixed >> 16, mixed >> 32, mixed >> 48};
    for (int i = 0; i < draws; i++) {
        bench.orders = all_orders[i % COUNT_OF(all_orders)];
        bench.dtype = kind->dtypes[i / COUNT_OF(all_orders) % 2];
        do
            draw_shape(&bench, family, state);
        while (!suits(&bench, family));
        *next++ = bench;
    }
    return next;
}

struct bench_case *bench_cases(uint32_t seed, int draws)
{
    const size_t groups = COUNT_OF(families) * COUNT_OF(kinds) + 2;
    struct bench_case *cases =
        calloc(groups * draws + VALUES_COUNT + COUNT_OF(options) + 1, sizeof *cases);
    if (!cases)
        return NULL;
    struct bench_case *next = cases;
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        for (const struct family *family = families; family < families + COUNT_OF(families);
             family++) {
            if (family->has_8_bits || dtype_bits(kind->dtypes[0]) > 8)
                next = add_group(next, family, kind, family->name, seed, draws);
        }
    }
    add_group(next, &families[0], &kinds[1], "ranges", seed, draws);
    for (int i = 0; i < draws; i++)
        next++->values = 1 + i % (VALUES_ONE_HUGE - 1);
    add_group(next, &families[0], &kinds[1], "extremes", seed, VALUES_COUNT - VALUES_ONE_HUGE);
    for (enum values values = VALUES_ONE_HUGE; values < VALUES_COUNT; values++)
        next++->values = values;
    unsigned short state[3] = {0, seed, seed >> 16};
    for (int i = 0; i < draws; i++) {
        const int64_t side = draw_size(image_sides, state);
        *next = (struct bench_case){"windows",  DTYPE_F16,    .orders = "rc",
                                    .batch = 1, .side = side, .group = "windows"};
        next->m = draw_size(images, state) * side * side;
        next->n = draw_size(channels, state);
        next++->k = 9 * draw_size(channels, state);
    }
    for (size_t i = 0; i < COUNT_OF(options); i++, next++) {
        *next = options[i];
        next->orders = "rc";
        next->batch = 1;
        snprintf(next->group, sizeof next->group, "%s", next->family);
    }
    return cases;
}

bool bench_parse(const char *name, struct bench_case *bench)
{
    const size_t length = strcspn(name, " ");
    *bench = (struct bench_case){"given", dtype_parse(name, length), .batch = 1, .group = "given"};
    if (strncmp(name, "tf32 ", strlen("tf32 ")) == 0) {
        bench->dtype = DTYPE_F32;
        bench->precision = PRECISION_TF32;
    }
    char *next = NULL;
    bench->m = strtol(name + length, &next, 10);
    if (strncmp(next, " of", 3) == 0) {
        bench->batch = bench->m;
        bench->m = strtol(next + 3, &next, 10);
    }
    bench->n = *next == 'x' ? strtol(next + 1, &next, 10) : 0;
    bench->k = *next == 'x' ? strtol(next + 1, &next, 10) : 0;
    for (size_t i = 0; i < COUNT_OF(all_orders); i++) {
        if (*next == ' ' && strncmp(next + 1, all_orders[i], 2) == 0)
            bench->orders = all_orders[i];
    }
    if (bench->orders && next[3]) {
        bench->stored = dtype_parse(next + 4, strlen(next + 4));
        if (bench->stored != DTYPE_U4 && bench->stored != DTYPE_U8 && bench->stored != DTYPE_E4M3)
            return false;
    }
    bool is_known = false;
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        is_known |= bench->dtype == kind->dtypes[0] || bench->dtype == kind->dtypes[1];
    return is_known && bench->orders && bench->batch > 0 && bench->m > 0 && bench->n > 0 &&
           bench->k > 0;
}

enum dtype bench_result_type(const struct bench_case *bench)
{
    if (bench->dtype == DTYPE_I8)
        return DTYPE_I32;
    return dtype_saturates(bench->dtype) ? DTYPE_BF16 : bench->dtype;
}

void bench_name(const struct bench_case *bench, char *name, size_t size)
{
    char batch[32] = "";
    if (bench->batch > 1)
        snprintf(batch, sizeof batch, "%ld of ", bench->batch);
    const char *epilogue = bench->activation == ACTIVATION_RELU ? " relu" : " gelu_tanh";
    snprintf(name, size, "%s %s%ldx%ldx%ld %s%s%s%s%s",
             bench->precision == PRECISION_TF32 ? "tf32" : dtype_name(bench->dtype), batch,
             bench->m, bench->n, bench->k, bench->orders, bench->activation ? epilogue : "",
             value_names[bench->values], bench->stored ? " " : "",
             bench->stored ? dtype_name(bench->stored) : "");
}

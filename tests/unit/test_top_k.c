/* Products with top_k on every back end. trial.h explains the words of a case. An argument is a
 * pattern to run instead, such as the line that a failure printed. */
#include <inttypes.h>

#include "tests/lib/describe.h"
#include "tests/lib/engines.h"
#include "tests/lib/runners.h"

#define SMALL "exact m=7 n=300 k=24 "
#define WIDE "exact m=5 n=9001 k=8 "

#define DRAWS 150
static const char *const drawn_cases =
    "exact m={1|2|5|17|70} {n={1|2|33} top_k=1|n={33|257|1030} top_k={2|10|32|33}|"
    "n=4100 m={1|3|9} top_k={7|100|1025}} k={0|1|7|16|64} "
    "all={packed|aligned|odd}:{host|device} ab=" OPERAND_TYPE " a={row|col} b={row|col} "
    "{|||a=[2,m,k]|b=[2,k,n]} {|out=" ANY_TYPE "} {||out={col|spread}} round={nearest|up|zero} "
    "{||c=f32 beta=-0.5} {|bias={[n]|[m,1]}} {||scale_b=[n]} {||activation=relu} split_k={0|0|3}";

static void drawn_sizes(void **state)
{
    (void)state;
    table_check_drawn(drawn_cases, DRAWS, run_on_every_engine);
}

/* Whether STEP's results are the best of the plain product's SCORES. All are f32, on the host. */
static enum status check_search(const struct step *step, const float *scores, struct error *error)
{
    const int64_t n = step->shape.n, top_k = step->operation.parameters.top_k;
    const float *values = (const float *)buffer_data(step->operation.tensors[ROLE_D].buffer);
    const int32_t *indices =
        (const int32_t *)buffer_data(step->operation.tensors[ROLE_INDICES].buffer);
    double *wide = allocate(n, sizeof *wide);
    for (int64_t row = 0; row < step->shape.m && !error->status; row++) {
        for (int64_t i = 0; i < n; i++)
            wide[i] = scores[row * n + i];
        check_ranking(wide, n, indices + row * top_k, top_k, error);
        for (int64_t i = row * top_k; i < (row + 1) * top_k && !error->status; i++) {
            if (values[i] != wide[indices[i]])
                error_set(error, STATUS_INTERNAL, NULL, "row %" PRId64 " has %g at %d, not %g", row,
                          values[i], indices[i], wide[indices[i]]);
        }
    }
    free(wide);
    return error->status;
}

static struct tensor on_host(struct engine *engine, struct view view)
{
    return tensor_in(buffer_new_host(engine, view_span_bytes(&view)), view);
}

static bool search_is_right(struct engine *engine, struct step plain, int64_t top_k)
{
    struct step step = plain;
    const int64_t m = plain.shape.m;
    keep_top_k(&step.operation, top_k);
    step.operation.tensors[ROLE_D] = on_host(engine, VIEW(DTYPE_F32, m, top_k));
    step.operation.tensors[ROLE_INDICES] = on_host(engine, VIEW(DTYPE_I32, m, top_k));
    step.shape = shape_of(step.operation);
    struct task task = {.steps = &step, .step_count = 1};
    run_task(engine, &task, "a long search");
    const float *scores = (const float *)buffer_data(plain.operation.tensors[ROLE_D].buffer);
    if (task.error.status || check_search(&step, scores, &task.error))
        print_error("m=%" PRId64 " top_k=%" PRId64 "\n    %s ran '%s': %s\n", m, top_k,
                    engine_info(engine)->backend, step.kernel, task.error.message);
    buffer_unref(step.operation.tensors[ROLE_D].buffer);
    buffer_unref(step.operation.tensors[ROLE_INDICES].buffer);
    return task.error.status == STATUS_OK;
}

/* Search N vectors for each of M queries. Returns how many searches went wrong. */
static int search_corpus(struct engine *engine, int64_t m, int64_t n, bool resident)
{
    struct tensor corpus = stored(engine, coarse_random(VIEW(DTYPE_F16, n, 64), 1), resident);
    view_transpose(&corpus.view);
    const struct tensor scores = on_host(engine, VIEW(DTYPE_F32, m, n));
    const struct step plain =
        product_step(coarse_random(VIEW(DTYPE_F16, m, 64), 2), corpus, scores);
    run_step(engine, plain);
    const int wrong = !search_is_right(engine, plain, 10) + !search_is_right(engine, plain, 1500);
    if (wrong)
        print_error("    in %" PRId64 " vectors, %s\n", n, resident ? "resident" : "on the host");
    buffer_unref(corpus.buffer);
    buffer_unref(scores.buffer);
    return wrong;
}

static void large_corpora_take_many_panels(void **state)
{
    (void)state;
    int wrong = 0;
    for (int e = 0; engines[e]; e++) {
        const int64_t n = engine_is_gpu(engines[e]) ? 1000003 : 30011;
        for (int resident = 0; resident < 2; resident++)
            wrong += search_corpus(engines[e], 1, n, resident) +
                     search_corpus(engines[e], 64, n, resident);
    }
    assert_int_equal(wrong, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest own[] = {CASES("pattern", on_every_kernel, argv[argc - 1])};
    const struct CMUnitTest tests[] = {
        CASES("counts", on_every_engine,
              WIDE "top_k={1|10|600|1500|9001} ab={f32|f16} all={host|device}"),
        CASES("all_tied", on_every_engine, WIDE "top_k={1|10|1500} {a=zero|a=nan|k=0|alpha=0}"),
        CASES("sorted_rows", on_every_engine,
              WIDE "top_k={1|10|600|1500} c=rising beta={1|-1} {a=zero|k=0|}"),
        CASES("special_values", on_every_engine,
              WIDE "top_k={10|9001} {c=special|b=special} out={f64|f32|f16|bf16|e4m3|e5m2|i32}"),
        CASES(
            "signed_zeros", on_every_engine,
            SMALL
            "top_k={10|300} {a=zero scale_b=[n] out={f64|f32|bf16}|alpha=0x1p-40 out={f16|e4m3}}"),
        CASES("conversion_follows_ranking", on_every_engine,
              SMALL "top_k={10|300} ab={f64|f32|f16|i8} {|alpha=0.375|alpha=64|scale_b=[n]} "
                    "round={nearest|down} out=" ANY_TYPE),
        CASES("scores_that_f32_would_round", on_every_engine,
              SMALL "top_k={10|300} uniform=0x1p30 {ab={i8|f64} {|out={f32|bf16|i32}}|"
                    "ab=f16 out={f64|i32}}"),
        CASES("scores_that_i32_would_saturate", on_every_engine,
              SMALL "top_k=10 ab=i8 alpha=0x1p30 {|out=i32}"),
        CASES("narrow_results_of_many_panels", on_every_engine,
              "exact m=600 n=15000 k=8 top_k=3 {ab=f16|ab=i8 {|alpha=0.5}} out=e4m3"),
        CASES(
            "many_rows", on_every_engine,
            "exact {m={130|3001} n=70|m=1100 n=1300} k=8 top_k={1|10|70} ab=f16 all={host|device}"),
        CASES("batches", on_every_engine,
              SMALL "top_k=6 a={[k]|[m,k]|[3,m,k]|[2,1,m,k]|[2,3,1,k]} b={[k,n]|[3,k,n]|[2,1,k,n]} "
                    "ab={f32|bf16} {|bias=[n] c=f32}"),
        CASES("large_batches", on_every_engine, "exact m=100 n=4000 k=4 top_k=3 b=[3,k,n]"),
        CASES("in_place", on_every_engine,
              SMALL "top_k=300 c=f32:{row|col}:{host|device} in_place"),
        CASES("results", on_every_engine,
              SMALL
              "top_k={1|6} {|a=[2,3,m,k]} out={row|col}:{packed|gapped|odd|spread}:{host|device}"),
        CASES("generated", on_every_engine, SMALL "top_k=6 {a|b|c}={fill|random}"),
        CASES("no_rows", on_every_engine, SMALL "top_k=6 {m=0|a=[0,m,k]}"),
        CASES("every_kernel", on_every_kernel,
              "exact m={3|140} n=520 k=64 top_k=10 all=device b=col ab=" OPERAND_TYPE),
        cmocka_unit_test(drawn_sizes),
        cmocka_unit_test(large_corpora_take_many_panels),
    };
    if (argc > 1)
        return cmocka_run_group_tests(own, engines_open, engines_close);
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}

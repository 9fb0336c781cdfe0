/* What the CPU's top_k promises beyond the right answer, and what it and a convolution cost. */
#include <stdio.h>

#include "engine/cpu/step.h"
#include "tests/lib/describe.h"
#include "tests/lib/engines.h"
#include "tests/lib/pattern.h"
#include "tests/lib/table.h"

static void compare_with_plain(const struct trial *trial, const struct reference *reference)
{
    (void)reference;
    const int64_t m = trial->step.shape.m, n = trial->step.shape.n;
    const int64_t top_k = trial->step.operation.parameters.top_k;
    char line[LINE_BYTES];
    (void)snprintf(line, sizeof line, "%s top_k=0", trial->line);
    struct trial plain;
    trial_init(&plain, line);
    const struct outcome all = trial_run(&plain, engines[0], NULL);
    const struct outcome best = trial_run(trial, engines[0], NULL);
    assert_int_equal(best.error.status, STATUS_OK);

    const int32_t *indices = (const int32_t *)buffer_data(best.indices);
    for (int64_t i = 0; i < m * top_k; i++) {
        assert_in_range(indices[i], 0, n - 1);
        const int64_t place = trial_output(&plain)->places[i / top_k * n + indices[i]];
        assert_memory_equal(buffer_data(best.image) + trial_output(trial)->places[i],
                            buffer_data(all.image) + place, sizeof(float));
    }
    buffer_unref(all.image);
    buffer_unref(best.image);
    buffer_unref(best.indices);
    trial_fini(&plain);
}

static void inexact_scores_are_the_plain_products(void **state)
{
    (void)state;
    /* The last has a panel of two rows, which alone would be summed in another order. */
    table_check_each("{m={1|9} n=700 k=600|m=40 n=3 k=600|m=514 n=2048 k=64} top_k=3 "
                     "b=device:{row|col} bias=[n]",
                     compare_with_plain);
}

static void a_resident_corpus_is_not_copied(void **state)
{
    (void)state;
    struct engine *engine = engines[0];
    engine_set_pack_cache_room(engine, INT64_MAX);
    const struct tensor corpus = stored(engine, coarse_random(F32(64, 500), 1), true);
    const struct tensor d = stored(engine, filled(F32(9, 500), 0), false);
    const struct step plain = product_step(coarse_random(F32(9, 64), 2), corpus, d);
    struct step search = plain;
    keep_top_k(&search.operation, 500);
    search.operation.tensors[ROLE_INDICES] =
        stored(engine, filled(VIEW(DTYPE_I32, 9, 500), 0), false);
    for (int call = 0; call < 3; call++)
        run_step(engine, search);
    assert_int_equal(engine_pack_cache_stats(engine).made, 0);
    for (int call = 0; call < 3; call++)
        run_step(engine, plain);
    assert_int_equal(engine_pack_cache_stats(engine).made, 1);
    buffer_unref(corpus.buffer);
    buffer_unref(d.buffer);
    buffer_unref(search.operation.tensors[ROLE_INDICES].buffer);
}

static int64_t cost_of(struct operation gemm)
{
    struct step step = {.operation = gemm, .shape = shape_of(gemm)};
    give(&step.operation, ROLE_D, step.shape.result);
    return cpu_step_cost(&step);
}

static void work_that_no_tensor_holds_has_a_cost(void **state)
{
    (void)state;
    struct operation search = gemm_of(F32(10000, 0), F32(0, 10000));
    const int64_t plain = cost_of(search);
    keep_top_k(&search, 1);
    assert_true(cost_of(search) >= plain);

    const struct operation conv = conv_of(F32(1, 199, 199, 1), F32(1, 100, 100, 1));
    assert_true(cost_of(conv) >= cost_of(gemm_of(F32(10000, 10000), F32(10000, 1))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inexact_scores_are_the_plain_products),
        cmocka_unit_test(a_resident_corpus_is_not_copied),
        cmocka_unit_test(work_that_no_tensor_holds_has_a_cost),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}

/* Short tasks that come again and again on a GPU, which records and replays their launches. */
#include "engine/cuda/run/graph_cache.h"
#include "tests/lib/describe.h"
#include "tests/lib/engines.h"
#include "tests/lib/runners.h"

/* More than it takes to win a place, and then to be recorded. */
#define MOST_REPEATS 1200
#define LAYERS 3
#define ROWS 8
#define WIDTH 256

static struct engine *gpu(void)
{
    if (!engines[1])
        skip();
    return engines[1];
}

/* Each run has fresh buffers, with poison in the result's, but soon at the same addresses. */
static void run_until_replayed(const struct trial *trial, const struct reference *reference)
{
    struct interval *intervals = reference_intervals(reference, true);
    char first_kernel[KERNEL_NAME_BYTES];
    int graph_cache = 0;
    for (int i = 0; i < MOST_REPEATS && graph_cache < 2; i++) {
        struct outcome outcome = trial_run(trial, gpu(), NULL);
        graph_cache += outcome.replayed;
        if (i == 0)
            memcpy(first_kernel, outcome.kernel, sizeof first_kernel);
        assert_string_equal(outcome.kernel, first_kernel);
        table_judge(trial, outcome.replayed ? "a replay" : "a repeat", outcome.error,
                    buffer_data(outcome.image), intervals);
        buffer_unref(outcome.image);
    }
    free(intervals);
    if (graph_cache < 2)
        fail_msg("never replayed: %s", trial->line);
}

static void replayed(void **state)
{
    gpu();
    table_check_each(*state, run_until_replayed);
}

/* Layers from the host to the host, with weights and hidden values on the device. */
struct chain {
    struct tensor values[LAYERS + 1], weights[LAYERS];
    struct step steps[LAYERS];
};

static struct tensor drawn(int64_t rows, int64_t cols, uint64_t seed)
{
    return coarse_random(VIEW(DTYPE_F16, rows, cols), seed);
}

static void chain_init(struct chain *chain, int64_t rows, int64_t width)
{
    for (int i = 0; i <= LAYERS; i++)
        chain->values[i] = stored(gpu(), drawn(rows, width, 1), i > 0 && i < LAYERS);
    for (int i = 0; i < LAYERS; i++) {
        chain->weights[i] = stored(gpu(), drawn(width, width, 2 + (uint64_t)i), true);
        chain->steps[i] = product_step(chain->values[i], chain->weights[i], chain->values[i + 1]);
        chain->steps[i].operation.parameters.gemm.alpha.re = 0.0625;
    }
}

static void chain_fini(struct chain *chain)
{
    for (int i = 0; i <= LAYERS; i++)
        buffer_unref(chain->values[i].buffer);
    for (int i = 0; i < LAYERS; i++)
        buffer_unref(chain->weights[i].buffer);
}

/* Returns whether the task was replayed. A forced step never is, even if no kernel has the name. */
static bool run_chain(struct chain *chain, const char *force)
{
    struct buffer *result = chain->values[LAYERS].buffer;
    struct task task = {.steps = chain->steps, .step_count = LAYERS};
    memset(buffer_data(result), POISON, (size_t)buffer_bytes(result));
    chain->steps->force = force;
    run_task(gpu(), &task, "a chain");
    assert_int_equal(task.error.status, STATUS_OK);
    assert_int_equal(task.steps_done, LAYERS);
    return task.replayed;
}

/* Run CHAIN on a new input, compare it with a run that is planned afresh, and return as above. */
static bool check_chain(struct chain *chain)
{
    static uint64_t seed = 100;
    const struct tensor *input = &chain->values[0];
    run_step(gpu(), copy_step(drawn(input->view.shape[0], input->view.shape[1], seed++), *input));
    const struct buffer *result = chain->values[LAYERS].buffer;
    const size_t bytes = (size_t)buffer_bytes(result);
    const bool was_replayed = run_chain(chain, NULL);
    char *bits = memcpy(allocate(buffer_bytes(result), 1), buffer_data(result), bytes);
    assert_false(run_chain(chain, "any"));
    assert_memory_equal(bits, buffer_data(result), bytes);
    free(bits);
    return was_replayed;
}

static bool is_ever_replayed(struct chain *chain)
{
    for (int i = 0; i < MOST_REPEATS; i++) {
        if (check_chain(chain))
            return true;
    }
    return false;
}

static void a_replay_reads_new_contents(void **state)
{
    (void)state;
    struct chain chain;
    chain_init(&chain, ROWS, WIDTH);
    assert_true(is_ever_replayed(&chain));
    run_step(gpu(), copy_step(drawn(WIDTH, WIDTH, 50), chain.weights[1]));
    assert_true(check_chain(&chain));
    chain_fini(&chain);
}

static void a_task_that_differs_is_not_replayed(void **state)
{
    (void)state;
    struct chain chain;
    chain_init(&chain, ROWS, WIDTH);
    assert_true(is_ever_replayed(&chain));
    const struct step usual = chain.steps[1];
    struct step others[7];
    for (size_t i = 0; i < COUNT_OF(others); i++)
        others[i] = usual;
    others[0].operation.parameters.gemm.alpha.re = 0.125;
    others[1].operation.parameters.gemm.activation = ACTIVATION_RELU;
    others[2].operation.tensors[ROLE_B] = chain.weights[0];
    others[3].operation.tensors[ROLE_B].view.dtype = DTYPE_U8;
    view_transpose(&others[4].operation.tensors[ROLE_B].view);
    others[5].operation.tensors[ROLE_BIAS] = filled(VIEW(DTYPE_F32, WIDTH), 1);
    others[6].operation.tensors[ROLE_A] = chain.values[0];
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        chain.steps[1] = others[i];
        assert_false(check_chain(&chain));
        chain.steps[1] = usual;
        assert_true(check_chain(&chain));
    }
    chain_fini(&chain);
}

static void weights_that_need_packing_are_still_packed_once(void **state)
{
    (void)state;
    struct chain chain;
    chain_init(&chain, ROWS, WIDTH + 1);
    engine_set_pack_cache_room(gpu(), 16 << 20);
    const int64_t before = engine_pack_cache_stats(gpu()).made;
    assert_false(is_ever_replayed(&chain));
    assert_int_equal(engine_pack_cache_stats(gpu()).made - before, LAYERS);
    engine_set_pack_cache_room(gpu(), 0);
    chain_fini(&chain);
}

static void a_task_that_uses_the_copy_engines_runs_as_ever(void **state)
{
    (void)state;
    struct chain chain;
    chain_init(&chain, 512, WIDTH);
    assert_false(is_ever_replayed(&chain));
    chain_fini(&chain);
}

static void new_tasks_take_the_places_of_old_ones(void **state)
{
    (void)state;
    struct chain chain;
    chain_init(&chain, ROWS, WIDTH);
    for (int i = 0; i < 3 * KEPT_GRAPHS; i++) {
        chain.steps[2].operation.parameters.gemm.uniform = i;
        bool was_replayed = false;
        for (int j = 0; j < MOST_REPEATS && !was_replayed; j++)
            was_replayed = run_chain(&chain, NULL);
        assert_true(check_chain(&chain));
    }
    chain_fini(&chain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replay_reads_new_contents),
        cmocka_unit_test(a_task_that_differs_is_not_replayed),
        cmocka_unit_test(weights_that_need_packing_are_still_packed_once),
        cmocka_unit_test(a_task_that_uses_the_copy_engines_runs_as_ever),
        CASES("types", replayed, "m={8|70} n=64 k=96 b={row|col} ab=" OPERAND_TYPE),
        CASES("epilogues", replayed,
              "m=8 n=64 k=64 ab=bf16 {bias=[n] activation=gelu|c=f32 beta=2|out=i8 round=up}"),
        CASES("unaligned_inputs", replayed, "m=7 n=64 k=33 ab={f32|bf16|i8}:odd bias=[n]:odd"),
        CASES("split_sums", replayed, "m=2 n=8 k=4096 ab={f32|bf16}"),
        CASES("generated", replayed, "m=8 n=64 k=64 {a|b}={fill|random}"),
        CASES("convolutions", replayed,
              "conv n=16 a=[1,6,6,k] b=[n,3,3,k] padding=[1,1] k={8|32} ab=f16"),
        cmocka_unit_test(new_tasks_take_the_places_of_old_ones),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}

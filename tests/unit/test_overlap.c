#include "proto/overlap.h"

#include <string.h>

#include "tests/lib/unit.h"

#define MEMORY_BYTES 2048
#define TRIALS 20000

static int64_t draw(uint64_t *seed, int64_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(*seed >> 33) % bound;
}

static struct tensor any_tensor(uint64_t *seed)
{
    static const enum dtype dtypes[] = {DTYPE_U8, DTYPE_F16, DTYPE_F64};
    struct tensor tensor = {.view = {.dtype = dtypes[draw(seed, 3)]}};
    tensor.view.rank = (int)draw(seed, MAX_RANK + 1);
    tensor.offset = draw(seed, 12) * dtype_bytes(tensor.view.dtype);
    for (int axis = 0; axis < tensor.view.rank; axis++) {
        tensor.view.shape[axis] = draw(seed, 4);
        tensor.view.strides[axis] = draw(seed, 24);
    }
    return tensor;
}

/* Count in USES how often each byte belongs to an element. */
static void mark(const struct tensor *tensor, int uses[MEMORY_BYTES])
{
    const struct view *view = &tensor->view;
    memset(uses, 0, MEMORY_BYTES * sizeof *uses);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] == 0)
            return;
    const int64_t count = view_elements(view);
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = 0, rest = i;
        for (int axis = 0; axis < view->rank; rest /= view->shape[axis++])
            offset += rest % view->shape[axis] * view->strides[axis];
        for (int byte = 0; byte < dtype_bytes(view->dtype); byte++)
            uses[tensor->offset + offset * dtype_bytes(view->dtype) + byte]++;
    }
}

static void agrees_with_marking_every_byte(void **state)
{
    (void)state;
    uint64_t seed = 1;
    int overlapping = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        const struct tensor a = any_tensor(&seed), b = any_tensor(&seed);
        int a_uses[MEMORY_BYTES], b_uses[MEMORY_BYTES];
        mark(&a, a_uses);
        mark(&b, b_uses);
        bool shared = false, repeated = false;
        for (int byte = 0; byte < MEMORY_BYTES; byte++) {
            shared |= a_uses[byte] && b_uses[byte];
            repeated |= a_uses[byte] > 1;
        }
        assert_int_equal(overlap_between(&a, &b), shared);
        assert_true(overlap_within(&a.view) || !repeated);
        overlapping += shared;
    }
    assert_in_range(overlapping, TRIALS / 20, TRIALS / 2);
}

static void large_blocks_of_one_matrix_are_told_apart(void **state)
{
    (void)state;
    const int64_t half = 100000;
    const struct tensor left = {.view = {DTYPE_F32, 2, {2 * half, half}, {2 * half, 1}}};
    struct tensor right = left;
    right.offset = half * 4;
    assert_false(overlap_within(&left.view));
    assert_false(overlap_between(&left, &right));
    right.offset -= 4;
    assert_true(overlap_between(&left, &right));
}

static void exact_views_differ_only_in_axes_of_one(void **state)
{
    (void)state;
    const struct tensor square = {.view = {DTYPE_F32, 2, {3, 3}, {3, 1}}};
    struct tensor other = {.view = {DTYPE_F32, 3, {1, 3, 3}, {77, 3, 1}}};
    assert_true(overlap_is_exact(&square, &other));
    view_transpose(&other.view);
    assert_false(overlap_is_exact(&square, &other));
    other = square;
    other.view.dtype = DTYPE_I32;
    assert_false(overlap_is_exact(&square, &other));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_marking_every_byte),
        cmocka_unit_test(large_blocks_of_one_matrix_are_told_apart),
        cmocka_unit_test(exact_views_differ_only_in_axes_of_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

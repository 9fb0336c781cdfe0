/* Blocks and their copies, on a card that need not be present. */
#include "engine/cuda/plan/partition.h"
#include "engine/cuda/run/step.h"
#include "tests/lib/cards.h"
#include "tests/lib/describe.h"

#define ALL_STREAMED (1U << ROLE_A | 1U << ROLE_B | 1U << ROLE_D)

static struct device hopper;

/* Count a visit to each byte of COPY2D, taken in pieces of MOST_BYTES. */
static void visit(char *visits, struct copy2d copy2d, int64_t most_bytes)
{
    while (copy2d.height > 0) {
        const struct copy2d piece = copy2d_take(&copy2d, most_bytes);
        assert_true(piece.height == 1 || piece.pitch >= piece.width);
        assert_true(piece.height == 1 || piece.height * piece.width <= most_bytes);
        for (int64_t run = 0; run < piece.height; run++) {
            for (int64_t i = 0; i < piece.width; i++)
                visits[piece.offset + run * piece.pitch + i]++;
        }
    }
}

/* The offset in bytes of VIEW's element number INDEX. */
static int64_t offset_of(const struct view *view, int64_t index)
{
    int64_t offset = 0;
    for (int axis = view->rank - 1; axis >= 0; index /= view->shape[axis--])
        offset += index % view->shape[axis] * view->strides[axis];
    return offset * dtype_bytes(view->dtype);
}

/* Each byte of VIEW's elements must have had one visit, and its gaps none. Frees VISITS. */
static void expect_one_visit_each(char *visits, const struct view *view)
{

    for (int64_t i = 0, count = view_elements(view); i < count; i++) {
        for (int64_t byte = 0; byte < dtype_bytes(view->dtype); byte++)
            visits[offset_of(view, i) + byte]--;
    }
    int64_t wrong = 0;
    for (int64_t i = view_span_bytes(view); i >= 0; i--)
        wrong += visits[i] != 0;
    free(visits);
    assert_int_equal(wrong, 0);
}

static struct view padded(int64_t rows, int64_t cols, bool by_columns, int64_t padding)
{
    struct view view = VIEW(DTYPE_BF16, rows, cols);
    view_pack(&view, by_columns ? LAYOUT_COL : LAYOUT_ROW);
    view.strides[by_columns] += padding;
    return view;
}

/* The product of A and B into D, whose addresses are never used. */
static struct product product_of(struct view a, struct view b, struct view d)
{
    static char somewhere;
    char *addresses[ROLE_COUNT] = {[ROLE_A] = &somewhere, &somewhere, [ROLE_D] = &somewhere};
    struct operation gemm = gemm_of(a, b);
    const struct shape shape = shape_of(gemm);
    give(&gemm, ROLE_D, d);
    struct product product;
    product_init(&product, &gemm, &shape, addresses);
    return product;
}

static void check_block_iter(const struct partition *partition, const struct product *product,
                             enum role role, const struct view *view)
{
    assert_true(partition_can_stream(product, role));
    char *visits = allocate(view_span_bytes(view), 1);
    for (struct block_iter block_iter = {0}; block_iter.index < partition_blocks(partition);
         block_iter_next(&block_iter, partition)) {
        visit(visits, block_copy2d(&block_iter, partition, product, role), 100);
        /* The block's own part must be there by now. */
        const int64_t first =
            matrix_offset(&product->matrices[role], block_iter.outer, block_iter.inner,
                          role == ROLE_B ? 0 : block_iter.row, role == ROLE_A ? 0 : block_iter.col);
        assert_int_equal(visits[first * dtype_bytes(view->dtype)], 1);
    }
    expect_one_visit_each(visits, view);
}

static void test_block_iters_move_each_element_once_and_in_time(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int draw = 0; draw < 2000; draw++) {
        int64_t sizes[5];
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            sizes[i] = 1 + (int64_t)(next_random(&seed) % (i < 3 ? 24 : 9));
        const uint64_t bits = next_random(&seed);
        const struct view a = padded(sizes[0], sizes[2], bits & 1, bits & 8 ? 3 : 0);
        const struct view b = padded(sizes[2], sizes[1], bits & 2, bits & 16 ? 3 : 0);
        const struct view d = padded(sizes[0], sizes[1], bits & 4, bits & 32 ? 3 : 0);
        const struct product product = product_of(a, b, d);
        const struct partition partition = {product.m,
                                            product.n,
                                            sizes[3],
                                            sizes[4],
                                            {1, 1},
                                            {1, 1},
                                            .streamed = (unsigned)(bits >> 6 & 3) | 1U << ROLE_D};
        if (partition_streams(&partition, ROLE_A))
            check_block_iter(&partition, &product, ROLE_A, &a);
        if (partition_streams(&partition, ROLE_B))
            check_block_iter(&partition, &product, ROLE_B, &b);
        check_block_iter(&partition, &product, ROLE_D, &d);
    }
}

static void test_block_iters_move_a_batch_once_and_in_time(void **state)
{
    (void)state;
    const struct view a = F32(3, 5, 7, 4);
    const struct view b = F32(3, 5, 4, 6);
    const struct view d = F32(3, 5, 7, 6);
    const struct product product = product_of(a, b, d);
    const int64_t blocks[][4] = {{7, 6, 2, 5}, {7, 6, 1, 2}, {7, 6, 1, 1}, {3, 4, 1, 1}};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        const int64_t *block = blocks[i];
        const struct partition partition = {
            7, 6, block[0], block[1], {3, 5}, {block[2], block[3]}, .streamed = ALL_STREAMED};
        check_block_iter(&partition, &product, ROLE_A, &a);
        check_block_iter(&partition, &product, ROLE_B, &b);
        check_block_iter(&partition, &product, ROLE_D, &d);
    }
}

static void test_odd_layouts_are_not_streamed(void **state)
{
    (void)state;
    const int64_t strides[][2] = {{20, 2}, {0, 1}, {4, 1}, {1, 4}, {INT32_MAX, 1}};
    for (size_t i = 0; i < COUNT_OF(strides); i++) {
        struct view a = F32(8, 8);
        memcpy(a.strides, strides[i], sizeof strides[i]);
        const struct product product = product_of(a, F32(8, 8), F32(8, 8));
        assert_false(partition_can_stream(&product, ROLE_A));
    }
    struct view gapped = F32(2, 3, 8, 8);
    gapped.strides[0]++;
    const struct product batch = product_of(F32(2, 1, 8, 8), F32(2, 3, 8, 8), gapped);
    assert_false(partition_can_stream(&batch, ROLE_A));
    assert_true(partition_can_stream(&batch, ROLE_B));
    assert_false(partition_can_stream(&batch, ROLE_D));
}

static void test_copies2d_of_a_view_miss_its_gaps(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int draw = 0; draw < 2000; draw++) {
        struct view view = {.dtype = DTYPE_F32, .rank = draw % (MAX_RANK + 1)};
        int64_t stride = 1;
        for (int i = 0; i < view.rank; i++) {
            const int axis = ((draw & 1 ? i : view.rank - 1 - i) + draw / 10) % view.rank;
            view.shape[axis] = 1 + (int64_t)(next_random(&seed) % 4);
            view.strides[axis] = stride + (next_random(&seed) % 3 == 0);
            stride = view.strides[axis] * view.shape[axis];
        }
        struct view repeats;
        struct copy2d copy2d = copy2d_of_view(&view, &repeats);
        if (view_span(&view) == view_elements(&view))
            assert_int_equal(copy2d.width, view_span_bytes(&view));
        char *visits = allocate(view_span_bytes(&view), 1);
        for (int64_t i = 0; i < view_elements(&repeats); i++) {
            copy2d.offset = offset_of(&repeats, i);
            visit(visits, copy2d, 24);
        }
        expect_one_visit_each(visits, &view);
    }
}

static struct partition partition_of_cube(enum dtype dtype, int64_t side, unsigned streamed)
{
    const struct view view = VIEW(dtype, side, side);
    const struct product product = product_of(view, view, view);
    const struct plan plan = plan_product(&hopper, &product, NULL);
    const struct partition partition = partition_product(&hopper, &product, &plan, streamed);
    assert_true(partition.rows == side || partition.rows % BLOCK_UNIT == 0);
    assert_true(partition.cols == side || partition.cols % BLOCK_UNIT == 0);
    return partition;
}

static void test_only_long_or_streamed_products_are_partition(void **state)
{
    (void)state;
    struct partition partition = partition_of_cube(DTYPE_BF16, 4096, 0);
    assert_int_equal(partition_blocks(&partition), 1);
    partition = partition_of_cube(DTYPE_BF16, 16384, 0);
    assert_in_range(partition_blocks(&partition), 16, 64);
    for (int64_t side = 8191; side <= 8193; side++) {
        partition = partition_of_cube(side % 2 ? DTYPE_F32 : DTYPE_BF16, side, ALL_STREAMED);
        assert_in_range(partition_blocks(&partition), 9, 128);
    }
}

static void test_groups_of_a_batch_hold_each_matrix_once(void **state)
{
    (void)state;
    const int64_t batches[][2] = {{2, 13}, {41, 2}, {1, 82}};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        const struct view view = F32(batches[i][0], batches[i][1], 512, 512);
        const struct product whole = product_of(view, view, view);
        const struct plan plan = plan_product(&hopper, &whole, NULL);
        const struct partition partition = partition_product(&hopper, &whole, &plan, ALL_STREAMED);
        assert_true(partition_blocks(&partition) > 1);
        int64_t matrices = 0;
        for (struct block_iter block_iter = {0}; block_iter.index < partition_blocks(&partition);
             block_iter_next(&block_iter, &partition)) {
            const struct product group = block_product(&block_iter, &partition, whole);
            assert_int_equal((uintptr_t)group.matrices[ROLE_D].data -
                                 (uintptr_t)whole.matrices[ROLE_D].data,
                             matrices * 512 * 512 * sizeof(float));
            matrices += group.batch[0] * group.batch[1];
        }
        assert_int_equal(matrices, batches[i][0] * batches[i][1]);
    }
}

static void test_huge_matrices_of_a_batch_are_partition_too(void **state)
{
    (void)state;
    const struct view view = VIEW(DTYPE_BF16, 2, 16384, 16384);
    const struct product product = product_of(view, view, view);
    const struct plan plan = plan_product(&hopper, &product, NULL);
    const struct partition batch = partition_product(&hopper, &product, &plan, 0);
    const struct partition single = partition_of_cube(DTYPE_BF16, 16384, 0);
    assert_int_equal(partition_blocks(&batch), 2 * partition_blocks(&single));
}

static void test_no_launch_has_more_tiles_than_it_can_number(void **state)
{
    (void)state;
    const struct product whole =
        product_of(F32(65537, 1, 1, 8), F32(1, 32769, 8, 1), F32(65537, 32769, 1, 1));
    const struct plan plan = plan_product(&hopper, &whole, NULL);
    const struct partition partition = partition_product(&hopper, &whole, &plan, 0);
    assert_in_range(partition.group[0] * partition.group[1], 1, INT32_MAX);
}

static bool is_short(struct operation gemm)
{
    struct step step = {.operation = gemm, .shape = shape_of(gemm)};
    step.operation.tensors[ROLE_A].source = step.operation.tensors[ROLE_B].source = SOURCE_RANDOM;
    return step_is_short(&hopper, &step);
}

static void test_work_of_few_flops_can_be_long(void **state)
{
    (void)state;
    assert_true(is_short(gemm_of(VIEW(DTYPE_BF16, 8, 4096), VIEW(DTYPE_BF16, 4096, 4096))));
    assert_false(is_short(gemm_of(F32(10000000, 1, 1), F32(10000000, 1, 1))));

    struct operation sort = gemm_of(F32(1, 8), F32(8, 20000));
    keep_top_k(&sort, 10);
    assert_true(is_short(sort));
    keep_top_k(&sort, 20000);
    assert_false(is_short(sort));

    struct operation blur =
        gemm_of(VIEW(DTYPE_BF16, 1, 1300, 1300, 1), VIEW(DTYPE_BF16, 1, 300, 300, 1));
    blur.kind = OPERATION_CONV2D;
    blur.parameters.conv = (struct conv){.stride = {1, 1}, .dilation = {1, 1}};
    assert_false(is_short(blur));
}

/* ROWS spread over B's matrices. */
static struct operation grouped_of(struct view b, int64_t rows)
{
    struct operation gemm = gemm_of(VIEW(b.dtype, rows, b.shape[1]), b);
    gemm.kind = OPERATION_GROUPED;
    give(&gemm, ROLE_SELECT, VIEW(DTYPE_I32, rows));
    give(&gemm, ROLE_D, shape_of(gemm).result);
    gemm.tensors[ROLE_SELECT].source = gemm.tensors[ROLE_D].source = SOURCE_FILL;
    return gemm;
}

static void test_the_hosts_work_on_groups_can_be_long(void **state)
{
    (void)state;
    assert_true(is_short(grouped_of(VIEW(DTYPE_BF16, 128, 512, 304), 512)));
    /* Each of these matrices is packed, and then a product of its own. */
    assert_false(is_short(grouped_of(VIEW(DTYPE_BF16, 128, 512, 300), 512)));
    assert_false(is_short(grouped_of(VIEW(DTYPE_I8, 256, 512, 512), 512)));
    assert_false(is_short(grouped_of(VIEW(DTYPE_BF16, 2, 8, 8), 1 << 20)));
}

static void test_groups_prepare_their_rows_once_for_all_spans(void **state)
{
    (void)state;
    struct product product = product_of(F32(262144, 4096), F32(4096, 4096), F32(262144, 4096));
    const struct partition whole = partition_whole(&product);
    assert_false(partition_prepares_whole(&whole, &product, ROLE_A));
    product.groups = 8;
    assert_true(partition_prepares_whole(&whole, &product, ROLE_A));
}

static void test_small_images_share_their_tiles(void **state)
{
    (void)state;
    struct operation layer =
        gemm_of(VIEW(DTYPE_F16, 256, 7, 7, 512), VIEW(DTYPE_F16, 512, 3, 3, 512));
    layer.kind = OPERATION_CONV2D;
    layer.parameters.conv = (struct conv){.stride = {1, 1}, .padding = {1, 1}, .dilation = {1, 1}};
    assert_true(is_short(layer));
}

int main(void)
{
    hopper = card_of(CARD_H100);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_block_iters_move_each_element_once_and_in_time),
        cmocka_unit_test(test_block_iters_move_a_batch_once_and_in_time),
        cmocka_unit_test(test_odd_layouts_are_not_streamed),
        cmocka_unit_test(test_copies2d_of_a_view_miss_its_gaps),
        cmocka_unit_test(test_only_long_or_streamed_products_are_partition),
        cmocka_unit_test(test_groups_of_a_batch_hold_each_matrix_once),
        cmocka_unit_test(test_huge_matrices_of_a_batch_are_partition_too),
        cmocka_unit_test(test_no_launch_has_more_tiles_than_it_can_number),
        cmocka_unit_test(test_work_of_few_flops_can_be_long),
        cmocka_unit_test(test_the_hosts_work_on_groups_can_be_long),
        cmocka_unit_test(test_groups_prepare_their_rows_once_for_all_spans),
        cmocka_unit_test(test_small_images_share_their_tiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

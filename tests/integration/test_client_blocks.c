/* libgemmd with u4 and block-scaled tensors. The daemon's messages are kept small. */
#include <string.h>

#include "tests/lib/daemon.h"

/* An odd width, and blocks that are ragged both ways. */
#define COLUMNS 301
#define ROW_BYTES 151
#define BLOCK_ROWS 3
#define BLOCK_COLUMNS 4
#define BLOCKS_ACROSS 76

/* TENSOR points into the struct. */
struct sample {
    int64_t rows;
    char *memory;
    uint8_t *bytes, *zeros;
    float *scales;
    struct gemmd_tensor tensor, scales_tensor, zeros_tensor;
};

static void sample_init(struct sample *sample, int64_t rows, bool shared)
{
    const int64_t down = ceil_div(rows, BLOCK_ROWS), blocks = down * BLOCKS_ACROSS;
    const int64_t bytes = 5 * blocks + rows * ROW_BYTES;
    void *memory = NULL;
    if (shared)
        assert_ok(test_client, gemmd_buffer_alloc(test_client, (size_t)bytes, &memory));
    else
        memory = allocate(bytes, 1);
    *sample = (struct sample){rows, memory, .scales = memory};
    sample->zeros = (uint8_t *)memory + 4 * blocks;
    sample->bytes = sample->zeros + blocks;
    for (int64_t i = 0; i < blocks; i++) {
        sample->scales[i] = (float)(1 + i % 5) / 4;
        sample->zeros[i] = (uint8_t)(i % 13);
    }
    for (int64_t i = 0; i < rows * ROW_BYTES; i++)
        sample->bytes[i] = (uint8_t)(i * 37 % 251) & (i % ROW_BYTES == ROW_BYTES - 1 ? 15 : 255);
    sample->scales_tensor = gemmd_matrix(GEMMD_F32, down, BLOCKS_ACROSS, sample->scales);
    sample->zeros_tensor = gemmd_matrix(GEMMD_U8, down, BLOCKS_ACROSS, sample->zeros);
    sample->tensor = gemmd_matrix(GEMMD_U4, rows, COLUMNS, sample->bytes);
    sample->tensor.block[0] = BLOCK_ROWS;
    sample->tensor.block[1] = BLOCK_COLUMNS;
    sample->tensor.scales = &sample->scales_tensor;
    sample->tensor.zeros = &sample->zeros_tensor;
}

static float value_at(const struct sample *sample, int64_t row, int64_t column)
{
    const int64_t block = row / BLOCK_ROWS * BLOCKS_ACROSS + column / BLOCK_COLUMNS;
    const int code = sample->bytes[row * ROW_BYTES + column / 2] >> (column % 2 * 4) & 15;
    return (float)(code - sample->zeros[block]) * sample->scales[block];
}

static void assert_values(const struct sample *sample, const struct gemmd_tensor *tensor)
{
    float *values = allocate(sample->rows * COLUMNS, sizeof *values);
    const struct gemmd_output all = gemmd_output_matrix(GEMMD_F32, sample->rows, COLUMNS, values);
    assert_ok(test_client, gemmd_get(test_client, tensor, &all));
    for (int64_t i = 0; i < sample->rows * COLUMNS; i++)
        assert_true(values[i] == value_at(sample, i / COLUMNS, i % COLUMNS));
    free(values);
}

static void assert_part(enum gemmd_part part, const struct gemmd_tensor *expected, int64_t bytes,
                        void *room)
{
    struct gemmd_tensor resident = gemmd_resident("w");
    resident.part = part;
    const struct gemmd_output output =
        gemmd_output_matrix(expected->dtype, expected->shape[0], expected->shape[1], room);
    assert_ok(test_client, gemmd_get(test_client, &resident, &output));
    assert_memory_equal(room, expected->data, (size_t)bytes);
}

static void put_and_get(int64_t rows, bool shared)
{
    struct sample sample, room;
    sample_init(&sample, rows, shared);
    sample_init(&room, rows, shared);
    assert_ok(test_client, gemmd_put(test_client, "w", &sample.tensor));
    assert_int_equal(read_counter(test_client, "resident_tensors"), 1);
    struct gemmd_value *reply;
    assert_ok(test_client, gemmd_describe(test_client, "w", &reply));
    assert_string_equal(gemmd_value_text(reply, "tensor.dtype", ""), "u4");
    assert_int_equal(gemmd_value_int(reply, "tensor.block.1", 0), BLOCK_COLUMNS);
    gemmd_value_free(reply);

    const struct gemmd_tensor resident = gemmd_resident("w");
    assert_values(&sample, &resident);
    assert_values(&sample, &sample.tensor);
    const int64_t blocks = ceil_div(rows, BLOCK_ROWS) * BLOCKS_ACROSS;
    memset(room.memory, 0xff, (size_t)(5 * blocks + rows * ROW_BYTES));
    assert_part(GEMMD_PART_STORED, &sample.tensor, rows * ROW_BYTES, room.bytes);
    assert_part(GEMMD_PART_SCALES, &sample.scales_tensor, 4 * blocks, room.scales);
    assert_part(GEMMD_PART_ZEROS, &sample.zeros_tensor, blocks, room.zeros);
    assert_ok(test_client, gemmd_free(test_client, "w"));
    assert_int_equal(read_counter(test_client, "resident_tensors"), 0);
    if (!shared) {
        free(sample.memory);
        free(room.memory);
    }
}

static void a_tensor_comes_back_whole_and_in_parts(void **state)
{
    (void)state;
    put_and_get(7, false);
    put_and_get(7, true);
}

static void every_part_may_be_larger_than_a_message(void **state)
{
    (void)state;
    put_and_get(1000, false);
}

static void a_large_put_that_fails_leaves_nothing(void **state)
{
    (void)state;
    struct sample sample;
    sample_init(&sample, 1000, false);
    sample.zeros_tensor.shape[0]--;
    assert_refused(test_client, gemmd_put(test_client, "w", &sample.tensor), GEMMD_EINVALID,
                   "tensor.zeros.shape");
    assert_int_equal(read_counter(test_client, "resident_tensors"), 0);
    free(sample.memory);
}

static void values_and_parts_may_be_larger_than_a_reply(void **state)
{
    (void)state;
    struct daemon small = {.backend = test_daemon.backend, .flag = "--max-reply=5K"};
    assert_true(daemon_start(&small));
    struct gemmd *usual = test_client;
    test_client = connect_to(small.tcp_url, PATIENCE_MS);
    put_and_get(100, false);
    gemmd_close(test_client);
    test_client = usual;
    assert_true(daemon_stop(&small));
}

static void operands_may_be_sent_or_resident(void **state)
{
    (void)state;
    struct sample sample;
    sample_init(&sample, 7, false);
    float x[COLUMNS], expected[7] = {0};
    for (int k = 0; k < COLUMNS; k++) {
        x[k] = (float)(k % 5 - 2);
        for (int n = 0; n < 7; n++)
            expected[n] += x[k] * value_at(&sample, n, k);
    }
    assert_ok(test_client, gemmd_put(test_client, "w", &sample.tensor));
    const struct gemmd_tensor a = gemmd_matrix(GEMMD_F32, 1, COLUMNS, x);
    struct gemmd_tensor weights[] = {sample.tensor, gemmd_resident("w")};
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        float y[7] = {0};
        const struct gemmd_output d = gemmd_output_matrix(GEMMD_F32, 1, 7, y);
        weights[i].flags = GEMMD_TRANSPOSE;
        const struct gemmd_step step = gemmd_step_gemm(&a, &weights[i], &d, NULL);
        assert_ok(test_client, gemmd_batch(test_client, &step, 1, NULL, NULL));
        assert_memory_equal(y, expected, sizeof y);
    }
    assert_ok(test_client, gemmd_free(test_client, "w"));
    free(sample.memory);
}

static void mistakes_name_their_field(void **state)
{
    (void)state;
    struct sample sample;
    sample_init(&sample, 7, false);
#define REFUSE(change, field)                                                                      \
    do {                                                                                           \
        struct gemmd_tensor tensor = sample.tensor, scales = sample.scales_tensor;                 \
        tensor.scales = &scales;                                                                   \
        change;                                                                                    \
        assert_refused(test_client, gemmd_put(test_client, "w", &tensor), GEMMD_EINVALID, field);  \
    } while (0)
    REFUSE(tensor.strides = ((int64_t[]){302, 1}), "tensor.strides");
    REFUSE(tensor.layout = GEMMD_LAYOUT_COL, "tensor.layout");
    REFUSE(tensor.part = 4, "tensor.part");
    REFUSE(scales.scales = &scales, "tensor.scales");
    REFUSE(scales.size = 0, "tensor.scales");
    REFUSE(scales.rank = 5, "tensor.scales.shape");
    REFUSE(scales.shape[1]--, "tensor.scales.shape");
    free(sample.memory);
}

static void an_older_struct_has_no_scales(void **state)
{
    (void)state;
    struct gemmd_tensor older = gemmd_matrix(GEMMD_U8, 1, 1, "7");
    older.size = offsetof(struct gemmd_tensor, block);
    memset((char *)&older + older.size, 0xff, sizeof older - older.size);
    float value = 0;
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, 1, 1, &value);
    assert_ok(test_client, gemmd_get(test_client, &older, &output));
    assert_true(value == '7');
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_comes_back_whole_and_in_parts),
        cmocka_unit_test(every_part_may_be_larger_than_a_message),
        cmocka_unit_test(a_large_put_that_fails_leaves_nothing),
        cmocka_unit_test(values_and_parts_may_be_larger_than_a_reply),
        cmocka_unit_test(operands_may_be_sent_or_resident),
        cmocka_unit_test(mistakes_name_their_field),
        cmocka_unit_test(an_older_struct_has_no_scales),
    };
    return daemon_run_tests(tests, COUNT_OF(tests), "--max-message=16K");
}

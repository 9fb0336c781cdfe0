/* What a request becomes for the daemon, and the reply that it leads to. The wording of errors is
 * tested through a real daemon, in tests/integration/test_errors.py. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "proto/reply.h"
#include "proto/wire/scan.h"
#include "proto/wire/text.h"
#include "proto/wire/writer.h"

static const struct limits defaults = LIMITS_DEFAULT;
static const struct view resident = {DTYPE_F32, 2, {4, 3}, {3, 1}};

static msgpack_sbuffer body;
static struct request request;
static struct error error;

/* The linker sends malloc and realloc here. One fails when the countdown passes zero. */
static int allocations_to_failure = -1;
void *__real_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__real_realloc(void *old, size_t bytes);
void *__wrap_realloc(void *old, size_t bytes);

static bool allocation_fails(void)
{
    return allocations_to_failure >= 0 && allocations_to_failure-- == 0;
}

void *__wrap_malloc(size_t bytes)
{
    return allocation_fails() ? NULL : __real_malloc(bytes);
}

void *__wrap_realloc(void *old, size_t bytes)
{
    return allocation_fails() ? NULL : __real_realloc(old, bytes);
}

/* Pack TEXT's words, which spaces separate: {N starts a map of N pairs, [N a list, #N is a bin of N
 * zeros, a number is itself and any other word is a string. */
static void pack_words(const char *text)
{
    static const char zeros[64];
    msgpack_packer packer;
    msgpack_packer_init(&packer, &body, msgpack_sbuffer_write);
    msgpack_sbuffer_clear(&body);
    for (; *text; text += strspn(text, " ")) {
        const size_t length = strcspn(text, " ");
        const size_t count = strtoul(text + 1, NULL, 10);
        char *end;
        const double number = strtod(text, &end);
        if (*text == '{') {
            msgpack_pack_map(&packer, count);
        } else if (*text == '[') {
            msgpack_pack_array(&packer, count);
        } else if (*text == '#') {
            msgpack_pack_bin(&packer, count);
            msgpack_pack_bin_body(&packer, zeros, count);
        } else if (end == text + length) {
            msgpack_pack_double(&packer, number);
        } else {
            msgpack_pack_str(&packer, length);
            msgpack_pack_str_body(&packer, text, length);
        }
        text += length;
    }
}

/* Take the body through all three steps. Every name is the resident above. */
static enum status prepare_body(const struct limits *limits)
{
    request_fini(&request);
    enum status status = request_decode(&request, body.data, body.size, limits, &error);
    for (enum role role = ROLE_A; role < ROLE_COUNT && !status; role++)
        if (request_reads(&request, role))
            status = request_bind(&request, role, &(struct bundle){.view = resident}, &error);
    return status ? status : request_validate(&request, limits, &error);
}

static const struct tensor *prepare(const char *text)
{
    pack_words(text);
    if (prepare_body(&defaults))
        fail_msg("%s", error.message);
    return request.operation.tensors;
}

static void assert_matrix(const struct tensor *tensor, int64_t rows, int64_t columns,
                          int64_t row_stride, int64_t column_stride)
{
    assert_int_equal(tensor->view.rank, 2);
    assert_int_equal(tensor->view.shape[0], rows);
    assert_int_equal(tensor->view.shape[1], columns);
    assert_int_equal(tensor->view.strides[0], row_stride);
    assert_int_equal(tensor->view.strides[1], column_stride);
}

static void bytes_stay_in_the_body_and_lists_are_converted(void **state)
{
    (void)state;
    prepare("{3 op gemm a {3 dtype f16 shape [1 2 data [2 1 -2 b {3 dtype f32 shape [1 2 data #8");
    assert_memory_equal(request.operands[ROLE_A].data, "\x00\x3c\x00\xc0", 4);
    assert_ptr_equal(request.operands[ROLE_B].data, body.data + body.size - 8);
    assert_null(request.operands[ROLE_B].converted);
}

static void scalars_with_a_known_value_fold(void **state)
{
    (void)state;
    const struct tensor *tensors =
        prepare("{6 op gemm a {1 name w b {2 name w rows [2 0 3 c {1 name w "
                "alpha {3 dtype bf16 shape [0 fill 257 beta {3 dtype i8 shape [2 1 1 data [1 0");
    assert_true(request.operation.parameters.gemm.alpha.re == 256);
    assert_int_equal(tensors[ROLE_ALPHA].source, SOURCE_NONE);
    assert_int_equal(tensors[ROLE_BETA].source, SOURCE_NONE);
    assert_false(operations[OPERATION_GEMM].needs(&request.operation, &request.shape, ROLE_C));
}

static void generated_tensors_ignore_their_layout(void **state)
{
    (void)state;
    const struct tensor *tensors =
        prepare("{3 op gemm a {4 dtype f32 shape [2 2 3 layout col random {1 seed 7 "
                "b {4 dtype f32 shape [2 3 5 strides [2 9 1 fill 1");
    assert_matrix(&tensors[ROLE_A], 2, 3, 3, 1);
    assert_matrix(&tensors[ROLE_B], 3, 5, 0, 0);
    assert_matrix(&tensors[ROLE_D], 2, 5, 5, 1);
}

static void unused_strides_never_reach_the_engine(void **state)
{
    (void)state;
    assert_matrix(prepare("{2 op get tensor {4 dtype u8 shape [2 1 2 strides [2 1e19 2 data #3"), 1,
                  2, 2, 2);
    assert_matrix(prepare("{2 op get tensor {4 dtype u8 shape [2 5 0 strides [2 1e19 2 data #0"), 5,
                  0, 1, 1);
}

static void rows_become_offsets(void **state)
{
    (void)state;
    const struct tensor *tensors = prepare("{4 op put name w row 2 tensor {2 name v rows [2 1 3");
    assert_int_equal(request.delivery, DELIVER_ROWS);
    assert_matrix(&tensors[ROLE_D], 2, 3, 3, 1);
    assert_int_equal(tensors[ROLE_A].offset, 12);
    assert_int_equal(tensors[ROLE_D].offset, 24);
}

static void each_limit_is_exact(void **state)
{
    (void)state;
    struct limits limits = {
        .max_reply = 80, .max_elements = 20, .max_flops = 120, .max_list = 20, .max_rank = 2};
    int64_t *const tight[] = {&limits.max_reply, &limits.max_elements, &limits.max_flops,
                              &limits.max_list,  &limits.max_rank,     NULL};
    pack_words("{4 op gemm a {1 name w b {3 dtype f32 shape [2 3 5 fill 1 out {1 as list");
    assert_int_equal(prepare_body(&limits), STATUS_OK);
    for (int i = 0; tight[i]; i++) {
        --*tight[i];
        assert_int_equal(prepare_body(&limits), STATUS_TOO_LARGE);
        ++*tight[i];
    }
}

static void a_result_past_any_reply_may_stay_resident(void **state)
{
    (void)state;
    const struct tensor *tensors = prepare("{4 op gemm a {3 dtype f16 shape [2 65537 1 fill 1 "
                                           "b {3 dtype f16 shape [2 1 32768 fill 1 out {1 name d");
    assert_int_equal(view_span_bytes(&tensors[ROLE_D].view), INT64_C(65537) * 32768 * 2);

    struct limits generous = defaults;
    generous.max_reply = INT64_MAX;
    pack_words("{2 op get tensor {3 dtype u8 shape [1 4294967296 fill 1");
    assert_int_equal(prepare_body(&generous), STATUS_TOO_LARGE);
}

static void a_reply_refers_to_its_payload(void **state)
{
    (void)state;
    prepare("{2 op get tensor {1 name w");
    const char data[48] = {0};
    struct reply reply;
    reply_result(&reply, &request, &(struct outcome){.outputs[0] = data});
    assert_ptr_equal(reply.payload, data);
    assert_int_equal(reply.payload_bytes, sizeof data);
    assert_memory_equal(reply.head + reply.head_bytes - 2, "\xc4\x30", 2);
    reply_fini(&reply);
}

static void assert_reply_is_whole(const struct reply *reply)
{
    msgpack_sbuffer whole = {0};
    msgpack_sbuffer_write(&whole, reply->head, reply->head_bytes);
    if (reply->payload_bytes > 0)
        msgpack_sbuffer_write(&whole, reply->payload, reply->payload_bytes);
    const struct scan_bounds bounds = {.max_list = 1000, .max_values = 1000};
    msgpack_unpacked message;
    assert_int_equal(scan_unpack(whole.data, whole.size, &bounds, &message, &error), STATUS_OK);
    msgpack_unpacked_destroy(&message);
    msgpack_sbuffer_destroy(&whole);
}

/* Whether the reply says no_memory when its allocation number FAILING fails. */
static bool is_lost_at(int failing)
{
    static const char data[WRITER_FIRST_BYTES];
    struct reply reply;
    allocations_to_failure = failing;
    reply_result(&reply, &request, &(struct outcome){.outputs[0] = data});
    assert_int_equal(allocations_to_failure, -1);
    assert_reply_is_whole(&reply);
    const bool lost = memmem(reply.head, reply.head_bytes, "no_memory", 9) != NULL;
    reply_fini(&reply);
    return lost;
}

static void a_reply_without_memory_says_so(void **state)
{
    (void)state;
    prepare("{2 op get tensor {1 name w");
    assert_true(is_lost_at(0));
    prepare("{3 op get tensor {3 dtype f32 shape [1 300 fill 0 out {1 as list");
    assert_true(is_lost_at(0));
    /* The second only trims the head, so its failure is harmless. */
    assert_false(is_lost_at(1));
}

static void any_changed_byte_gets_a_sound_reply(void **state)
{
    (void)state;
    static const char result[4 * 3 * sizeof(double)];
    pack_words("{6 op gemm a {1 name w b {4 dtype i8 shape [2 3 3 strides [2 0 1 data [3 1 2 3 "
               "bias {3 dtype f32 shape [0 random {1 seed 1 round up out {1 as list");
    int accepted = 0;
    for (size_t i = 0; i < body.size * 255; i++) {
        uint8_t *byte = (uint8_t *)body.data + i / 255;
        const uint8_t change = (uint8_t)(1 + i % 255);
        struct reply reply;
        *byte ^= change;
        if (prepare_body(&defaults)) {
            assert_true(text_is_clean(error.field, strlen(error.field)));
            assert_true(text_is_clean(error.message, strlen(error.message)));
            reply_error(&reply, &error);
        } else if (view_elements(&request.shape.result) <= 4 * 3) {
            accepted++;
            reply_result(&reply, &request, &(struct outcome){.outputs[0] = result, .kernel = "k"});
            assert_true((int64_t)reply.head_bytes <= reply_result_bytes(&request));
        } else {
            reply_ok(&reply);
        }
        assert_reply_is_whole(&reply);
        reply_fini(&reply);
        *byte ^= change;
    }
    assert_true(accepted > 100);
}

static int release(void **state)
{
    (void)state;
    request_fini(&request);
    msgpack_sbuffer_destroy(&body);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_stay_in_the_body_and_lists_are_converted),
        cmocka_unit_test(scalars_with_a_known_value_fold),
        cmocka_unit_test(generated_tensors_ignore_their_layout),
        cmocka_unit_test(unused_strides_never_reach_the_engine),
        cmocka_unit_test(rows_become_offsets),
        cmocka_unit_test(each_limit_is_exact),
        cmocka_unit_test(a_result_past_any_reply_may_stay_resident),
        cmocka_unit_test(a_reply_refers_to_its_payload),
        cmocka_unit_test(a_reply_without_memory_says_so),
        cmocka_unit_test(any_changed_byte_gets_a_sound_reply),
    };
    return cmocka_run_group_tests(tests, NULL, release);
}

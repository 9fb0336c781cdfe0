#include "client/cli/checkpoint/linear.h"

#include <stdlib.h>

#include "client/cli/checkpoint/folder.h"
#include "engine/model/scaling.h"

#define WORD_BYTES 4
/* Rows of qweight that are read side by side: they stay in the cache until their columns are done.
 */
#define BAND_ROWS 64

static struct view view_of(const struct stored *stored)
{
    struct view view = {.dtype = stored->type.dtype, .rank = (int)min_i64(stored->rank, MAX_RANK)};
    memcpy(view.shape, stored->shape, sizeof view.shape);
    return view;
}

static struct view matrix_view(enum dtype dtype, int64_t rows, int64_t columns)
{
    return (struct view){.dtype = dtype, .rank = 2, .shape = {rows, columns}};
}

static enum status refuse_type(const struct stored *stored, const char *wanted, struct error *error)
{
    return UNSUPPORTED(error, "%s is %s, which is not supported; %s", BRIEF(stored->name),
                       QUOTED(stored->type_name, 32), wanted);
}

/* WANTED's dtype is I32 for packed integers, and any other for scales. */
static enum status check_part(const struct stored *part, struct view wanted, struct error *error)
{
    const struct view view = view_of(part);
    if (wanted.dtype == DTYPE_I32 && view.dtype != DTYPE_I32)
        return refuse_type(part, "I32 is", error);
    if (wanted.dtype != DTYPE_I32 && view.dtype != DTYPE_F32 && view.dtype != DTYPE_F16 &&
        view.dtype != DTYPE_BF16)
        return refuse_type(part, "F32, F16 and BF16 are", error);
    if (part->rank == wanted.rank && memcmp(view.shape, wanted.shape, sizeof view.shape) == 0)
        return STATUS_OK;
    return INVALID(error, "%s is %s, but its weight and quantization_config make it %s",
                   BRIEF(part->name), SHAPE_TEXT(&view), SHAPE_TEXT(&wanted));
}

static uint32_t word_at(const struct stored *stored, int64_t position)
{
    uint32_t word;
    memcpy(&word, stored->data + position * WORD_BYTES, sizeof word);
    return word;
}

static enum status check_order(const struct linear *linear, struct error *error)
{
    const struct stored *groups = linear->parts[LINEAR_G_IDX];
    if (!groups)
        return STATUS_OK;
    if (check_part(groups, (struct view){DTYPE_I32, 1, .shape = {linear->in}}, error))
        return error->status;
    for (int64_t k = 0; k < linear->in; k++) {
        if (word_at(groups, k) != k / linear->quantisation.block[1])
            return UNSUPPORTED(error,
                               "act-order (desc_act) is not supported, and %s scatters the groups",
                               BRIEF(groups->name));
    }
    return STATUS_OK;
}

/* A layer's own group is a power of two or the whole row. The last may be short, so IN / GROUPS
 * would not tell it. */
static int64_t group_size_for(int64_t in, int64_t groups)
{
    int64_t size = 1;
    while (size < in && ceil_div(in, size) > groups)
        size *= 2;
    return min_i64(size, in);
}

static enum status check_packed(struct linear *linear, struct error *error)
{
    struct quantisation *own = &linear->quantisation;
    const struct stored *weight = linear->parts[LINEAR_WEIGHT];
    const struct stored *zeros = linear->parts[LINEAR_ZEROS];
    const bool is_gptq = own->method == QUANTISER_GPTQ;
    if (weight->type.dtype != DTYPE_I32)
        return refuse_type(weight, "I32 is", error);
    if (weight->rank != 2)
        return INVALID(error, "%s is not a matrix", BRIEF(weight->name));
    if (own->varies && is_gptq && zeros->count > 0) {
        const int64_t bits = 32 * zeros->shape[1] / weight->shape[1];
        if (bits != 4 && bits != 8)
            return UNSUPPORTED(error, "%s has %d bits, which is not supported; 4 and 8 are",
                               BRIEF(weight->name), (int)bits);
        own->bits = (int)bits;
    }
    const int pack = 32 / own->bits;
    linear->in = weight->shape[0] * (is_gptq ? pack : 1);
    linear->out = weight->shape[1] * (is_gptq ? 1 : pack);
    own->block[1] = min_i64(own->block[1], linear->in);
    if (own->varies && ceil_div(linear->in, own->block[1]) != zeros->shape[0])
        own->block[1] = group_size_for(linear->in, zeros->shape[0]);
    const int64_t groups = ceil_div(linear->in, own->block[1]);
    if (check_part(linear->parts[LINEAR_SCALES], matrix_view(DTYPE_F32, groups, linear->out),
                   error) ||
        check_part(zeros, matrix_view(DTYPE_I32, groups, ceil_div(linear->out, pack)), error))
        return error->status;
    return check_order(linear, error);
}

static enum status check_fp8(const struct linear *linear, struct error *error)
{
    const struct stored *weight = linear->parts[LINEAR_WEIGHT];
    const struct view view = view_of(weight);
    if (view.dtype != DTYPE_E4M3 && view.dtype != DTYPE_E5M2)
        return refuse_type(weight, "F8_E4M3 and F8_E5M2 are", error);
    if (weight->rank < 2 || weight->rank > MAX_RANK)
        return INVALID(error, "%s has scales, but not 2 to 4 axes", BRIEF(weight->name));
    return check_part(linear->parts[LINEAR_SCALES],
                      scaling_part_view(&view, linear->quantisation.block, DTYPE_F32), error);
}

enum status linear_check(struct linear *linear, struct error *error)
{
    const struct stored *weight = linear->parts[LINEAR_WEIGHT];
    if (weight->count == 0)
        return INVALID(error, "%s is empty", BRIEF(weight->name));
    return linear->quantisation.method == QUANTISER_FP8 ? check_fp8(linear, error)
                                                        : check_packed(linear, error);
}

/* The element at INDEX among those in WORD. */
static unsigned element_of(const struct quantisation *quantisation, uint32_t word, int index)
{
    const int place = quantisation->method == QUANTISER_AWQ ? index / 2 + index % 2 * 4 : index;
    return word >> (place * quantisation->bits) & ((1U << quantisation->bits) - 1);
}

/* Each word already is a piece of a row. */
static void unpack_gptq(const struct stored *weight, uint8_t *rows)
{
    const int64_t words = weight->shape[0], out = weight->shape[1];
    for (int64_t first = 0; first < words; first += BAND_ROWS) {
        for (int64_t n = 0; n < out; n++) {
            for (int64_t k = first; k < min_i64(first + BAND_ROWS, words); k++)
                memcpy(rows + (n * words + k) * WORD_BYTES,
                       weight->data + (k * out + n) * WORD_BYTES, WORD_BYTES);
        }
    }
}

/* The bytes of 8 rows, from AWQ's words for two neighbouring columns. */
static uint64_t pair_columns(uint32_t low, uint32_t high)
{
    const uint32_t halves = 0x0f0f0f0f;
    const uint64_t even = (low & halves) | (high & halves) << 4;
    const uint64_t odd = (low >> 4 & halves) | (high & ~halves);
    return even | odd << 32;
}

static void unpack_awq(const struct stored *weight, uint8_t *rows)
{
    static const int row_of_byte[8] = {0, 4, 1, 5, 2, 6, 3, 7};
    const int64_t in = weight->shape[0], words = weight->shape[1], row_bytes = ceil_div(in, 2);
    for (int64_t first = 0; first < in; first += BAND_ROWS) {
        const int64_t bytes = ceil_div(min_i64(BAND_ROWS, in - first), 2);
        for (int64_t n = 0; n < words; n++) {
            uint8_t pieces[8][BAND_ROWS / 2];
            for (int64_t at = 0, k = first; at < bytes; at++, k += 2) {
                uint64_t pairs =
                    pair_columns(word_at(weight, k * words + n),
                                 k + 1 < in ? word_at(weight, (k + 1) * words + n) : 0);
                for (int i = 0; i < 8; i++, pairs >>= 8)
                    pieces[i][at] = (uint8_t)pairs;
            }
            for (int i = 0; i < 8; i++)
                memcpy(rows + (8 * n + row_of_byte[i]) * row_bytes + first / 2, pieces[i],
                       (size_t)bytes);
        }
    }
}

/* To [G, out] of u8. With an offset, the largest code stands for 0. */
static void unpack_zeros(const struct linear *linear, uint8_t *zeros)
{
    const struct quantisation *own = &linear->quantisation;
    const struct stored *packed = linear->parts[LINEAR_ZEROS];
    const int pack = 32 / own->bits;
    for (int64_t group = 0; group < packed->shape[0]; group++) {
        for (int64_t n = 0; n < linear->out; n++) {
            const uint32_t word = word_at(packed, group * packed->shape[1] + n / pack);
            const unsigned zero =
                element_of(own, word, (int)(n % pack)) + (unsigned)own->zero_offset;
            *zeros++ = (uint8_t)(zero % (1U << own->bits));
        }
    }
}

static struct file_tensor tensor_of(struct view view, bool column_major, const void *data)
{
    struct file_tensor tensor = {
        .dtype = view.dtype, .rank = view.rank, .column_major = column_major, .data = data};
    memcpy(tensor.shape, view.shape, sizeof tensor.shape);
    return tensor;
}

enum status linear_load(const struct linear *linear, struct weight *weight, void **copy,
                        struct error *error)
{
    const struct quantisation *own = &linear->quantisation;
    const struct stored *stored = linear->parts[LINEAR_WEIGHT];
    const struct stored *scales = linear->parts[LINEAR_SCALES];
    *weight = (struct weight){.block = {own->block[0], own->block[1]}};
    if (own->method == QUANTISER_FP8) {
        weight->stored = tensor_of(view_of(stored), false, stored->data);
        weight->scales = tensor_of(view_of(scales), false, scales->data);
        return STATUS_OK;
    }
    const enum dtype dtype = own->bits == 4 ? DTYPE_U4 : DTYPE_U8;
    const int64_t out = linear->out, groups = scales->shape[0];
    const int64_t bytes = out * array_bytes(dtype, linear->in);
    uint8_t *rows = *copy = malloc((size_t)(bytes + out * groups));
    if (!rows)
        return NO_MEMORY(error);
    (own->method == QUANTISER_GPTQ ? unpack_gptq : unpack_awq)(stored, rows);
    unpack_zeros(linear, rows + bytes);
    weight->stored = tensor_of(matrix_view(dtype, out, linear->in), false, rows);
    weight->scales = tensor_of(matrix_view(scales->type.dtype, out, groups), true, scales->data);
    weight->zeros = tensor_of(matrix_view(DTYPE_U8, out, groups), true, rows + bytes);
    return STATUS_OK;
}

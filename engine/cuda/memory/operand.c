#include "engine/cuda/memory/operand.h"

#include "engine/base/arith.h"
#include "engine/cuda/memory/packed.h"

/* Lines longer than this start on whole cache lines, which spares each tile a second one. */
#define LONG_LINE_BYTES 1024
#define CACHE_LINE_BYTES 128

cudaError_t transfer_run(struct lane *lane, struct transfer transfer, enum rounding rounding)
{
    const int64_t *extent = transfer.extent;
    const bool is_one_run = extent[0] * extent[1] * extent[2] == 1 &&
                            transfer.from.col_stride == 1 && transfer.to.col_stride == 1;
    if (transfer.from.dtype == transfer.to.dtype && is_one_run)
        return cudaMemcpyAsync(transfer.to.data, transfer.from.data,
                               (size_t)array_bytes(transfer.to.dtype, extent[3]),
                               cudaMemcpyDeviceToDevice, lane->target.stream);
    if (transfer.from.dtype == transfer.to.dtype)
        return launch_copy(&transfer, &lane->target);
    if (transfer.to.row_stride == 1)
        transfer_transpose(&transfer);
    /* A conversion is the end of a product whose sums are given and whose epilogue is empty. */
    const bool wide = dtype_is_wide(transfer.from.dtype);
    const struct product product = {.batch = {extent[0], extent[1]},
                                    .m = extent[2],
                                    .n = extent[3],
                                    .k = 1,
                                    .accumulator = wide ? DTYPE_F64 : DTYPE_F32,
                                    .options = {.alpha.re = 1, .rounding = rounding},
                                    .matrices[ROLE_D] = transfer.to};
    return launch_finish(&product, &transfer.from, 1, &lane->target);
}

/* The start of a transfer from PRODUCT's A or B, with lines as rows. They run along K if *K_MAJOR
 * is set already, or unless the other axis is the contiguous one. What the batch broadcasts moves
 * once. */
static struct transfer lines_of(const struct product *product, enum role role, bool *k_major)
{
    const struct matrix given = product->matrices[role];
    const struct matrix matrix = role == ROLE_A ? given : matrix_transposed(given);
    struct transfer transfer = {.from = matrix,
                                .extent = {matrix.batch_strides[0] ? product->batch[0] : 1,
                                           matrix.batch_strides[1] ? product->batch[1] : 1,
                                           role == ROLE_A ? product->m : product->n, product->k}};
    *k_major = *k_major || matrix.col_stride == 1 || matrix.row_stride != 1;
    if (!*k_major)
        transfer_transpose(&transfer);
    return transfer;
}

static bool has_aligned_lines(const struct transfer *transfer)
{
    const struct matrix *from = &transfer->from;
    const int64_t steps = from->row_stride | from->batch_strides[0] | from->batch_strides[1];
    return (from->col_stride == 1 || transfer->extent[3] == 1) &&
           (from->row_stride >= transfer->extent[3] || transfer->extent[2] == 1) &&
           ((uintptr_t)from->data | (uintptr_t)steps * dtype_bytes(from->dtype)) % LINE_ALIGNMENT ==
               0;
}

/* Lay out TRANSFER's destination as aligned lines of DTYPE, and return how many elements it has. */
static int64_t lay_out_lines(struct transfer *transfer, enum dtype dtype)
{
    const int bytes = dtype_bytes(dtype);
    const int64_t *extent = transfer->extent;
    const int alignment = extent[3] * bytes > LONG_LINE_BYTES ? CACHE_LINE_BYTES : LINE_ALIGNMENT;
    int64_t strides[3];
    int64_t elements = round_up(extent[3], alignment / bytes);
    for (int axis = 2; axis >= 0; axis--) {
        strides[axis] = extent[axis] > 1 ? elements : 0;
        elements = saturating_mul(elements, extent[axis]);
    }
    transfer->to = (struct matrix){NULL, {strides[0], strides[1]}, strides[2], 1, dtype};
    return elements;
}

cudaError_t matrix_borrow(struct lane *lane, const struct product *product, int64_t row_stride,
                          int copies, struct matrix *matrix)
{
    const int64_t inner = row_stride * product->m;
    const int64_t outer = inner * product->batch[1];
    *matrix = (struct matrix){NULL, {outer, inner}, row_stride, 1, matrix->dtype};
    return lane_borrow(lane, outer * product->batch[0] * copies * dtype_bytes(matrix->dtype),
                       &matrix->data);
}

static struct tile_operand operand_of(const struct matrix *lines, bool k_major)
{
    return (struct tile_operand){
        .data = lines->data,
        .batch_strides = {lines->batch_strides[0], lines->batch_strides[1]},
        .line_stride = lines->row_stride,
        .dtype = lines->dtype,
        .k_major = k_major};
}

cudaError_t operand_prepare(struct lane *lane, const struct product *product, enum role role,
                            enum dtype dtype, bool k_major_only, struct tile_operand *operand)
{
    bool k_major = k_major_only;
    struct transfer transfer = lines_of(product, role, &k_major);
    const bool converts = transfer.from.dtype != dtype;
    if (!converts && has_aligned_lines(&transfer)) {
        *operand = operand_of(&transfer.from, k_major);
        return cudaSuccess;
    }
    const int64_t bytes = saturating_mul(lay_out_lines(&transfer, dtype), dtype_bytes(dtype));
    bool filled = false;
    CUDA_TRY(packed_borrow(lane, &transfer, bytes, &filled));
    *operand = operand_of(&transfer.to, k_major);
    if (filled)
        return cudaSuccess;
    if (!converts && transfer.from.col_stride == 1)
        return launch_realign(&transfer, &lane->target);
    return transfer_run(lane, transfer, ROUND_NEAREST);
}

/* PRODUCT, with the bytes that hold ROLE's stored elements in its place. */
static struct product in_bytes(struct product product, enum role role)
{
    struct matrix *matrix = &product.matrices[role];
    const enum dtype stored = matrix->dtype;
    const int64_t *first = product.scalings[role].first, per_byte = array_length(stored, 1);
    product.k = array_bytes(stored, product.k);
    matrix->data += array_bytes(stored, matrix_offset(matrix, 0, 0, first[0], first[1]));
    matrix->dtype = DTYPE_U8;
    *(role == ROLE_A ? &matrix->row_stride : &matrix->col_stride) /= per_byte;
    for (int axis = 0; axis < 2; axis++)
        matrix->batch_strides[axis] /= per_byte;
    return product;
}

bool operand_is_ready(const struct product *product, enum role role, enum dtype dtype,
                      bool k_major_only)
{
    const bool is_stored = product_scales(product, role);
    const struct product plain = is_stored ? in_bytes(*product, role) : *product;
    const struct transfer transfer = lines_of(&plain, role, &k_major_only);
    return (is_stored || transfer.from.dtype == dtype) && has_aligned_lines(&transfer);
}

cudaError_t operand_prepare_stored(struct lane *lane, const struct product *product, enum role role,
                                   struct tile_operand *operand)
{
    const struct product bytes = in_bytes(*product, role);
    const enum dtype stored = product->matrices[role].dtype;
    const int64_t per_byte = array_length(stored, 1);
    CUDA_TRY(operand_prepare(lane, &bytes, role, DTYPE_U8, true, operand));
    operand->dtype = stored;
    operand->line_stride *= per_byte;
    for (int axis = 0; axis < 2; axis++)
        operand->batch_strides[axis] *= per_byte;
    return cudaSuccess;
}

cudaError_t operand_dequantize(struct lane *lane, struct product *product, enum role role)
{
    struct scaled_matrix from = product_scaled(product, role);
    struct transfer lines = {.extent = {product_varies(product, role, 0) ? product->batch[0] : 1,
                                        product_varies(product, role, 1) ? product->batch[1] : 1,
                                        product_rows(product, role), product_cols(product, role)}};
    const bool turns = from.stored.col_stride != 1 && from.stored.row_stride == 1;
    if (turns) {
        from = scaled_transposed(from);
        transfer_transpose(&lines);
    }
    const enum dtype dtype = from.scaling.dtype;
    CUDA_TRY(lane_borrow(lane, saturating_mul(lay_out_lines(&lines, dtype), dtype_bytes(dtype)),
                         &lines.to.data));
    product->matrices[role] = turns ? matrix_transposed(lines.to) : lines.to;
    product->scalings[role] = (struct scaling){0};
    return launch_dequantize(&from, &lines.to, lines.extent, &lane->target);
}

cudaError_t operand_prepare_channels(struct lane *lane, const struct product *product,
                                     enum role role, enum dtype dtype, struct tile_operand *operand)
{
    const struct window *window = &product->window;
    const int64_t *strides = window->strides;
    struct product lines = {.batch = {window->shape[0], window->shape[1]},
                            .m = window->shape[2],
                            .n = product->n,
                            .k = window->shape[3]};
    struct matrix *matrix = &lines.matrices[role];
    *matrix = product->matrices[role];
    if (role == ROLE_A) {
        *matrix = (struct matrix){
            matrix->data, {strides[0], strides[1]}, strides[2], strides[3], matrix->dtype};
        return operand_prepare(lane, &lines, role, dtype, true, operand);
    }
    lines.batch[1] = window_taps(window);
    matrix->batch_strides[1] = lines.k * matrix->row_stride;
    CUDA_TRY(operand_prepare(lane, &lines, role, dtype, true, operand));
    operand->piece_stride = operand->batch_strides[1];
    operand->batch_strides[1] = 0;
    return cudaSuccess;
}

cudaError_t operand_split(struct lane *lane, const struct product *product, enum role role,
                          struct tile_operand *operand, const struct split_report **split_report)
{
    bool k_major = false;
    struct transfer transfer = lines_of(product, role, &k_major);
    const int64_t piece_stride = lay_out_lines(&transfer, DTYPE_BF16);
    const int64_t report_at = saturating_mul(piece_stride, F32_PIECES * sizeof(uint16_t));
    bool filled = false;
    CUDA_TRY(
        packed_borrow(lane, &transfer, saturating_add(report_at, sizeof **split_report), &filled));
    *operand = operand_of(&transfer.to, k_major);
    operand->piece_stride = piece_stride;
    struct split_report *report = (struct split_report *)(transfer.to.data + report_at);
    *split_report = report;
    return filled ? cudaSuccess : launch_split(&transfer, piece_stride, report, &lane->target);
}

/* The values of a block-scaled run, as scaled_value defines them. */

/* COUNT elements of MATRIX from AT, in the direction of the run at START. */
INLINE_LOOP struct run run_from(const struct matrix *matrix, const struct scaled_start *start,
                                const int64_t at[2], int64_t count)
{
    const int64_t offset = matrix_offset(matrix, start->outer, start->inner, at[0], at[1]);
    return (struct run){matrix->data + array_bytes(matrix->dtype, offset),
                        start->axis == 0 ? matrix->row_stride : matrix->col_stride, count,
                        .dtype = matrix->dtype};
}

/* Give each of RUN's u4 elements a byte. */
INLINE_LOOP void unpack_u4(const struct run *run, uint8_t *restrict out)
{
    const struct scaled_start *start = &run->scaled;
    const struct matrix *stored = &start->matrix->stored;
    const int64_t first =
        matrix_offset(stored, start->outer, start->inner, start->at[0], start->at[1]);
    const uint8_t *bytes = (const uint8_t *)stored->data + first / 2;
    const int64_t pairs = run->stride == 1 && first % 2 == 0 ? run->count / 2 : 0;
    for (int64_t i = 0; i < pairs; i++) {
        const uint16_t pair = (uint16_t)((bytes[i] | bytes[i] << 4) & 0x0f0f);
        memcpy(out + 2 * i, &pair, sizeof pair);
    }
    for (int64_t i = 2 * pairs; i < run->count; i++)
        out[i] = (uint8_t)part_value(stored, first + i * run->stride);
}

/* The blocks that a run passes through. */
struct run_blocks {
    int64_t first_length, length;
    float scales[MAX_RUN], zeros[MAX_RUN];
};

INLINE_LOOP void load_blocks(const struct run *run, struct run_blocks *blocks)
{
    const struct scaled_start *start = &run->scaled;
    const struct scaled_matrix *matrix = start->matrix;
    const int64_t *block = matrix->scaling.block, length = block[start->axis];
    const int64_t at[2] = {start->at[0] / block[0], start->at[1] / block[1]};
    const int64_t skipped = start->at[start->axis] - at[start->axis] * length;
    const int64_t count = (skipped + run->count - 1) / length + 1;
    blocks->first_length = length - skipped;
    blocks->length = length;
    const struct run scales = run_from(&matrix->scales, start, at, count);
    load_f32(&scales, blocks->scales);
    if (matrix->zeros.data) {
        const struct run zeros = run_from(&matrix->zeros, start, at, count);
        load_f32(&zeros, blocks->zeros);
    } else {
        memset(blocks->zeros, 0, (size_t)count * sizeof(float));
    }
}

/* DATA may be OUT. */
INLINE_LOOP void scale_as(enum dtype dtype, const char *data, int64_t count,
                          const struct run_blocks *blocks, float *out)
{
    const int64_t bytes = dtype_bytes(dtype);
    int64_t i = 0, end = min_i64(blocks->first_length, count);
    for (int64_t block = 0; i < count; block++, end += min_i64(blocks->length, count - end)) {
        const float zero = blocks->zeros[block], scale = blocks->scales[block];
#pragma GCC unroll 2
        for (; i + F32_LANES <= end; i += F32_LANES)
            write_f32((char *)(out + i), F32_LANES,
                      (widen(dtype, data + i * bytes) - zero) * scale);
        for (; i < end; i++)
            out[i] = (decode_f32(dtype, bits_at(dtype, data + i * bytes)) - zero) * scale;
    }
}

LOOP void dequantize(const struct run *run, float *out)
{
    struct run_blocks blocks;
    uint8_t unpacked[MAX_RUN];
    struct run stored = {run->data, run->stride, run->count, .dtype = run->dtype};
    load_blocks(run, &blocks);
    if (run->dtype == DTYPE_U4) {
        unpack_u4(run, unpacked);
        stored = (struct run){(char *)unpacked, 1, run->count, .dtype = DTYPE_U8};
    }
    if (blocks.length == 1) {
        load_f32(&stored, out);
        for (int64_t i = 0; i < run->count; i++)
            out[i] = (out[i] - blocks.zeros[i]) * blocks.scales[i];
    } else if (CAN_WIDEN && stored.stride == 1 && stored.dtype == DTYPE_U8) {
        scale_as(DTYPE_U8, stored.data, run->count, &blocks, out);
    } else if (CAN_WIDEN && stored.stride == 1 && stored.dtype == DTYPE_I8) {
        scale_as(DTYPE_I8, stored.data, run->count, &blocks, out);
    } else {
        load_f32(&stored, out);
        scale_as(DTYPE_F32, (const char *)out, run->count, &blocks, out);
    }
}

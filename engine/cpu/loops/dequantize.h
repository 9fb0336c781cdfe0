/* The values of a block-scaled run, as scaled_value defines them. */

/* The COUNT elements of STORED from OFFSET, STRIDE apart. */
INLINE_LOOP void load_stored(const struct matrix *stored, int64_t offset, int64_t stride,
                             int64_t count, float *restrict out)
{
    if (stored->dtype != DTYPE_U4) {
        const struct run run = {stored->data + array_bytes(stored->dtype, offset), stride, count,
                                .dtype = stored->dtype};
        load_f32(&run, out);
        return;
    }
    int64_t done = 0;
    if (stride == 1) {
        if (offset % 2)
            out[done++] = part_value(stored, offset);
        const uint8_t *bytes = (const uint8_t *)stored->data + (offset + done) / 2;
        const int64_t pairs = (count - done) / 2;
        for (int64_t i = 0; i < pairs; i++) {
            const int32_t pair = bytes[i];
            out[done + 2 * i] = (float)(pair & 15);
            out[done + 2 * i + 1] = (float)(pair >> 4);
        }
        done += 2 * pairs;
    }
    for (; done < count; done++)
        out[done] = part_value(stored, offset + done * stride);
}

/* COUNT elements of PART along RUN, from (ROW, COL). Zeros if there is no such part. */
INLINE_LOOP void load_part(const struct matrix *part, const struct scaled_run *run,
                           const int64_t at[2], int64_t count, float *out)
{
    if (part->data)
        load_stored(part, matrix_offset(part, run->outer, run->inner, at[0], at[1]),
                    run->axis == 0 ? part->row_stride : part->col_stride, count, out);
    else
        memset(out, 0, (size_t)count * sizeof *out);
}

INLINE_LOOP void scale_block(float zero, float scale, int64_t count, float *values)
{
    enum {
        WIDTH = VECTOR_BYTES / sizeof(float)
    };
    int64_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH)
        write_f32((char *)(values + i), WIDTH,
                  (read_f32((char *)(values + i), WIDTH) - zero) * scale);
    for (; i < count; i++)
        values[i] = (values[i] - zero) * scale;
}

LOOP void dequantize(const struct run *run, float *out)
{
    enum {
        MOST_BLOCKS = 256
    };
    const struct scaled_run *start = &run->scaled;
    const struct scaled_matrix *matrix = start->matrix;
    const int64_t *block = matrix->scaling.block, length = block[start->axis];
    int64_t at[2] = {start->at[0] / block[0], start->at[1] / block[1]};
    int64_t left = length - start->at[start->axis] % length; /* of the current block */
    load_part(&matrix->stored, start, start->at, run->count, out);
    for (int64_t done = 0; done < run->count; at[start->axis] += MOST_BLOCKS) {
        const int64_t rest = run->count - done;
        const int64_t blocks =
            rest <= left ? 1 : min_i64(MOST_BLOCKS, (rest - left - 1) / length + 2);
        float scales[MOST_BLOCKS], zeros[MOST_BLOCKS];
        load_part(&matrix->scales, start, at, blocks, scales);
        load_part(&matrix->zeros, start, at, blocks, zeros);
        if (length == 1) {
            for (int64_t i = 0; i < blocks; i++)
                out[done + i] = (out[done + i] - zeros[i]) * scales[i];
            done += blocks;
            continue;
        }
        for (int64_t i = 0; i < blocks; i++, left = length) {
            const int64_t count = min_i64(left, run->count - done);
            scale_block(zeros[i], scales[i], count, out + done);
            done += count;
        }
    }
}

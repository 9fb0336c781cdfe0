/* Packing: elements of any type and stride become values in the order that the kernels read. */

INLINE_LOOP void TYPED(load_as)(enum dtype dtype, struct run run, value *restrict out)
{
    const int64_t bytes = dtype_bytes(dtype);
    if (run.stride == 1) {
        int64_t i = 0;
        for (; VALUE_IS_F32 && widens(dtype) && i + LANES <= run.count; i += LANES)
            TYPED(write)((char *)(out + i), LANES, (vector)widen(dtype, run.data + i * bytes));
        for (; i < run.count; i++)
            out[i] = decode_value(dtype, bits_at(dtype, run.data + i * bytes));
    } else {
        for (int64_t i = 0; i < run.count; i++)
            out[i] = decode_value(dtype, bits_at(dtype, run.data + i * run.stride * bytes));
    }
}

LOOP void TYPED(load_scaled)(const struct run *run, value *out)
{
    enum {
        CHUNK = 256
    };
    float values[CHUNK];
    for (int64_t first = 0; first < run->count; first += CHUNK) {
        const struct run part = run_part(*run, first, CHUNK);
        dequantize(&part, values);
        for (int64_t i = 0; i < part.count; i++)
            out[first + i] = (value)values[i];
    }
}

LOOP void TYPED(convert)(const struct run *run, value *out)
{
    if (!run->scaled.matrix) {
        WITH_CONSTANT_DTYPE(run->dtype, TYPED(load_as)(DTYPE, *run, out));
    } else if (VALUE_IS_F32) {
        dequantize(run, (float *)out);
    } else {
        TYPED(load_scaled)(run, out);
    }
}

INLINE_LOOP bool TYPED(is_values)(const struct run *run)
{
    return run->dtype == VALUE_DTYPE && run->stride == 1;
}

LOOP inline void TYPED(load)(const struct run *run, void *out)
{
    if (TYPED(is_values)(run))
        memcpy(out, run->data, (size_t)run->count * sizeof(value));
    else
        TYPED(convert)(run, out);
}

LOOP inline const char *TYPED(fetch)(const struct run *run, char *scratch)
{
    if (TYPED(is_values)(run))
        return run->data;
    TYPED(convert)(run, (value *)scratch);
    return scratch;
}

/* Four values from each of four COLS, starting at ROW, become four rows at OUT. */
INLINE_LOOP void TYPED(transpose_4x4)(const char *const *cols, int64_t row, char *out,
                                      int64_t row_bytes)
{
    typedef value quad __attribute__((vector_size(4 * sizeof(value))));
    quad in[4];
    UNROLLED (j, 4)
        memcpy(&in[j], cols[j] + row * VALUE_BYTES, sizeof(quad));
    UNROLLED (i, 4) {
        const quad across = {in[0][i], in[1][i], in[2][i], in[3][i]};
        memcpy(out + i * row_bytes, &across, sizeof across);
    }
}

/* Likewise with whole vectors. */
INLINE_LOOP void TYPED(transpose_vectors)(const char *const *cols, int64_t row, char *out,
                                          int64_t row_bytes)
{
    vector square[LANES];
    UNROLLED (j, LANES)
        square[j] = TYPED(read)(cols[j] + row * VALUE_BYTES, LANES);
    UNROLLED (stage, LANE_BITS) {
        UNROLLED (j, LANES) {
            if (!(j >> stage & 1))
                TYPED(exchange)(1 << stage, &square[j], &square[j | 1 << stage]);
        }
    }
    UNROLLED (i, LANES)
        TYPED(write)(out + i * row_bytes, LANES, square[i]);
}

INLINE_LOOP void TYPED(transpose)(const char *const *cols, int64_t count, int64_t rows, char *out,
                                  int64_t row_bytes)
{
    int64_t first = 0;
    for (; LANES > 4 && count % LANES == 0 && first + LANES <= rows; first += LANES) {
        for (int64_t j = 0; j < count; j += LANES)
            TYPED(transpose_vectors)
        (cols + j, first, out + first * row_bytes + j * VALUE_BYTES, row_bytes);
    }
    const int64_t whole_rows = rows - rows % 4;
    const int64_t whole_cols = count - count % 4;
    for (int64_t i = first; i < whole_rows; i += 4) {
        for (int64_t j = 0; j < whole_cols; j += 4)
            TYPED(transpose_4x4)(cols + j, i, out + i * row_bytes + j * VALUE_BYTES, row_bytes);
    }
    for (int64_t j = 0; j < count; j++) {
        for (int64_t i = j < whole_cols ? whole_rows : 0; i < rows; i++)
            memcpy(out + i * row_bytes + j * VALUE_BYTES, cols[j] + i * VALUE_BYTES, sizeof(value));
    }
}

/* Read BLOCK down its columns, a cache line's worth of them at a time, and write it as rows. */
LOOP void TYPED(pack_columns)(const struct block *block, char *out, int64_t row_bytes)
{
    enum {
        WIDTH = CACHE_LINE_BYTES / sizeof(value),
        HEIGHT = KC_BYTES / sizeof(value)
    };
    value scratch[WIDTH][HEIGHT];
    const char *cols[WIDTH];
    for (int64_t col = 0; col < block->cols; col += WIDTH) {
        for (int64_t row = 0; row < block->rows; row += HEIGHT) {
            const struct block part = block_part(*block, row, min_i64(HEIGHT, block->rows - row),
                                                 col, min_i64(WIDTH, block->cols - col));
            for (int64_t j = 0; j < part.cols; j++) {
                const struct run run = block_col(&part, j);
                prefetch_run(&run, WIDTH * part.col_stride);
                cols[j] = TYPED(fetch)(&run, (char *)scratch[j]);
            }
            char *corner = out + row * row_bytes + col * VALUE_BYTES;
            TYPED(transpose)(cols, part.cols, part.rows, corner, row_bytes);
        }
    }
}

LOOP void TYPED(pack_a)(const struct block *a, char *packed)
{
    if (is_column_major(a->row_stride, a->col_stride)) {
        TYPED(pack_columns)(a, packed, PACKED_ROW_BYTES);
    } else {
        for (int64_t i = 0; i < a->rows; i++) {
            const struct run run = block_row(a, i);
            if (i + ROWS_AHEAD < a->rows)
                prefetch_run(&run, ROWS_AHEAD * a->row_stride);
            TYPED(load)(&run, (value *)(packed + i * PACKED_ROW_BYTES));
        }
    }
    for (int64_t i = a->rows; i % MR != 0; i++)
        memset(packed + i * PACKED_ROW_BYTES, 0, (size_t)a->cols * sizeof(value));
}

/* Read B along its rows, and deal each row out to the panels. */
INLINE_LOOP void TYPED(deal_rows)(struct block b, char *packed)
{
    value scratch[NB_MAX_BYTES / sizeof(value)];
    const int64_t step = panel_bytes(b.rows, PANEL_ROW_BYTES);
    const int64_t rest_bytes = b.cols % NR * VALUE_BYTES;
    for (int64_t i = 0; i < b.rows; i++) {
        const struct run run = block_row(&b, i);
        if (i + ROWS_AHEAD < b.rows)
            prefetch_run(&run, ROWS_AHEAD * b.row_stride);
        const char *from = TYPED(fetch)(&run, (char *)scratch);
        char *to = packed + i * PANEL_ROW_BYTES;
        for (int64_t j = 0; j < b.cols / NR; j++, from += PANEL_ROW_BYTES, to += step)
            memcpy(to, from, PANEL_ROW_BYTES);
        if (rest_bytes != 0)
            memcpy(to, from, (size_t)rest_bytes);
    }
}

LOOP void TYPED(pack_b)(const struct block *b, char *packed)
{
    const int64_t step = panel_bytes(b->rows, PANEL_ROW_BYTES);
    if (b->cols % NR != 0)
        memset(packed + b->cols / NR * step, 0, (size_t)(b->rows * PANEL_ROW_BYTES));
    if (!is_column_major(b->row_stride, b->col_stride)) {
        TYPED(deal_rows)(*b, packed);
        return;
    }
    for (int64_t col = 0; col < b->cols; col += NR, packed += step) {
        const struct block panel = block_part(*b, 0, b->rows, col, min_i64(NR, b->cols - col));
        TYPED(pack_columns)(&panel, packed, PANEL_ROW_BYTES);
    }
}

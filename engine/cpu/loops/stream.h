/* The few-rows kernels, for one type of `value`. They read B where it lies if they can convert it
 * in registers, and otherwise a few runs at a time through scratch. A register tile is up to
 * MR / 2 rows of RUN_GROUP vectors. */

INLINE_LOOP bool TYPED(reads)(enum dtype dtype)
{
    return dtype == VALUE_DTYPE || (VALUE_IS_F32 && dtype_bits(dtype) == 16 && widens(dtype));
}

/* Make RUN the one at PLACE of RUNS, whose next group lies STEP elements on. */
INLINE_LOOP void TYPED(take_run)(struct runs *runs, int64_t place, const struct run *run,
                                 int64_t step, char *scratch)
{
    const bool in_place = run->stride == 1 && TYPED(reads)(run->dtype);
    const char *data = in_place ? run->data : TYPED(fetch)(run, scratch + place * RUN_BYTES);
    runs->dtype = in_place ? run->dtype : VALUE_DTYPE;
    runs->data[place] = data;
    runs->next[place] = run->data + array_bytes(run->dtype, step);
    runs->bits = run->stride == 1 ? dtype_bits(run->dtype) : 0;
    runs->length = run->count - run->count % LANES;
    runs->has_tails = runs->length < run->count;
    if (runs->has_tails) {
        memset(runs->tails[place], 0, VECTOR_BYTES);
        memcpy(runs->tails[place], data + array_bytes(runs->dtype, runs->length),
               (size_t)array_bytes(runs->dtype, run->count % LANES));
    }
}

/* One row against values goes at the pace of memory, which is best left to the hardware. */
INLINE_LOOP bool TYPED(is_bare)(enum dtype dtype, int rows, const struct runs *runs)
{
    return dtype == VALUE_DTYPE && rows == 1 && runs->bits == dtype_bits(VALUE_DTYPE);
}

INLINE_LOOP void TYPED(prefetch_ahead)(enum dtype dtype, const struct runs *runs, int64_t i,
                                       int64_t at)
{
    const int64_t byte = dtype == VALUE_DTYPE ? at * runs->bits >> 3 : at * dtype_bytes(dtype);
    __builtin_prefetch(runs->ahead[i] + byte, 0, 2);
}

/* The vector at AT of run I, or its tail. */
INLINE_LOOP vector TYPED(read_run)(enum dtype dtype, const struct runs *runs, int64_t i, int64_t at,
                                   bool tail)
{
    const char *data = tail ? runs->tails[i] : runs->data[i] + at * dtype_bytes(dtype);
    return dtype == VALUE_DTYPE ? TYPED(read)(data, LANES) : (vector)widen(dtype, data);
}

/* Add the product of A and RUNS, as rows, to VECTORS vectors of SUMS from AT. */
INLINE_LOOP void TYPED(rows_tile)(enum dtype dtype, int rows, int vectors, const char *a,
                                  const struct runs *runs, int64_t at, char *sums)
{
    vector tile[MR / 2][RUN_GROUP];
    sums += at * VALUE_BYTES;
    UNROLLED (i, rows) {
        UNROLLED (j, vectors)
            tile[i][j] = TYPED(read)(sums + i * RUN_BYTES + j * VECTOR_BYTES, LANES);
    }
    const bool tail = vectors == 1 && at == runs->length;
    for (int64_t p = 0; p < runs->count; p++) {
        vector down[MR / 2];
        UNROLLED (i, rows)
            down[i] = TYPED(broadcast)(a + i * RUN_BYTES + p * VALUE_BYTES);
        UNROLLED (j, vectors) {
            if (j * LANES * dtype_bytes(dtype) % CACHE_LINE_BYTES == 0)
                TYPED(prefetch_ahead)(dtype, runs, p, at + j * LANES);
            const vector across = TYPED(read_run)(dtype, runs, p, at + j * LANES, tail);
            UNROLLED (i, rows)
                tile[i][j] = TYPED(multiply_add)(down[i], across, tile[i][j]);
        }
    }
    UNROLLED (i, rows) {
        UNROLLED (j, vectors)
            TYPED(write)(sums + i * RUN_BYTES + j * VECTOR_BYTES, LANES, tile[i][j]);
    }
}

/* The same for the whole vectors of RUN_GROUP bare runs, whose length it returns. The hardware
 * follows a run best if it has a load of its own. */
INLINE_LOOP int64_t TYPED(add_bare_rows)(const char *a, const struct runs *runs, char *sums)
{
    vector down[RUN_GROUP];
    UNROLLED (p, RUN_GROUP)
        down[p] = TYPED(broadcast)(a + p * VALUE_BYTES);
    for (int64_t at = 0; at < runs->length; at += LANES) {
        vector sum = TYPED(read)(sums + at * VALUE_BYTES, LANES);
        UNROLLED (p, RUN_GROUP)
            sum =
                TYPED(multiply_add)(down[p], TYPED(read_run)(VALUE_DTYPE, runs, p, at, false), sum);
        TYPED(write)(sums + at * VALUE_BYTES, LANES, sum);
    }
    return runs->length;
}

INLINE_LOOP void TYPED(rows_tiles)(enum dtype dtype, int rows, const char *a,
                                   const struct runs *runs, char *sums)
{
    const bool bare = TYPED(is_bare)(dtype, rows, runs) && runs->count == RUN_GROUP;
    int64_t at = bare ? TYPED(add_bare_rows)(a, runs, sums) : 0;
    for (; at + RUN_GROUP * LANES <= runs->length; at += RUN_GROUP * LANES)
        TYPED(rows_tile)(dtype, rows, RUN_GROUP, a, runs, at, sums);
    for (; at < runs->length + runs->has_tails; at += LANES)
        TYPED(rows_tile)(dtype, rows, 1, a, runs, at, sums);
}

INLINE_LOOP void TYPED(dots_step)(enum dtype dtype, int rows, const char *a,
                                  const struct runs *runs, int64_t at, bool tail,
                                  vector tile[MR / 2][RUN_GROUP])
{
    vector down[MR / 2];
    UNROLLED (i, rows)
        down[i] = TYPED(read)(a + i * RUN_BYTES + at * VALUE_BYTES, LANES);
    UNROLLED (j, RUN_GROUP) {
        const vector across = TYPED(read_run)(dtype, runs, j, at, tail);
        UNROLLED (i, rows)
            tile[i][j] = TYPED(multiply_add)(down[i], across, tile[i][j]);
    }
}

/* Add up the lanes of each of DOTS, all in the same order, and add the totals to SUMS. */
INLINE_LOOP void TYPED(add_lanes)(vector dots[RUN_GROUP], value *sums)
{
    UNROLLED (stage, LANE_BITS) {
        const bool pairs = RUN_GROUP >> stage > 1;
        UNROLLED (j, RUN_GROUP / 2) {
            vector x = dots[j << 1], y = dots[j << 1 | pairs];
            TYPED(exchange)(1 << stage, &x, &y);
            dots[j] = x + y;
        }
    }
    UNROLLED (j, RUN_GROUP)
        sums[j] += dots[j / LANES][j % LANES];
}

/* Add the product of A and RUNS, as RUN_GROUP columns, to SUMS. */
INLINE_LOOP void TYPED(dots_tile)(enum dtype dtype, int rows, const char *a,
                                  const struct runs *runs, char *sums)
{
    vector tile[MR / 2][RUN_GROUP];
    UNROLLED (i, rows) {
        UNROLLED (j, RUN_GROUP)
            tile[i][j] = (vector){0};
    }
    int64_t at = 0;
    for (; at < runs->length; at += LANES) {
        if (!TYPED(is_bare)(dtype, rows, runs)) {
            UNROLLED (j, RUN_GROUP)
                TYPED(prefetch_ahead)(dtype, runs, j, at);
        }
        TYPED(dots_step)(dtype, rows, a, runs, at, false, tile);
    }
    if (runs->has_tails)
        TYPED(dots_step)(dtype, rows, a, runs, at, true, tile);
    UNROLLED (i, rows)
        TYPED(add_lanes)(tile[i], (value *)(sums + i * RUN_BYTES));
}

INLINE_LOOP void TYPED(stream_rows)(bool dots, enum dtype dtype, int rows, const char *a,
                                    const struct runs *runs, char *sums)
{
    if (dots)
        TYPED(dots_tile)(dtype, rows, a, runs, sums);
    else
        TYPED(rows_tiles)(dtype, rows, a, runs, sums);
}

/* Give each number of ROWS code of its own. */
INLINE_LOOP void TYPED(stream_as)(bool dots, enum dtype dtype, int64_t rows, const char *a,
                                  const struct runs *runs, char *sums)
{
    if (rows == 1)
        TYPED(stream_rows)(dots, dtype, 1, a, runs, sums);
    else if (rows == 2)
        TYPED(stream_rows)(dots, dtype, 2, a, runs, sums);
    else if (rows == 3 && MR / 2 > 3)
        TYPED(stream_rows)(dots, dtype, 3, a, runs, sums);
    else if (rows == 4 && MR / 2 > 4)
        TYPED(stream_rows)(dots, dtype, 4, a, runs, sums);
    else if (rows == 5 && MR / 2 > 5)
        TYPED(stream_rows)(dots, dtype, 5, a, runs, sums);
    else
        TYPED(stream_rows)(dots, dtype, MR / 2, a, runs, sums);
}

/* Every row of STREAM against RUNS, which start at B's (ROW, COL). */
INLINE_LOOP void TYPED(stream_runs)(bool dots, const struct stream *stream, struct runs *runs,
                                    int64_t row, int64_t col)
{
    /* The tiles share out the rows evenly, and also the next group, which so arrives steadily. */
    const int tiles = (int)ceil_div(stream->rows, MR / 2);
    for (int tile = 0, first = 0, rows; tile < tiles; tile++, first += rows) {
        rows = tiles == 1 ? (int)stream->rows : ((int)stream->rows - first) / (tiles - tile);
        memcpy(runs->ahead, runs->data, sizeof runs->ahead);
        for (int i = tile; i < runs->count; i += tiles)
            runs->ahead[i] = runs->next[i];
        const char *a = stream->a + first * RUN_BYTES + row * VALUE_BYTES;
        char *sums = stream->sums + first * RUN_BYTES + col * VALUE_BYTES;
        if (TYPED(reads)(DTYPE_F16) && runs->dtype == DTYPE_F16)
            TYPED(stream_as)(dots, DTYPE_F16, rows, a, runs, sums);
        else if (TYPED(reads)(DTYPE_BF16) && runs->dtype == DTYPE_BF16)
            TYPED(stream_as)(dots, DTYPE_BF16, rows, a, runs, sums);
        else
            TYPED(stream_as)(dots, VALUE_DTYPE, rows, a, runs, sums);
    }
}

LOOP void TYPED(add_rows)(const struct stream *stream)
{
    const struct block *b = &stream->b;
    struct runs runs = {0};
    /* A larger group reads and writes the sums less often, but is more streams to follow. */
    const int64_t group = stream->rows > 1 ? ROW_GROUP : RUN_GROUP;
    for (int64_t row = 0; row < b->rows; row += group) {
        runs.count = min_i64(group, b->rows - row);
        for (int64_t i = 0; i < runs.count; i++) {
            const struct run run = block_row(b, row + i);
            TYPED(take_run)(&runs, i, &run, group * b->row_stride, stream->scratch);
        }
        TYPED(stream_runs)(false, stream, &runs, row, 0);
    }
}

LOOP void TYPED(add_dots)(const struct stream *stream)
{
    const struct block *b = &stream->b;
    struct runs runs = {.count = RUN_GROUP};
    for (int64_t col = 0; col < b->cols; col += RUN_GROUP) {
        for (int64_t j = 0; j < RUN_GROUP; j++) {
            if (col + j >= b->cols) { /* the sums that these make are never read */
                runs.data[j] = runs.next[j] = runs.data[0];
                continue;
            }
            const struct run run = block_col(b, col + j);
            TYPED(take_run)(&runs, j, &run, RUN_GROUP * b->col_stride, stream->scratch);
        }
        TYPED(stream_runs)(true, stream, &runs, 0, col);
    }
}

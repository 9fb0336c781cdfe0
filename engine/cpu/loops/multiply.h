/* The micro-kernels, for one type of `value`. */

typedef value TYPED(vector) __attribute__((vector_size(VECTOR_BYTES)));
#define vector TYPED(vector)

/* The COUNT values at DATA, then zeros. */
INLINE_LOOP vector TYPED(read)(const char *data, int64_t count)
{
    vector x = {0};
    memcpy(&x, data, (size_t)count * sizeof(value));
    return x;
}

INLINE_LOOP void TYPED(write)(char *data, int64_t count, vector x)
{
    memcpy(data, &x, (size_t)count * sizeof(value));
}

INLINE_LOOP vector TYPED(broadcast)(const char *data)
{
    value x;
    memcpy(&x, data, sizeof x);
    return x - (vector){0}; /* unlike adding zero, this changes no value and costs nothing */
}

typedef LANE_INDEX TYPED(picks) __attribute__((vector_size(VECTOR_BYTES)));

/* The lanes of X and then Y that PICKS number. Each compiler finds the shuffle in one form only. */
INLINE_LOOP vector TYPED(shuffle)(vector x, vector y, TYPED(picks) picks)
{
#ifdef __clang__
    vector picked;
    UNROLLED (lane, LANES)
        picked[lane] = picks[lane] < LANES ? x[picks[lane]] : y[picks[lane] - LANES];
    return picked;
#else
    return __builtin_shuffle(x, y, picks);
#endif
}

/* Swap the odd groups of WIDTH lanes in X with the even ones in Y. */
INLINE_LOOP void TYPED(exchange)(int width, vector *x, vector *y)
{
    TYPED(picks) even = {0};
    UNROLLED (lane, LANES)
        even[lane] = lane & width ? (int)LANES + lane - width : lane;
    const vector first = TYPED(shuffle)(*x, *y, even);
    *y = TYPED(shuffle)(*x, *y, even + width);
    *x = first;
}

/* Add the outer product of a column of A and a row of B to SUMS. */
INLINE_LOOP void TYPED(outer_product)(int rows, int vectors, const char *a, const char *b,
                                      vector sums[MR][2])
{
    enum {
        LOOKAHEAD_BYTES = 8 * PANEL_ROW_BYTES
    };
    vector across[2];
    UNROLLED (j, vectors) {
        const char *at = b + (int64_t)j * VECTOR_BYTES;
        across[j] = TYPED(read)(at, LANES);
        if (j * VECTOR_BYTES % CACHE_LINE_BYTES == 0)
            __builtin_prefetch(at + LOOKAHEAD_BYTES);
    }
    UNROLLED (i, rows) {
        const vector down = TYPED(broadcast)(a + (int64_t)i * PACKED_ROW_BYTES);
        UNROLLED (j, vectors)
            sums[i][j] = TYPED(multiply_add)(down, across[j], sums[i][j]);
    }
}

/* One register tile of STRIP: ROWS x VECTORS, both constants, from panel B and column COL. */
INLINE_LOOP void TYPED(tile)(int rows, int vectors, const struct strip *strip, const char *b,
                             int64_t col)
{
    vector sums[MR][2];
    UNROLLED (i, rows) {
        UNROLLED (j, vectors)
            sums[i][j] = (vector){0};
    }

    const char *a = strip->a;
    const int64_t k = strip->k;
#pragma GCC unroll 4
    for (int64_t p = 0; p < k; p++)
        TYPED(outer_product)(rows, vectors, a + p * VALUE_BYTES, b + p * PANEL_ROW_BYTES, sums);

    if (strip->partial) {
        const char *partial = strip->partial + col * VALUE_BYTES;
        UNROLLED (i, rows) {
            UNROLLED (j, vectors)
                sums[i][j] += TYPED(read)(partial + (int64_t)j * VECTOR_BYTES, LANES);
            partial += strip->partial_row_bytes;
        }
    }
    char *out = strip->out + col * VALUE_BYTES;
    const int64_t out_row_bytes = strip->out_row_bytes;
    UNROLLED (i, rows) {
        UNROLLED (j, vectors)
            TYPED(write)(out + i * out_row_bytes + (int64_t)j * VECTOR_BYTES, LANES, sums[i][j]);
    }
}

/* Ask for the lines that the tile at COL ends with, so that they arrive while it computes. */
INLINE_LOOP void TYPED(prefetch_tile)(const char *sums, int64_t row_bytes, int rows, int64_t col)
{
    for (int i = 0; i < rows; i++) {
        for (int64_t at = 0; at < PANEL_ROW_BYTES; at += CACHE_LINE_BYTES)
            __builtin_prefetch(sums + i * row_bytes + col * VALUE_BYTES + at, 1);
    }
}

INLINE_LOOP void TYPED(tiles)(int rows, const struct strip *strip)
{
    const char *b = strip->b;
    const char *next_a = strip->a + MR * PACKED_ROW_BYTES;
    const int64_t depth_bytes = strip->k * VALUE_BYTES;
    int64_t fetched = 0;
    for (int64_t col = 0; col < strip->cols; col += NR) {
        /* Each tile brings a little of the next strip of A into the L2 cache. */
        for (int i = 0; i < 4 && fetched < depth_bytes; i++, fetched += CACHE_LINE_BYTES) {
            UNROLLED (row, rows)
                __builtin_prefetch(next_a + row * PACKED_ROW_BYTES + fetched, 0, 2);
        }
        TYPED(prefetch_tile)(strip->out, strip->out_row_bytes, rows, col);
        if (strip->partial && strip->partial != strip->out)
            TYPED(prefetch_tile)(strip->partial, strip->partial_row_bytes, rows, col);
        if (strip->cols - col > LANES)
            TYPED(tile)(rows, 2, strip, b, col);
        else
            TYPED(tile)(rows, 1, strip, b, col);
        b += panel_bytes(strip->k, PANEL_ROW_BYTES);
    }
}

LOOP void TYPED(multiply)(const struct strip *strip)
{
    if (strip->rows > 2 * MR / 3)
        TYPED(tiles)(MR, strip);
    else if (strip->rows > MR / 3)
        TYPED(tiles)(2 * MR / 3, strip);
    else
        TYPED(tiles)(MR / 3, strip);
}

/* The inner loops of the CPU back end, compiled once for each instruction set. They keep no state,
 * so any thread may call them, and a tensor's elements may have any alignment. */
#ifndef ENGINE_CPU_LOOPS_ISA_H
#define ENGINE_CPU_LOOPS_ISA_H

#include "engine/compute/scaled.h"

#define CACHE_LINE_BYTES 64

/* A row of packed A holds up to kc values, then one spare line to spread rows over cache sets. */
#define KC_BYTES 2048
#define PACKED_ROW_BYTES (KC_BYTES + CACHE_LINE_BYTES)

/* The most bytes in a row of packed B, over all its panels. */
#define NB_MAX_BYTES 2048

/* The most values in a block-scaled run, or in one of the few-rows kernels, and room for them. */
#define MAX_RUN 4096
#define RUN_BYTES (MAX_RUN * (int64_t)sizeof(double) + CACHE_LINE_BYTES)

/* The few-rows kernels take so many columns of B at once, or so many rows. */
#define RUN_GROUP 4
#define ROW_GROUP 8

/* Where a run or block starts in a block-scaled MATRIX, which is NULL for a plain one. Its other
 * fields then describe the stored elements, though for u4 its data may be a byte or two off. */
struct scaled_start {
    const struct scaled_matrix *matrix;
    int64_t outer, inner, at[2];
    int axis; /* along which a run goes */
};

/* COUNT elements, STRIDE elements apart. */
struct run {
    char *data;
    int64_t stride, count;
    enum dtype dtype;
    struct scaled_start scaled;
};

/* One matrix of a batch, or a rectangle of it. */
struct block {
    char *data;
    int64_t rows, cols;
    int64_t row_stride, col_stride;
    enum dtype dtype;
    struct scaled_start scaled;
};

/* A rectangle of the matrix at (OUTER, INNER) of a batch. */
struct place {
    int64_t outer, inner;
    int64_t row, rows;
    int64_t col, cols;
};

/* OUT = A * B + PARTIAL, for up to mr rows of packed A and the panels of packed B. The kernel reads
 * and writes whole register tiles: ROWS rounded up to at most mr, and COLS to at most nr. */
struct strip {
    int64_t rows, cols, k;
    const char *a, *b;
    const char *partial; /* NULL for zeros; may be OUT */
    char *out;
    int64_t partial_row_bytes, out_row_bytes;
};

/* SUMS += A * B, for a few rows of values. Rows of A, SUMS and SCRATCH are RUN_BYTES apart. */
struct stream {
    int64_t rows;
    const char *a; /* each row is followed by a line of zeros */
    struct block b;
    char *sums;    /* read and written in whole vectors, and groups of columns */
    char *scratch; /* ROW_GROUP rows */
};

/* The loops for one type of accumulator. "Values" are packed elements of that type. */
struct kernels {
    int mr, nr; /* the register tile */

    /* Write RUN as values. */
    void (*load)(const struct run *run, void *values);

    /* Convert A to rows that are PACKED_ROW_BYTES apart, padded with zeros to a multiple of mr. */
    void (*pack_a)(const struct block *a, char *packed);
    /* Convert B to row-major panels of nr columns, the last padded with zeros. */
    void (*pack_b)(const struct block *b, char *packed);
    void (*multiply)(const struct strip *strip);

    /* These add up B's rows in order, or take dot products with its columns. */
    void (*add_rows)(const struct stream *stream);
    void (*add_dots)(const struct stream *stream);
};

struct isa {
    const char *name;
    const struct kernels *kernels[DTYPE_COUNT]; /* by accumulator */

    /* Apply the epilogue to the whole SUMS at PLACE, whose rows are ROW_BYTES apart, and write D.
     */
    void (*finish)(const struct product *product, const struct place *place, char *sums,
                   int64_t row_bytes);
    /* Copy elements: bit for bit when they are plain and of one dtype, else converted with
     * ROUNDING. */
    void (*copy)(const struct run *from, const struct run *to, enum rounding rounding);
};

extern const struct isa isa_portable;
extern const struct isa isa_avx2, isa_avx512; /* only on x86-64 */

/* The distance between panels of packed B. It has a spare line for the same reason as A's rows. */
PORTABLE int64_t panel_bytes(int64_t k, int64_t panel_row_bytes)
{
    return k * panel_row_bytes + CACHE_LINE_BYTES;
}

PORTABLE struct block matrix_block(const struct matrix *matrix, const struct place *place)
{
    const int64_t offset =
        matrix_offset(matrix, place->outer, place->inner, place->row, place->col);
    return (struct block){.data = matrix->data + array_bytes(matrix->dtype, offset),
                          .rows = place->rows,
                          .cols = place->cols,
                          .row_stride = matrix->row_stride,
                          .col_stride = matrix->col_stride,
                          .dtype = matrix->dtype};
}

PORTABLE struct block scaled_block(const struct scaled_matrix *matrix, struct place place)
{
    place.row += matrix->scaling.first[0];
    place.col += matrix->scaling.first[1];
    struct block block = matrix_block(&matrix->stored, &place);
    block.scaled =
        (struct scaled_start){matrix, place.outer, place.inner, .at = {place.row, place.col}};
    return block;
}

PORTABLE char *block_at(const struct block *block, int64_t row, int64_t col)
{
    const int64_t offset = row * block->row_stride + col * block->col_stride;
    return block->data + array_bytes(block->dtype, offset);
}

PORTABLE struct block block_part(struct block block, int64_t row, int64_t rows, int64_t col,
                                 int64_t cols)
{
    block.data = block_at(&block, row, col);
    block.rows = rows;
    block.cols = cols;
    block.scaled.at[0] += row;
    block.scaled.at[1] += col;
    return block;
}

PORTABLE struct run block_row(const struct block *block, int64_t row)
{
    struct run run = {block_at(block, row, 0), block->col_stride, block->cols, block->dtype,
                      block->scaled};
    run.scaled.at[0] += row;
    run.scaled.axis = 1;
    return run;
}

PORTABLE struct run block_col(const struct block *block, int64_t col)
{
    struct run run = {block_at(block, 0, col), block->row_stride, block->rows, block->dtype,
                      block->scaled};
    run.scaled.at[1] += col;
    run.scaled.axis = 0;
    return run;
}

/* At most MOST of RUN's elements, from FIRST. */
PORTABLE struct run run_part(struct run run, int64_t first, int64_t most)
{
    run.data += array_bytes(run.dtype, first * run.stride);
    run.count = min_i64(most, run.count - first);
    run.scaled.at[0] += run.scaled.axis == 0 ? first : 0;
    run.scaled.at[1] += run.scaled.axis == 0 ? 0 : first;
    return run;
}

/* Whether a matrix with these strides is better walked down its columns than along its rows. */
PORTABLE bool is_column_major(int64_t row_stride, int64_t col_stride)
{
    return row_stride != 0 && (row_stride < col_stride || col_stride == 0);
}

#endif

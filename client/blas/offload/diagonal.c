#include "client/blas/offload/diagonal.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Columns differ in their work, so threads take few at a time. */
#define COLUMNS_AT_ONCE 8

struct diagonal {
    const struct blas_product *product;
    struct range rows;
    const char *from;
    char *to;
};

static void for_columns(struct thread_pool *pool, loop_body body, const struct diagonal *job)
{
    if (pool)
        thread_pool_share(pool, job->rows.count, COLUMNS_AT_ONCE, body, job);
    else
        body(job, 0, job->rows.count);
}

static void copy_columns(const void *context, int64_t begin, int64_t end)
{
    const struct diagonal *job = context;
    const struct range rows = job->rows;
    for (int64_t j = begin; j < end; j++) {
        for (int64_t i = 0; i < rows.count; i++)
            scalar_write(job->to + (j * rows.count + i) * job->product->element_bytes,
                         square_element(job->product, rows.begin + i, rows.begin + j),
                         job->product);
    }
}

void diagonal_copy(struct thread_pool *pool, const struct blas_product *product, struct range rows,
                   void *block)
{
    for_columns(pool, copy_columns, &(struct diagonal){product, rows, NULL, block});
}

/* Of a triangle of so many ROWS, those that COLUMN has beside the diagonal. */
static struct range beside(const struct blas_product *product, int64_t rows, int64_t column)
{
    return product->stored == TRIANGLE_LOWER ? (struct range){column + 1, rows - column - 1}
                                             : (struct range){0, column};
}

/* Take FACTOR times the ROWS of COLUMN from X, which has as many parts as COLUMN. */
static void subtract(const struct blas_product *product, double *restrict x, struct scalar factor,
                     const char *restrict column, struct range rows)
{
    const int64_t bytes = part_bytes(product), end = rows.begin + rows.count;
    if (product->is_complex) {
        for (int64_t i = 2 * rows.begin; i < 2 * end; i += 2) {
            const double real = part_at(column + i * bytes, bytes);
            const double imag = part_at(column + (i + 1) * bytes, bytes);
            x[i] -= factor.re * real - factor.im * imag;
            x[i + 1] -= factor.re * imag + factor.im * real;
        }
    } else if (bytes == sizeof(float)) {
        for (int64_t i = rows.begin; i < end; i++)
            x[i] -= factor.re * ((const float *)column)[i];
    } else {
        for (int64_t i = rows.begin; i < end; i++)
            x[i] -= factor.re * ((const double *)column)[i];
    }
}

/* Each column by substitution, in f64, so that it is T W that is close to the identity. */
static void invert_columns(const void *context, int64_t begin, int64_t end)
{
    const struct diagonal *job = context;
    const struct blas_product *product = job->product;
    const bool is_complex = product->is_complex;
    const int64_t rows = job->rows.count, bytes = product->element_bytes;
    const int64_t step = product->stored == TRIANGLE_LOWER ? 1 : -1;
    for (int64_t j = begin; j < end; j++) {
        double x[2 * DIAGONAL_MAX_ROWS] = {0};
        x[j << is_complex] = 1;
        memset(job->to + j * rows * bytes, 0, (size_t)(rows * bytes));
        for (int64_t l = j; l >= 0 && l < rows; l += step) {
            const char *column = job->from + l * rows * bytes;
            const struct scalar value =
                scalar_divide(scalar_read(&x[l << is_complex], sizeof(double), is_complex),
                              scalar_read(column + l * bytes, part_bytes(product), is_complex));
            scalar_write(job->to + (j * rows + l) * bytes, value, product);
            subtract(product, x, value, column, beside(product, rows, l));
        }
    }
}

/* Within a factor of the square root of 2. */
static inline double magnitude(const struct blas_product *product, const char *element)
{
    const int64_t bytes = part_bytes(product);
    return fabs(part_at(element, bytes)) +
           (product->is_complex ? fabs(part_at(element + bytes, bytes)) : 0);
}

/* The sizes of a solution's elements, on two guesses. */
struct guesses {
    double sizes[DIAGONAL_MAX_ROWS][2];
};

/* Set *TO to |TRIANGLE| times FROM. */
static void spread(const struct blas_product *product, int64_t rows, const char *triangle,
                   const struct guesses *from, struct guesses *to)
{
    const bool lower = product->stored == TRIANGLE_LOWER;
    memset(to, 0, sizeof *to);
    for (int64_t j = 0; j < rows; j++) {
        for (int64_t i = lower ? j : 0; i < (lower ? rows : j + 1); i++) {
            const double size =
                magnitude(product, triangle + (j * rows + i) * product->element_bytes);
            to->sizes[i][0] += size * from->sizes[j][0];
            to->sizes[i][1] += size * from->sizes[j][1];
        }
    }
}

/* The most that |T||W| enlarges an element of |T||x|. Scaling T's rows does not change that for an
 * x of ones, nor scaling its columns for an x that undoes its diagonal, so neither can hide a bad
 * block. It is not finite if T or W is not. */
static double condition(const struct blas_product *product, int64_t rows, const char *block,
                        const char *inverse)
{
    struct guesses x = {0}, before, after;
    for (int64_t i = 0; i < rows; i++) {
        x.sizes[i][0] = 1;
        x.sizes[i][1] = 1 / magnitude(product, block + (i * rows + i) * product->element_bytes);
    }
    spread(product, rows, block, &x, &before);
    spread(product, rows, inverse, &before, &x);
    spread(product, rows, block, &x, &after);
    double most = 0;
    for (int64_t i = 0; i < 2 * rows; i++) {
        const double growth = after.sizes[i / 2][i % 2] / before.sizes[i / 2][i % 2];
        most = isnan(growth) ? INFINITY : fmax(most, growth);
    }
    return most;
}

int diagonal_invert(struct thread_pool *pool, const struct blas_product *product, int64_t rows,
                    const void *block, void *inverse)
{
    for_columns(pool, invert_columns, &(struct diagonal){product, {0, rows}, block, inverse});
    const double roundoff = (part_bytes(product) == sizeof(float) ? FLT_EPSILON : DBL_EPSILON) / 2;
    const double shrinking = condition(product, rows, block, inverse) * roundoff;
    for (int refinements = 1; refinements <= DIAGONAL_MAX_REFINEMENTS; refinements++) {
        if (pow(shrinking, refinements + 1) <= roundoff)
            return refinements;
    }
    return 0;
}

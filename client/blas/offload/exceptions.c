#include "client/blas/offload/exceptions.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"

/* Of the numbers in a row. */
enum {
    CLASS_INFINITE = 1,
    CLASS_NAN = 2,
    CLASS_SIGNALING = 4
};

/* Columns whose least magnitudes are sought together, so that rows are read in runs. */
#define RUN_COLUMNS 256

#define F32_EXPONENT UINT32_C(0x7f800000)
#define F32_EXPONENT_ONE (UINT32_C(1) << 23)
#define F64_EXPONENT UINT64_C(0x7ff0000000000000)
#define F64_EXPONENT_ONE (UINT64_C(1) << 52)

bool exceptions_init(struct exceptions *exceptions, const struct blas_product *product)
{
    *exceptions = (struct exceptions){.product = product};
    exceptions->classes = calloc((size_t)(product->m + product->n), 1);
    return exceptions->classes != NULL;
}

/* An exponent of all ones carries into the sign bit, and one of all zeros borrows from it. */
int exceptions_scan(const struct blas_product *product, const void *elements, int64_t count)
{
    const char *bytes = elements;
    uint64_t carries = 0, borrows = 0;
    count <<= product->is_complex;
    if (part_bytes(product) == sizeof(float)) {
        uint32_t narrow_carries = 0, narrow_borrows = 0;
        for (int64_t i = 0; i < count; i++) {
            uint32_t bits;
            memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
            narrow_carries |= (bits & F32_EXPONENT) + F32_EXPONENT_ONE;
            narrow_borrows |= (bits & F32_EXPONENT) - F32_EXPONENT_ONE;
        }
        carries = (uint64_t)narrow_carries << 32;
        borrows = (uint64_t)narrow_borrows << 32;
    } else {
        for (int64_t i = 0; i < count; i++) {
            uint64_t bits;
            memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
            carries |= (bits & F64_EXPONENT) + F64_EXPONENT_ONE;
            borrows |= (bits & F64_EXPONENT) - F64_EXPONENT_ONE;
        }
    }
    return (carries >> 63 ? HOLDS_NON_FINITE : 0) | (borrows >> 63 ? HOLDS_TINY : 0);
}

/* By its bits, since arithmetic would make a signaling NaN quiet. */
static uint8_t class_of_part(const void *part, int64_t bytes)
{
    const bool single = bytes == sizeof(float);
    const uint64_t exponent = single ? F32_EXPONENT : F64_EXPONENT;
    const uint64_t one = single ? F32_EXPONENT_ONE : F64_EXPONENT_ONE;
    uint64_t bits = 0;
    memcpy(&bits, part, single ? sizeof(float) : sizeof(double));
    if ((bits & exponent) != exponent)
        return 0;
    if ((bits & (one - 1)) == 0)
        return CLASS_INFINITE;
    return bits & one / 2 ? CLASS_NAN : CLASS_NAN | CLASS_SIGNALING;
}

static uint8_t class_of(const struct blas_product *product, const char *element)
{
    const int64_t bytes = part_bytes(product);
    return class_of_part(element, bytes) |
           (product->is_complex ? class_of_part(element + bytes, bytes) : 0);
}

struct classifying {
    const struct blas_product *product;
    struct blas_factor factor;
    uint8_t *classes;
};

static void classify_rows(const void *context, int64_t begin, int64_t end)
{
    const struct classifying *job = context;
    const int64_t bytes = job->product->element_bytes;
    const bool row_major = job->factor.row_major;
    const int64_t lines = row_major ? end - begin : job->product->k;
    const int64_t length = row_major ? job->product->k : end - begin;
    const char *line = factor_from(job->factor, begin, 0, bytes).data;
    for (int64_t i = 0; i < lines; i++) {
        const char *elements = line + i * job->factor.ld * bytes;
        if (!(exceptions_scan(job->product, elements, length) & HOLDS_NON_FINITE))
            continue;
        for (int64_t j = 0; j < length; j++)
            job->classes[begin + (row_major ? i : j)] |=
                class_of(job->product, elements + j * bytes);
    }
}

static void classify(struct exceptions *exceptions)
{
    const struct blas_product *product = exceptions->product;
    const int64_t row_bytes = product->k * product->element_bytes;
    for (int64_t index = 0; index < product_terms(product); index++) {
        const struct blas_product term = product_term(product, index);
        const struct classifying a = {product, term.a, exceptions->classes};
        const struct classifying b = {product, term.b, exceptions->classes + product->m};
        parallel_for(exceptions->pool, classify_rows, &a, product->m, row_bytes);
        parallel_for(exceptions->pool, classify_rows, &b, product->n, row_bytes);
    }
    exceptions->classified = true;
}

/* An infinity from finite operands is an overflow, and a NaN from numbers is invalid. */
static int explain(int result, int operands)
{
    if (result == 0)
        return 0;
    const bool invalid =
        operands & CLASS_SIGNALING || (result & CLASS_NAN && !(operands & CLASS_NAN));
    return (operands == 0 ? FE_OVERFLOW : 0) | (invalid ? FE_INVALID : 0);
}

struct explaining {
    struct exceptions *exceptions;
    const struct blas_product *block;
    const uint8_t *a_classes, *b_classes;
    const char *result;
};

static void explain_columns(const void *context, int64_t begin, int64_t end)
{
    const struct explaining *job = context;
    const struct blas_product *block = job->block;
    const int64_t bytes = block->element_bytes;
    const int alpha = class_of_part(&block->alpha.re, sizeof(double)) |
                      class_of_part(&block->alpha.im, sizeof(double));
    int raised = 0;
    for (int64_t j = begin; j < end; j++) {
        const struct range rows = product_rows(block, j);
        for (int64_t i = rows.begin; i < rows.begin + rows.count; i++)
            raised |= explain(class_of(block, job->result + (j * block->m + i) * bytes),
                              alpha | job->a_classes[i] | job->b_classes[j]);
    }
    job->exceptions->raised |= raised;
}

void exceptions_note(struct exceptions *exceptions, const struct blas_product *block, int64_t row,
                     int64_t column, const void *result, int holds)
{
    if (holds & HOLDS_TINY)
        exceptions->has_tiny = true;
    if (!(holds & HOLDS_NON_FINITE))
        return;
    if (!exceptions->classified)
        classify(exceptions);
    const struct explaining job = {exceptions, block, exceptions->classes + row,
                                   exceptions->classes + exceptions->product->m + column, result};
    parallel_for(exceptions->pool, explain_columns, &job, block->n,
                 block->m * block->element_bytes);
}

static double least_with(double least, const char *element, const struct blas_product *product)
{
    const int64_t bytes = part_bytes(product);
    for (int64_t offset = 0; offset < product->element_bytes; offset += bytes) {
        const double magnitude = fabs(part_at(element + offset, bytes));
        least = magnitude != 0 && magnitude < least ? magnitude : least;
    }
    return least;
}

/* The least magnitude above 0 in each of FACTOR's COLUMNS, or infinity. */
static void find_least(const struct blas_product *product, struct blas_factor factor, int64_t rows,
                       struct range columns, double least[RUN_COLUMNS])
{
    const int64_t bytes = product->element_bytes;
    const char *first = factor_from(factor, 0, columns.begin, bytes).data;
    for (int64_t l = 0; l < columns.count; l++) {
        double value = INFINITY;
        for (int64_t i = 0; !factor.row_major && i < rows; i++)
            value = least_with(value, first + (l * factor.ld + i) * bytes, product);
        least[l] = value;
    }
    for (int64_t i = 0; factor.row_major && i < rows; i++) {
        for (int64_t l = 0; l < columns.count; l++)
            least[l] = least_with(least[l], first + (i * factor.ld + l) * bytes, product);
    }
}

/* Form the least term that each column gives to any sum, and see whether it underflows. */
static void try_least_terms(const void *context, int64_t begin, int64_t end)
{
    struct exceptions *exceptions = *(struct exceptions *const *)context;
    const struct blas_product *product = exceptions->product;
    const double alpha = fmax(fabs(product->alpha.re), fabs(product->alpha.im));
    (void)feclearexcept(FE_UNDERFLOW);
    for (; begin < end; begin += RUN_COLUMNS) {
        const struct range run = {begin, min_i64(RUN_COLUMNS, end - begin)};
        double a[RUN_COLUMNS], b[RUN_COLUMNS];
        find_least(product, product->a, product->m, run, a);
        find_least(product, product->b, product->n, run, b);
        for (int64_t l = 0; l < run.count; l++) {
            const volatile double term = part_bytes(product) == sizeof(float)
                                             ? (float)a[l] * (float)b[l] * (float)alpha
                                             : a[l] * b[l] * alpha;
            (void)term;
        }
    }
    exceptions->raised |= fetestexcept(FE_UNDERFLOW);
}

int exceptions_fini(struct exceptions *exceptions)
{
    const struct blas_product *product = exceptions->product;
    if (exceptions->has_tiny)
        parallel_for(exceptions->pool, try_least_terms, (const void *)&exceptions, product->k,
                     (product->m + product->n) * product->element_bytes);
    free(exceptions->classes);
    return exceptions->raised;
}

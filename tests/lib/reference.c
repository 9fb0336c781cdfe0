#include "tests/lib/reference.h"

#include "engine/model/scaling.h"
#include "tests/lib/unit.h"

/* The epilogue rounds no term more often than this, counting conversions of its factors. */
#define EPILOGUE_ROUNDINGS 10
/* The error of a smooth activation's gate, in roundings, and the steepest slope of any of them. */
#define GATE_ROUNDINGS 16
#define STEEPEST_SLOPE 1.13

struct estimate {
    double value, error;
};

/* The row-major index in VIEW of the element that broadcasts to AT. */
static int64_t broadcast_index(const struct view *view, const int64_t at[MAX_RANK])
{
    int64_t index = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] != 1)
            index = index * view->shape[axis] + at[MAX_RANK - view->rank + axis];
    }
    return index;
}

/* The first element of ROLE's matrix at the place INDEX of the batch. */
static const double *matrix_at(const struct reference *reference, enum role role, int64_t index)
{
    const struct step *step = &reference->trial->step;
    const int64_t at[MAX_RANK] = {index / step->shape.batch[1], index % step->shape.batch[1]};
    return reference->inputs[role] + broadcast_index(&step->operation.tensors[role].view, at);
}

/* Sum the result's ROW, counting through the batch, from a row A and a matrix B. */
static void multiply_row(struct reference *reference, int64_t row, const double *a, const double *b)
{
    const int64_t n = reference->trial->step.shape.n, k = reference->trial->step.shape.k;
    double *sums = reference->sums + row * n, *magnitudes = reference->magnitudes + row * n;
    for (int64_t i = 0; i < k; i++) {
        const double factor = a[i];
        for (int64_t col = 0; col < n; col++) {
            const double product = factor * b[i * n + col];
            sums[col] += product;
            magnitudes[col] += fabs(product);
        }
    }
}

static void multiply(struct reference *reference, int64_t row)
{
    const struct shape *shape = &reference->trial->step.shape;
    const double *a = matrix_at(reference, ROLE_A, row / shape->m);
    multiply_row(reference, row, a + row % shape->m * shape->k,
                 matrix_at(reference, ROLE_B, row / shape->m));
}

static void multiply_selected(struct reference *reference, int64_t row)
{
    const struct step *step = &reference->trial->step;
    const struct view *a = &step->operation.tensors[ROLE_A].view;
    const struct view *select = &step->operation.tensors[ROLE_SELECT].view;
    const bool shares_rows = select->rank == 2 && (a->rank == 2 || a->shape[1] == 1);
    const int64_t row_of_a = shares_rows ? row / select->shape[1] : row;
    const int64_t matrix = (int64_t)reference->inputs[ROLE_SELECT][row];
    multiply_row(reference, row, reference->inputs[ROLE_A] + row_of_a * step->shape.k,
                 reference->inputs[ROLE_B] + matrix * step->shape.k * step->shape.n);
}

int64_t reference_pixel_under(const struct step *step, int64_t pixel, int64_t tap)
{
    const struct conv *conv = &step->operation.parameters.conv;
    const int64_t *x = step->operation.tensors[ROLE_A].view.shape;
    const int64_t s = step->operation.tensors[ROLE_B].view.shape[2];
    const int64_t p = step->shape.result.shape[1], q = step->shape.result.shape[2];
    const int64_t down =
        pixel / q % p * conv->stride[0] + tap / s * conv->dilation[0] - conv->padding[0];
    const int64_t across =
        pixel % q * conv->stride[1] + tap % s * conv->dilation[1] - conv->padding[1];
    if (down < 0 || down >= x[1] || across < 0 || across >= x[2])
        return -1;
    return (pixel / q / p * x[1] + down) * x[2] + across;
}

static void convolve(struct reference *reference, int64_t pixel)
{
    const struct step *step = &reference->trial->step;
    const int64_t *sizes = step->operation.tensors[ROLE_B].view.shape;
    const int64_t filters = sizes[0], taps = sizes[1] * sizes[2], channels = sizes[3];
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t under = reference_pixel_under(step, pixel, tap);
        for (int64_t filter = 0; filter < filters && under >= 0; filter++) {
            const double *x = reference->inputs[ROLE_A] + under * channels;
            const double *w = reference->inputs[ROLE_B] + (filter * taps + tap) * channels;
            double sum = 0, magnitude = 0;
            for (int64_t i = 0; i < channels; i++) {
                sum += x[i] * w[i];
                magnitude += fabs(x[i] * w[i]);
            }
            reference->sums[pixel * filters + filter] += sum;
            reference->magnitudes[pixel * filters + filter] += magnitude;
        }
    }
}

/* Turn ROLE's stored elements into the f32 values for which they stand. */
static void apply_scales(struct reference *reference, enum role role)
{
    const struct sample *sample = &reference->trial->samples[role];
    const struct view *view = &sample->tensor.view;
    const int64_t *block = sample->tensor.block;
    const int64_t rows = view->shape[view->rank - 2], cols = view->shape[view->rank - 1];
    const int64_t down = ceil_div(rows, block[0]), across = ceil_div(cols, block[1]);
    const double *scales = reference->inputs[role_scales(role)];
    const double *zeros = reference->inputs[role_zeros(role)];
    double *values = reference->inputs[role];
    for (int64_t i = 0; i < sample->count; i++) {
        const int64_t at =
            (i / cols / rows * down + i / cols % rows / block[0]) * across + i % cols / block[1];
        values[i] = ((float)values[i] - (zeros ? (float)zeros[at] : 0)) * (float)scales[at];
    }
}

void reference_init(struct reference *reference, const struct trial *trial)
{
    *reference = (struct reference){.trial = trial, .count = trial_output(trial)->count};
    for (int role = 0; role < ROLE_D; role++) {
        if (trial->samples[role].image)
            reference->inputs[role] = sample_values(&trial->samples[role]);
    }
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        if (tensor_is_scaled(&trial->samples[role].tensor))
            apply_scales(reference, role);
    }
    if (trial->step.operation.kind == OPERATION_COPY)
        return;
    const struct shape *shape = &trial->step.shape;
    reference->count = shape_rows(shape) * shape->n;
    reference->sums = allocate(reference->count, sizeof(double));
    reference->magnitudes = allocate(reference->count, sizeof(double));
    for (int64_t row = 0; row < shape_rows(shape); row++) {
        if (operation_convolves(&trial->step.operation))
            convolve(reference, row);
        else if (reference->inputs[ROLE_SELECT])
            multiply_selected(reference, row);
        else
            multiply(reference, row);
    }
}

void reference_fini(struct reference *reference)
{
    for (int role = 0; role < ROLE_D; role++)
        free(reference->inputs[role]);
    free(reference->sums);
    free(reference->magnitudes);
}

static bool is_fp8(const struct operation *gemm, enum role role)
{
    const enum dtype dtype = gemm->tensors[role].view.dtype;
    return dtype == DTYPE_E4M3 || dtype == DTYPE_E5M2;
}

/* How far a GPU may take a value of ROLE from its definition, relative to its size. */
static double value_tolerance(const struct operation *gemm, enum role role)
{
    if (!tensor_is_scaled(&gemm->tensors[role]))
        return 0;
    const enum dtype dtype = operation_value_dtype(gemm, role);
    return 0x1p-23 + (dtype == DTYPE_F32 ? 0 : ldexp(0.5, -dtype_traits(dtype).fraction_bits));
}

/* The bound on a sum's error, over the sum of its products' magnitudes. */
static double sum_tolerance(const struct trial *trial, bool tensor_cores)
{
    const struct step *step = &trial->step;
    const struct operation *gemm = &step->operation;
    const double k = (double)step->shape.k;
    if (trial->exact || step->shape.accumulator == DTYPE_I32)
        return 0;
    if (step->shape.accumulator == DTYPE_F64)
        return 2 * (k + 1) * 0x1p-53; /* half of it is the reference's own */

    const bool has_f32 = operation_value_dtype(gemm, ROLE_A) == DTYPE_F32 ||
                         operation_value_dtype(gemm, ROLE_B) == DTYPE_F32;
    const enum precision precision = gemm->parameters.gemm.precision;
    if (!tensor_cores || (has_f32 && precision == PRECISION_IEEE))
        return (k + 1) * 0x1p-24;
    const double truncating =
        (k + 4) * 0x1p-23 + value_tolerance(gemm, ROLE_A) + value_tolerance(gemm, ROLE_B);
    if (has_f32 && precision == PRECISION_TF32)
        return truncating + 0x1p-9;
    if (is_fp8(gemm, ROLE_A) && is_fp8(gemm, ROLE_B))
        return truncating + (fmin(k, 128) + 8) * 0x1p-13;
    return truncating;
}

/* The relative error of one rounding in the epilogue; in f64 the reference makes as much again. */
static double epilogue_unit(const struct trial *trial)
{
    const enum dtype result = trial_output(trial)->tensor.view.dtype;
    const bool wide =
        trial->step.shape.accumulator == DTYPE_F64 || result == DTYPE_F64 || result == DTYPE_I32;
    return wide ? 0x1p-52 : 0x1p-24;
}

/* ROLE's value for the element of D that has the row-major INDEX, or ABSENT. */
static double term(const struct reference *reference, enum role role, int64_t index, double absent)
{
    const struct trial *trial = reference->trial;
    if (!reference->inputs[role])
        return absent;
    if (trial->samples[role].count == reference->count)
        return reference->inputs[role][index];
    const struct shape *shape = &trial->step.shape;
    const int64_t matrix = index / (shape->m * shape->n);
    const int64_t at[MAX_RANK] = {matrix / shape->batch[1], matrix % shape->batch[1],
                                  index / shape->n % shape->m, index % shape->n};
    return reference->inputs[role][broadcast_index(&trial->samples[role].tensor.view, at)];
}

static struct estimate add_terms(const struct reference *reference, int64_t index, double tolerance,
                                 double unit)
{
    const struct trial *trial = reference->trial;
    const struct gemm_options *options = &trial->step.operation.parameters.gemm;
    const double alpha = term(reference, ROLE_ALPHA, index, options->alpha.re);
    const double beta = term(reference, ROLE_BETA, index, options->beta.re);
    struct estimate x = {0};
    if (alpha != 0 && trial->step.shape.k != 0) {
        const double scale = alpha * term(reference, ROLE_SCALE_A, index, 1) *
                             term(reference, ROLE_SCALE_B, index, 1);
        x.value = scale * reference->sums[index];
        x.error = fabs(scale) * tolerance * reference->magnitudes[index];
    }
    const double c = beta != 0 ? beta * term(reference, ROLE_C, index, 0) : 0;
    const double bias = term(reference, ROLE_BIAS, index, 0);
    const double magnitude =
        fabs(x.value) + x.error + fabs(c) + fabs(bias) + fabs(options->uniform);
    x.value += c + bias + options->uniform;
    x.error += trial->exact ? 0 : (EPILOGUE_ROUNDINGS + 1) * unit * magnitude;
    if (!isfinite(x.value))
        x.error = 0;
    return x;
}

static double gate(enum activation activation, double x)
{
    if (activation == ACTIVATION_GELU)
        return (1 + erf(x / M_SQRT2)) / 2;
    if (activation == ACTIVATION_GELU_TANH)
        return (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    return 1 / (1 + exp(-x));
}

static struct interval activate(const struct gemm_options *options, struct estimate x, double unit)
{
    if (options->activation == ACTIVATION_NONE || isnan(x.value))
        return (struct interval){x.value - x.error, x.value + x.error};
    if (options->activation == ACTIVATION_RELU)
        return (struct interval){fmax(x.value - x.error, options->threshold),
                                 fmax(x.value + x.error, options->threshold)};
    if (isinf(x.value))
        return (struct interval){fmax(x.value, 0), fmax(x.value, 0)};
    const double y = x.value * gate(options->activation, x.value);
    const double error =
        STEEPEST_SLOPE * x.error + GATE_ROUNDINGS * unit * (fabs(x.value) + x.error);
    return (struct interval){y - error, y + error};
}

/* Conversion is monotonic, so it takes the ends of an interval to the ends. */
struct interval reference_convert(const struct trial *trial, struct interval values)
{
    const enum dtype dtype = trial_output(trial)->tensor.view.dtype;
    const enum rounding rounding = trial->step.operation.parameters.gemm.rounding;
    return (struct interval){decode_f64(dtype, encode_f64(dtype, rounding, values.low)),
                             decode_f64(dtype, encode_f64(dtype, rounding, values.high))};
}

struct interval *reference_intervals(const struct reference *reference, bool tensor_cores)
{
    const struct trial *trial = reference->trial;
    const struct gemm_options *options = &trial->step.operation.parameters.gemm;
    const double tolerance = sum_tolerance(trial, tensor_cores);
    const double unit = epilogue_unit(trial);

    struct interval *intervals = allocate(reference->count, sizeof *intervals);
    for (int64_t i = 0; i < reference->count; i++) {
        const struct estimate x = trial->step.operation.kind == OPERATION_COPY
                                      ? (struct estimate){.value = reference->inputs[ROLE_A][i]}
                                      : add_terms(reference, i, tolerance, unit);
        const struct interval y = activate(options, x, unit);
        intervals[i] = trial->step.operation.parameters.top_k ? y : reference_convert(trial, y);
    }
    return intervals;
}

#include "engine/cuda/plan/estimate.h"

#include "engine/base/arith.h"
#include "engine/cuda/kernels/residues/residues.h"
#include "engine/runtime/buffer.h"

/* Roughly as on an H100. */
#define STEP_NS 5e3
#define BUS_BYTES_PER_NS 50.0
#define SUSTAINED_FLOPS 0.66  /* of the peak */
#define SUSTAINED_MEMORY 0.75 /* likewise */
#define SCORES_PER_CLOCK 2.0  /* of each multiprocessor */
#define DRAWS_PER_CLOCK 2.0   /* likewise, of random elements */
#define RANKED_NS 5.0
#define SORTED_NS 200.0 /* for each entry of one row, which one block sorts */
#define LEAST_SIDE 64

/* What a multiply-add by residues costs, with their conversions. */
#define INT8S_PER_F64 (MODULI + 5)

int64_t peak_flops_per_s(const struct device *device, enum rate_kind kind)
{
    const struct rates *rates = &device->rates;
    const int64_t unit = INT64_C(2000) * device->clock_khz * device->multiprocessors;
    const int64_t f32 = unit * rates->f32;
    const int64_t half = max_i64(unit * rates->half, f32);
    switch (kind) {
    case RATE_F64:
        return max_i64(unit * rates->int8 / INT8S_PER_F64, unit * rates->f64);
    case RATE_F64_IEEE:
        return unit * rates->f64;
    case RATE_F32:
        return max_i64(half / PIECE_PRODUCTS, f32);
    case RATE_TF32:
        return max_i64(unit * rates->tf32, f32);
    case RATE_HALF:
        return half;
    case RATE_FP8:
        return max_i64(unit * rates->fp8, half);
    case RATE_INT8:
        return max_i64(unit * rates->int8, f32);
    case RATE_F32_IEEE:
    case RATE_COUNT:
        break;
    }
    return f32;
}

static enum rate_kind rate_of(const struct step *step)
{
    const enum dtype a = operation_value_dtype(&step->operation, ROLE_A);
    const enum dtype b = operation_value_dtype(&step->operation, ROLE_B);
    const int64_t bytes = max_i64(dtype_bytes(a), dtype_bytes(b));
    const enum precision precision = step->operation.parameters.gemm.precision;
    if (step->shape.accumulator == DTYPE_F64)
        return RATE_F64_IEEE; /* to which the values may send any such product */
    if (dtype_is_integer(step->shape.accumulator))
        return bytes == 1 ? RATE_INT8 : RATE_F32_IEEE;
    if (bytes <= 2)
        return bytes == 1 && a == b ? RATE_FP8 : RATE_HALF;
    if (precision == PRECISION_TF32)
        return RATE_TF32;
    return precision == PRECISION_IEEE ? RATE_F32_IEEE : RATE_F32;
}

static double clocks_per_ns(const struct device *device)
{
    return device->clock_khz / 1e6;
}

/* A tile takes as long however little of it is used, and split_k may leave multiprocessors idle. */
static double tiled_flops(const struct device *device, const struct step *step)
{
    const struct shape *shape = &step->shape;
    const double batch = (double)shape->batch[0] * (double)shape->batch[1];
    const bool spans_images = operation_convolves(&step->operation) &&
                              view_is_packed(&step->operation.tensors[ROLE_A].view, LAYOUT_ROW);
    const double rows = spans_images ? fmax(batch * (double)shape->m, LEAST_SIDE)
                                     : batch * (double)max_i64(shape->m, LEAST_SIDE);
    const double split_k = (double)step->operation.parameters.gemm.split_k;
    const double least =
        split_k > 0 ? LEAST_SIDE * LEAST_SIDE * device->multiprocessors / split_k : 0;
    return 2 * fmax(rows * (double)max_i64(shape->n, LEAST_SIDE), least) *
           (double)max_i64(shape->k, LEAST_SIDE);
}

/* The bytes that are written and read again if ROLE has block scales, and is not likely to be
 * widened in registers. */
static double dequantized_bytes(const struct step *step, enum role role)
{
    const struct tensor *tensor = &step->operation.tensors[role];
    if (!tensor_is_scaled(tensor))
        return 0;
    const int bytes = dtype_bytes(operation_value_dtype(&step->operation, role));
    const bool is_spared = role == ROLE_B && step->shape.m <= SKINNY_ROWS && bytes == 2 &&
                           dtype_is_integer(tensor->view.dtype);
    return is_spared ? 0 : 2.0 * bytes * (double)view_elements(&tensor->view);
}

double estimate_copy(const struct device *device, const struct step *step)
{
    const double memory_bytes_per_ns =
        SUSTAINED_MEMORY * device->memory_bytes_per_clock * clocks_per_ns(device);
    double ns = STEP_NS + (dequantized_bytes(step, ROLE_A) + dequantized_bytes(step, ROLE_B)) /
                              memory_bytes_per_ns;
    for (int role = 0; role < ROLE_COUNT; role++) {
        const struct tensor *tensor = &step->operation.tensors[role];
        if (tensor->source != SOURCE_NONE)
            ns += (double)view_span_bytes(&tensor->view) /
                  (tensor_is_on_host(tensor) ? BUS_BYTES_PER_NS : memory_bytes_per_ns);
        if (tensor->source == SOURCE_RANDOM)
            ns += (double)view_span(&tensor->view) /
                  (DRAWS_PER_CLOCK * device->multiprocessors * clocks_per_ns(device));
    }
    return ns;
}

double estimate_product(const struct device *device, const struct step *step)
{
    const double flops_per_ns =
        SUSTAINED_FLOPS * (double)peak_flops_per_s(device, rate_of(step)) / 1e9;
    return estimate_copy(device, step) + tiled_flops(device, step) / flops_per_ns;
}

double estimate_top_k(const struct device *device, const struct step *step)
{
    const double top_k = (double)step->operation.parameters.top_k;
    const double rows = (double)view_elements(&step->shape.result) / top_k;
    const double scores_per_ns = SCORES_PER_CLOCK * device->multiprocessors * clocks_per_ns(device);
    return estimate_product(device, step) +
           rows * ((double)step->shape.n / scores_per_ns + top_k * RANKED_NS) + top_k * SORTED_NS;
}

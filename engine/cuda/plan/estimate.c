#include "engine/cuda/plan/estimate.h"

#include "engine/base/arith.h"
#include "engine/cuda/kernels/residues/residues.h"
#include "engine/cuda/plan/stored.h"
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
#define GATHERED_PASSES 3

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

static bool reads_stored(const struct device *device, const struct step *step)
{
    if (!tensor_is_scaled(&step->operation.tensors[ROLE_B]))
        return false;
    struct product product;
    product_init(&product, &step->operation, &step->shape, (char *[ROLE_COUNT]){NULL});
    return stored_reading_of(device, &product).families;
}

static enum rate_kind rate_of(const struct device *device, const struct step *step)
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
    if (reads_stored(device, step))
        return RATE_FP8;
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
    const bool spans_images = operation_convolves(&step->operation) &&
                              view_is_packed(&step->operation.tensors[ROLE_A].view, LAYOUT_ROW);
    const double all_rows = (double)shape_rows(shape);
    double matrices = spans_images ? 1 : (double)shape->batch[0] * (double)shape->batch[1];
    if (shape->groups)
        matrices = fmin((double)shape->groups, all_rows);
    const double rows = fmax(all_rows, matrices * LEAST_SIDE);
    const double split_k = (double)step->operation.parameters.gemm.split_k;
    const double least =
        split_k > 0 ? LEAST_SIDE * LEAST_SIDE * device->multiprocessors / split_k : 0;
    return 2 * fmax(rows * (double)max_i64(shape->n, LEAST_SIDE), least) *
           (double)max_i64(shape->k, LEAST_SIDE);
}

/* The bytes of ROLE that are read, and any that are written and read again on the way. */
static double moved_bytes(const struct device *device, const struct step *step, enum role role)
{
    const struct tensor *tensor = &step->operation.tensors[role];
    const int64_t groups = step->shape.groups;
    double bytes = (double)view_span_bytes(&tensor->view);
    if (tensor_is_scaled(tensor) && !reads_stored(device, step))
        bytes += 2.0 * dtype_bytes(operation_value_dtype(&step->operation, role)) *
                 (double)view_elements(&tensor->view);
    if (!groups)
        return bytes;
    const double met = fmin((double)shape_rows(&step->shape) / (double)groups, 1);
    return bytes * (role_whole(role) == ROLE_B ? met : GATHERED_PASSES);
}

double estimate_copy(const struct device *device, const struct step *step)
{
    const double memory_bytes_per_ns =
        SUSTAINED_MEMORY * device->memory_bytes_per_clock * clocks_per_ns(device);
    double ns = STEP_NS;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct tensor *tensor = &step->operation.tensors[role];
        if (tensor->source == SOURCE_NONE)
            continue;
        const double on_bus =
            tensor_is_on_host(tensor) ? (double)view_span_bytes(&tensor->view) : 0;
        ns += on_bus / BUS_BYTES_PER_NS +
              fmax(moved_bytes(device, step, role) - on_bus, 0) / memory_bytes_per_ns;
        if (tensor->source == SOURCE_RANDOM)
            ns += (double)view_span(&tensor->view) /
                  (DRAWS_PER_CLOCK * device->multiprocessors * clocks_per_ns(device));
    }
    return ns;
}

double estimate_product(const struct device *device, const struct step *step)
{
    const double flops_per_ns =
        SUSTAINED_FLOPS * (double)peak_flops_per_s(device, rate_of(device, step)) / 1e9;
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

#include "engine/cuda/memory/place.h"

#include "engine/base/arith.h"
#include "engine/cuda/kernels/gather.h"

/* Few enough that queueing them neither takes long nor fills the stream. */
#define MOST_PIECES 64
/* Copy engines are slow at runs shorter than this. */
#define LEAST_RUN_BYTES 64
/* Inputs up to this size go up in one kernel, which unlike a copy can be replayed. */
#define GATHERED_BYTES (128 << 10)
/* Every tile reads its inputs across the bus again, so only this much reading is done in place. */
#define IN_PLACE_ELEMENTS (32 << 10)
#define SMALLEST_TILE 64

bool lane_reaches(const struct lane *lane, const struct tensor *tensor)
{
    return lane->reaches_host && tensor_is_on_host(tensor) && buffer_await_pin(tensor->buffer);
}

bool lane_can_use_in_place(const struct lane *lane, const struct tensor *tensor)
{
    return lane_reaches(lane, tensor) && (uintptr_t)tensor_host_data(tensor) % LINE_ALIGNMENT == 0;
}

cudaError_t copy2d_copy(struct copy2d copy2d, char *host, char *device,
                        enum cudaMemcpyKind direction, cudaStream_t stream)
{
    const bool up = direction == cudaMemcpyHostToDevice;
    char *to = (up ? device : host) + copy2d.offset;
    const char *from = (up ? host : device) + copy2d.offset;
    if (copy2d.height == 1)
        return cudaMemcpyAsync(to, from, (size_t)copy2d.width, direction, stream);
    return cudaMemcpy2DAsync(to, (size_t)copy2d.pitch, from, (size_t)copy2d.pitch,
                             (size_t)copy2d.width, (size_t)copy2d.height, direction, stream);
}

static cudaError_t copy_in_pieces(struct lane *lane, struct copy2d copy2d,
                                  const struct tensor *tensor, char *device,
                                  enum cudaMemcpyKind direction)
{
    /* Memory that could not be pinned is still copied, only more slowly. */
    buffer_await_pin(tensor->buffer);
    const int64_t bytes = copy2d.width * copy2d.height;
    const int64_t piece_bytes = round_up(ceil_div(bytes, MOST_PIECES), PIECE_BYTES);
    while (bytes > 0 && copy2d.height > 0)
        CUDA_TRY(copy2d_copy(copy2d_take(&copy2d, piece_bytes), tensor_host_data(tensor), device,
                             direction, lane->target.stream));
    return cudaSuccess;
}

cudaError_t upload(struct lane *lane, const struct tensor *tensor, char *device)
{
    const struct copy2d span = {.width = view_span_bytes(&tensor->view), .height = 1};
    return copy_in_pieces(lane, span, tensor, device, cudaMemcpyHostToDevice);
}

/* A kernel writes the elements to pinned memory. It takes several passes over those that are
 * unaligned or complex. */
static cudaError_t scatter(struct lane *lane, const struct tensor *tensor, char *device)
{
    char *host = tensor_host_data(tensor);
    struct view view = tensor->view;
    const enum dtype part = dtype_part(view.dtype);
    view.dtype = (uintptr_t)host % dtype_bytes(part) == 0 ? part : DTYPE_U8;
    const int bytes = dtype_bytes(view.dtype), passes = dtype_bytes(tensor->view.dtype) / bytes;
    for (int axis = 0; axis < view.rank; axis++)
        view.strides[axis] = saturating_mul(view.strides[axis], passes);
    for (int pass = 0; pass < passes; pass++) {
        struct transfer transfer;
        transfer.from = matrix_of_view(&view, device + pass * bytes, transfer.extent);
        transfer.to = matrix_of_view(&view, host + pass * bytes, transfer.extent);
        CUDA_TRY(launch_copy(&transfer, &lane->target));
    }
    return cudaSuccess;
}

static bool is_awkward(const struct copy2d *copy2d, const struct view *repeats)
{
    return view_elements(repeats) > 1 || (copy2d->height > 1 && copy2d->width < LEAST_RUN_BYTES);
}

bool view_is_one_copy(const struct view *view, struct copy2d *copy)
{
    struct view repeats;
    *copy = copy2d_of_view(view, &repeats);
    return !is_awkward(copy, &repeats);
}

cudaError_t download(struct lane *lane, const struct tensor *tensor, char *device)
{
    struct view repeats;
    struct copy2d copy2d = copy2d_of_view(&tensor->view, &repeats);
    const int64_t count = view_elements(&repeats);
    if (is_awkward(&copy2d, &repeats) && lane_reaches(lane, tensor))
        return scatter(lane, tensor, device);

    for (int64_t i = 0; i < count; i++) {
        copy2d.offset = 0;
        for (int64_t axis = 0, rest = i; axis < repeats.rank; rest /= repeats.shape[axis++])
            copy2d.offset += rest % repeats.shape[axis] * repeats.strides[axis];
        copy2d.offset *= dtype_bytes(repeats.dtype);
        CUDA_TRY(copy_in_pieces(lane, copy2d, tensor, device, cudaMemcpyDeviceToHost));
    }
    return cudaSuccess;
}

cudaError_t place_room(struct lane *lane, const struct tensor *tensor, char **address)
{
    if (tensor->source != SOURCE_BUFFER || tensor_is_on_host(tensor))
        return lane_borrow(lane, view_span_bytes(&tensor->view), address);
    if (!buffer_storage(tensor->buffer)) {
        void *storage = block_cache_take(lane->block_cache, buffer_bytes(tensor->buffer));
        if (!storage)
            CUDA_TRY(lane_allocate(lane, buffer_bytes(tensor->buffer), &storage));
        buffer_set_storage(tensor->buffer, storage);
    }
    *address = buffer_storage(tensor->buffer) + tensor->offset;
    return cudaSuccess;
}

cudaError_t place_input(struct lane *lane, const struct tensor *tensor, char **address)
{
    CUDA_TRY(place_room(lane, tensor, address));
    if (tensor->source != SOURCE_BUFFER)
        return launch_generate(tensor, *address, &lane->target);
    return tensor_is_on_host(tensor) ? upload(lane, tensor, *address) : cudaSuccess;
}

static bool reads_little(const struct shape *shape)
{
    const int64_t tiles = ceil_div(shape->m, SMALLEST_TILE) * ceil_div(shape->n, SMALLEST_TILE);
    const double each = SMALLEST_TILE * (2.0 * (double)shape->k + SMALLEST_TILE);
    return (double)(shape->batch[0] * shape->batch[1] * tiles) * each <= IN_PLACE_ELEMENTS;
}

cudaError_t place_inputs(struct lane *lane, const struct step *step, char *addresses[ROLE_COUNT])
{
    const bool in_place = reads_little(&step->shape);
    struct gather gather;
    gather.count = 0;
    for (enum role role = ROLE_A; role < ROLE_D; role++) {
        const struct tensor *tensor = &step->operation.tensors[role];
        if (!step_uses(step, role))
            continue;
        const int64_t bytes = view_span_bytes(&tensor->view);
        if (in_place && lane_can_use_in_place(lane, tensor)) {
            addresses[role] = tensor_host_data(tensor);
        } else if (bytes <= GATHERED_BYTES && lane_reaches(lane, tensor)) {
            CUDA_TRY(lane_borrow(lane, bytes, &addresses[role]));
            gather.segments[gather.count++] =
                (struct segment){tensor_host_data(tensor), addresses[role], bytes};
        } else {
            CUDA_TRY(place_input(lane, tensor, &addresses[role]));
        }
    }
    return gather.count > 0 ? launch_gather(&gather, &lane->target) : cudaSuccess;
}

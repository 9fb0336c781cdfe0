/* Giving tensors addresses that kernels can use, and bringing results back to the host. Everything
 * is queued on the lane, and scratch lasts until lane_recycle. A call waits for a host buffer whose
 * pinning is not yet settled. */
#ifndef ENGINE_CUDA_MEMORY_PLACE_H
#define ENGINE_CUDA_MEMORY_PLACE_H

#include "engine/cuda/memory/lane.h"
#include "engine/cuda/plan/copy2d.h"
#include "engine/runtime/buffer.h"
#include "engine/runtime/task.h"

/* Whether TENSOR lies on the host where kernels can reach it; and whether it is also aligned for
 * any of them. */
bool lane_reaches(const struct lane *lane, const struct tensor *tensor);
bool lane_can_use_in_place(const struct lane *lane, const struct tensor *tensor);

/* Find room on the device for TENSOR's flat array: its own storage if it has any, else scratch. */
cudaError_t place_room(struct lane *lane, const struct tensor *tensor, char **address);

/* The same, holding TENSOR's elements. */
cudaError_t place_input(struct lane *lane, const struct tensor *tensor, char **address);

/* Place every input that STEP, a product, needs. Small ones stay on the host or go up together. */
cudaError_t place_inputs(struct lane *lane, const struct step *step, char *addresses[ROLE_COUNT]);

/* Copy the flat array of TENSOR, which is on the host, to DEVICE. */
cudaError_t upload(struct lane *lane, const struct tensor *tensor, char *device);

/* Whether the elements of VIEW, which is not empty, are one *COPY that suits a copy engine. */
bool view_is_one_copy(const struct view *view, struct copy2d *copy);

/* Copy the elements of TENSOR, which is on the host and not empty, from the flat array at DEVICE.
 * Bytes between them are never written: they may belong to another request. */
cudaError_t download(struct lane *lane, const struct tensor *tensor, char *device);

/* Copy COPY2D between two arrays that are laid out alike. */
cudaError_t copy2d_copy(struct copy2d copy2d, char *host, char *device,
                        enum cudaMemcpyKind direction, cudaStream_t stream);

#endif

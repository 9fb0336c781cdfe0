/* Where a packed operand lives: in a copy that the engine keeps, if the operand is resident and
 * there is room, so that it is packed only once; else in the lane's scratch. */
#ifndef ENGINE_CUDA_MEMORY_PACKED_H
#define ENGINE_CUDA_MEMORY_PACKED_H

#include "engine/cuda/memory/lane.h"
#include "engine/runtime/task.h"

/* Call before queueing the products of STEP. */
void packed_begin(struct packed *packed, const struct step *step);

/* Point TRANSFER's destination, laid out already, at BYTES of memory. *FILLED says whether an
 * earlier task has done the transfer; if not, the caller must queue it. */
cudaError_t packed_borrow(struct lane *lane, struct transfer *transfer, int64_t bytes,
                          bool *filled);

/* Call once the lane has drained, before its tasks finish. New copies are kept if all SUCCEEDED. */
void packed_end(struct packed *packed, bool succeeded);

#endif

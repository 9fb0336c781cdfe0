/* The memory that a decoded request owns: converted lists, and the steps of a batch. */
#include <stdlib.h>

#include "proto/request.h"

void request_drop_lists(struct request *request)
{
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++) {
        struct operand *operand = &request->operands[role];
        if (operand->converted) {
            free(operand->converted);
            operand->data = operand->converted = NULL;
        }
    }
}

void request_fini(struct request *request)
{
    request_drop_lists(request);
    for (int i = 0; request->batch && i < request->batch->count; i++)
        request_drop_lists(&request->batch->steps[i]);
    free(request->batch);
    request->batch = NULL;
}

static int64_t list_bytes(const struct request *request)
{
    int64_t bytes = 0;
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++)
        if (request->operands[role].converted)
            bytes += view_span_bytes(&request->gemm.tensors[role].view);
    return bytes;
}

int64_t request_owned_bytes(const struct request *request)
{
    const struct batch *batch = request->batch;
    if (!batch)
        return list_bytes(request);
    int64_t bytes = (int64_t)(sizeof *batch + (size_t)batch->room * sizeof *batch->steps);
    for (int i = 0; i < batch->count; i++)
        bytes += list_bytes(&batch->steps[i]);
    return bytes;
}

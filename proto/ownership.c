/* The memory that a decoded request owns: converted lists, and the steps of a batch. */
#include <stdlib.h>
#include <string.h>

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
            bytes += view_span_bytes(&request->operation.tensors[role].view);
    return bytes;
}

static size_t batch_bytes(int steps)
{
    return sizeof(struct batch) + (size_t)steps * sizeof(struct request);
}

int64_t request_owned_bytes(const struct request *request)
{
    const struct batch *batch = request->batch;
    if (!batch)
        return list_bytes(request);
    int64_t bytes = (int64_t)batch_bytes(batch->room);
    for (int i = 0; i < batch->count; i++)
        bytes += list_bytes(&batch->steps[i]);
    return bytes;
}

static bool has_data(const struct request *request)
{
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++)
        if (request->operands[role].data)
            return true;
    return false;
}

bool request_can_be_copied(const struct request *request)
{
    for (int i = 0; request->batch && i < request->batch->count; i++)
        if (has_data(&request->batch->steps[i]))
            return false;
    return !request->token && !has_data(request);
}

static void move_names(struct request *request, const char *to_body, const char *from_body)
{
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++) {
        struct word *name = &request->operands[role].name;
        if (name->bytes > 0)
            name->text = to_body + (name->text - from_body);
    }
}

bool request_copy(struct request *to, const char *to_body, const struct request *from,
                  const char *from_body)
{
    *to = *from;
    move_names(to, to_body, from_body);
    if (!from->batch)
        return true;
    to->batch = malloc(batch_bytes(from->batch->room));
    if (!to->batch)
        return false;
    memcpy(to->batch, from->batch, batch_bytes(from->batch->count));
    for (int i = 0; i < to->batch->count; i++)
        move_names(&to->batch->steps[i], to_body, from_body);
    return true;
}

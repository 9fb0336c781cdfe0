#include "proto/names.h"

#include "engine/base/spelling.h"

const char *const op_names[OP_COUNT + 1] = {
    [OP_HELLO] = "hello",   [OP_GEMM] = "gemm",     [OP_PUT] = "put",
    [OP_GET] = "get",       [OP_LIST] = "list",     [OP_FREE] = "free",
    [OP_STATS] = "stats",   [OP_ATTACH] = "attach", [OP_DETACH] = "detach",
    [OP_CONV2D] = "conv2d", [OP_BATCH] = "batch",   [OP_DESCRIBE] = "describe",
    [OP_LEASE] = "lease",   [OP_SAVE] = "save",     [OP_CANCEL] = "cancel",
    [OP_LAPACK] = "lapack",
};

const char *const layout_names[LAYOUT_COUNT + 1] = {
    [LAYOUT_ROW] = "row",
    [LAYOUT_COL] = "col",
    [LAYOUT_NHWC] = "nhwc",
};

const char *const distribution_names[DIST_COUNT + 1] = {
    [DIST_UNIFORM] = "uniform",
    [DIST_GAUSSIAN] = "gaussian",
};

int names_find(const char *const *names, const char *text, size_t length)
{
    for (int i = 0; names[i]; i++)
        if (spells(text, length, names[i]))
            return i;
    return -1;
}

enum status status_parse(const char *text, size_t length)
{
    for (enum status status = STATUS_INVALID; status < STATUS_COUNT; status++)
        if (spells(text, length, status_name(status)))
            return status;
    return STATUS_INTERNAL;
}

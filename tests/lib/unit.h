/* cmocka, after the headers that it needs, and helpers for tests of tensors. */
#ifndef TESTS_LIB_UNIT_H
#define TESTS_LIB_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "engine/base/arith.h"
#include "engine/model/tensor.h"

/* Skip the test, and tell tests/run.py why. After engines_open a bare skip() means "no GPU". */
#define skip_because(reason)                                                                       \
    do {                                                                                           \
        print_message("skipped: %s\n", reason);                                                    \
        skip();                                                                                    \
    } while (0)

/* A row-major view, as in VIEW(DTYPE_F32, 2, 3). */
#define VIEW(dtype, ...)                                                                           \
    packed_view(dtype, (const int64_t[]){__VA_ARGS__},                                             \
                (int)(sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)))

static inline struct view packed_view(enum dtype dtype, const int64_t *shape, int rank)
{
    struct view view = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        view.shape[axis] = shape[axis];
    view_pack(&view, LAYOUT_ROW);
    return view;
}

/* COUNT zeroed items, which may be none. Never NULL. */
static inline void *allocate(int64_t count, size_t item_bytes)
{
    void *items = calloc((size_t)count + 1, item_bytes);
    if (!items)
        abort();
    return items;
}

/* The next of the reproducible numbers that STATE seeds (SplitMix64). */
static inline uint64_t next_random(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

#endif

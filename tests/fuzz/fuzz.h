/* What the libFuzzer targets share. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"
#include "engine/base/error.h"
#include "proto/wire/scan.h"
#include "proto/wire/text.h"

#ifdef NDEBUG
#error "the targets state their properties with assert"
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever a peer sent, ERROR says something, in text that is fit for a terminal. */
static inline void check_error(const struct error *error)
{
    assert(error->status != STATUS_OK);
    assert(text_is_clean(error->field, strlen(error->field)));
    assert(text_is_clean(error->message, strlen(error->message)));
}

static inline void check_is_one_map(const char *body, size_t bytes)
{
    const struct scan_bounds bounds = {INT32_MAX, INT32_MAX};
    msgpack_unpacked message;
    struct error error;
    assert(scan_unpack(body, bytes, &bounds, &message, &error) == STATUS_OK);
    msgpack_unpacked_destroy(&message);
}

/* The SIZE bytes at DATA and then ZEROS zeros, for the caller to free. This takes a short input
 * past the size of a buffer. */
static inline char *padded_copy(const uint8_t *data, size_t size, size_t zeros)
{
    char *copy = calloc(size + zeros ? size + zeros : 1, 1);
    assert(copy);
    return memcpy(copy, data, size);
}

#endif

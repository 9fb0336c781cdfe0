#include "engine/model/dtype.h"

#include "engine/base/spelling.h"

#define NAMES(unused, id, encoding, bits, fraction_bits, largest, ...) {__VA_ARGS__},
static const struct dtype_names names[] = {{.wire = "none"}, DTYPE_TABLE(NAMES, )};

const struct dtype_names *dtype_names(enum dtype dtype)
{
    return &names[dtype];
}

const char *dtype_name(enum dtype dtype)
{
    return names[dtype].wire;
}

enum dtype dtype_parse(const char *text, size_t length)
{
    for (enum dtype dtype = DTYPE_NONE + 1; dtype < DTYPE_COUNT; dtype++) {
        const struct dtype_names *own = &names[dtype];
        if (spells(text, length, own->wire) || spells(text, length, own->numpy) ||
            (own->alias && spells(text, length, own->alias)))
            return dtype;
    }
    return DTYPE_NONE;
}

/* What a resident holds in its one buffer: a plain tensor, or the parts of a block-scaled one. */
#ifndef ENGINE_MODEL_BUNDLE_H
#define ENGINE_MODEL_BUNDLE_H

#include "engine/model/scaling.h"

enum bundle_part {
    PART_STORED,
    PART_SCALES,
    PART_ZEROS,
    PART_COUNT
};

/* How requests spell those. It ends with NULL. */
extern const char *const part_names[PART_COUNT + 1];

/* Scales and zeros are row-major. Each part starts on 256 bytes. */
struct bundle {
    struct view view;         /* of the stored elements */
    int64_t block[2];         /* zeros if it is plain */
    enum dtype scales, zeros; /* DTYPE_NONE where it has none */
};

static inline bool bundle_is_scaled(const struct bundle *bundle)
{
    return bundle->block[0] != 0;
}

/* The role of PART of OPERAND. */
static inline enum role role_of_part(enum role operand, enum bundle_part part)
{
    if (part == PART_STORED)
        return operand;
    return part == PART_SCALES ? role_scales(operand) : role_zeros(operand);
}

/* PART as a plain tensor in BUFFER. It has no source if BUNDLE lacks it. */
struct tensor bundle_part(const struct bundle *bundle, enum bundle_part part,
                          struct buffer *buffer);

/* Stops at INT64_MAX. */
int64_t bundle_bytes(const struct bundle *bundle);

/* TENSOR, or if it is u4 the bytes that hold it. It is then plain and not transposed. */
struct tensor tensor_in_bytes(struct tensor tensor);

#endif

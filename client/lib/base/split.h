/* How work is split to fit the daemon's limits: what a message has room for, and the sizes of
 * blocks. Pure arithmetic, for libgemmd, the BLAS and gemmctl. */
#ifndef CLIENT_LIB_BASE_SPLIT_H
#define CLIENT_LIB_BASE_SPLIT_H

#include "engine/base/arith.h"

/* More than a request's keys, shapes and numbers can take, with one resident's name. */
#define SPLIT_TEXT_BYTES 512

/* The bytes of elements that fit a request with up to so many NAMES. */
static inline int64_t split_room(int64_t max_message, int64_t names)
{
    return max_i64(0, max_message - names * SPLIT_TEXT_BYTES);
}

/* How many rows of ROW_BYTES go in a slice of at most ROOM_BYTES; 0 if one does not fit. */
int64_t split_rows(int64_t row_bytes, int64_t room_bytes);

/* The first of SIDE and its halves at which a tile of an M by N result has at most ELEMENTS. */
int64_t split_side(int64_t m, int64_t n, int64_t side, int64_t elements);

/* The side of a product's square tiles, and the most of k that one request can take. */
struct tiling {
    int64_t side, max_depth;
};

/* For operands that travel in messages. Where k is split, so does the tile's sum so far. */
struct tiling split_product(int64_t m, int64_t n, int64_t k, int64_t element_bytes,
                            int64_t max_message, int64_t max_reply);

#endif

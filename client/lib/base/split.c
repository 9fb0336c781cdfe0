#include "client/lib/base/split.h"

/* Larger slices are no faster, and hold more of the daemon's memory. */
#define MAX_SLICE_BYTES (INT64_C(64) << 20)
/* An operand travels again for each tile, so tiles are as large as memory permits. */
#define MAX_TILE_BYTES (INT64_C(512) << 20)

int64_t split_rows(int64_t row_bytes, int64_t room_bytes)
{
    return min_i64(room_bytes, max_i64(row_bytes, MAX_SLICE_BYTES)) / row_bytes;
}

int64_t split_side(int64_t m, int64_t n, int64_t side, int64_t elements)
{
    while (side > 1 && saturating_mul(min_i64(m, side), min_i64(n, side)) > elements)
        side = ceil_div(side, 2);
    return side;
}

struct tiling split_product(int64_t m, int64_t n, int64_t k, int64_t element_bytes,
                            int64_t max_message, int64_t max_reply)
{
    const int64_t room = split_room(max_message, 1) / element_bytes;
    const int64_t tile_room = min_i64(room / 3, min_i64(max_reply, MAX_TILE_BYTES) / element_bytes);
    const int64_t side = split_side(m, n, min_i64(max_i64(m, n), max_i64(1, room / 4)), tile_room);
    const int64_t rows = min_i64(m, side), columns = min_i64(n, side), breadth = rows + columns;
    return (struct tiling){side, k <= room / breadth ? k : (room - rows * columns) / breadth};
}

/* Defines the `struct kernels` for one type of `value`, then forgets the type. */

#include "engine/cpu/loops/multiply.h"
#include "engine/cpu/loops/pack.h"
#include "engine/cpu/loops/stream.h"

static const struct kernels TYPED(kernels) = {
    .mr = MR,
    .nr = NR,
    .load = TYPED(load),
    .pack_a = TYPED(pack_a),
    .pack_b = TYPED(pack_b),
    .multiply = TYPED(multiply),
    .add_rows = TYPED(add_rows),
    .add_dots = TYPED(add_dots),
};

#undef vector
#undef value
#undef LANE_INDEX
#undef VALUE_DTYPE
#undef TYPED
#undef decode_value

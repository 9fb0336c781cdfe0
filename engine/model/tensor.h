/* The plain description of a tensor: how its elements are arranged and where they come from. */
#ifndef ENGINE_MODEL_TENSOR_H
#define ENGINE_MODEL_TENSOR_H

#include <stdbool.h>
#include <stdint.h>

#include "engine/model/dtype.h"

BEGIN_C_DECLS

#define MAX_RANK 4

enum layout {
    LAYOUT_ROW,
    LAYOUT_COL,  /* the last two axes are column-major */
    LAYOUT_NHWC, /* rank 4, with the offsets of LAYOUT_ROW */
    LAYOUT_COUNT
};

/* Sizes and strides count elements and are never negative. Rank 0 is one element. */
struct view {
    enum dtype dtype;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];
};

enum distribution {
    DIST_UNIFORM,
    DIST_GAUSSIAN,
    DIST_COUNT
};

struct random_spec {
    uint64_t seed;
    enum distribution distribution;
    double min, max;     /* DIST_UNIFORM */
    double mean, stddev; /* DIST_GAUSSIAN */
    int int_scale;       /* fraction bits kept; negative keeps all */
};

/* Every source is a flat array of view_span() elements, which the view's strides index. */
enum source {
    SOURCE_NONE,   /* the tensor is not given */
    SOURCE_BUFFER, /* the bytes of BUFFER from OFFSET */
    SOURCE_FILL,   /* one element, FILL; all strides are 0 */
    SOURCE_RANDOM  /* the stream of RANDOM; strides are LAYOUT_ROW's, then perhaps transposed */
};

struct buffer;

struct tensor {
    struct view view;
    enum source source;
    bool conjugate; /* an input stands for the conjugates of its elements */
    struct buffer *buffer;
    int64_t offset;   /* bytes: a whole number of elements in a device buffer, any in a host one */
    int64_t block[2]; /* along the view's last two axes, or zeros: see scaling.h */
    struct scalar fill;
    struct random_spec random;
};

/* Give VIEW the packed strides of LAYOUT, in which each line starts on a byte. */
void view_pack(struct view *view, enum layout layout);

/* Swap the last two axes. A view of rank 0 or 1 stays as it is. */
void view_transpose(struct view *view);

/* The next four stop at INT64_MAX instead of overflowing. */
int64_t view_elements(const struct view *view);
/* Those, with a complex one counted twice. */
int64_t view_numbers(const struct view *view);
/* The highest offset plus one; 0 for an empty view. */
int64_t view_span(const struct view *view);
int64_t view_span_bytes(const struct view *view);

/* Whether VIEW has LAYOUT's packed offsets. Strides of axes of size 1 do not count. */
bool view_is_packed(const struct view *view, enum layout layout);

/* Write the shape as messages spell it, such as "2x3", and return TEXT. */
#define SHAPE_TEXT_BYTES 88
const char *view_shape_text(const struct view *view, char text[SHAPE_TEXT_BYTES]);
/* The same, in a buffer that lasts to the end of the enclosing block. */
#define SHAPE_TEXT(view) view_shape_text(view, (char[SHAPE_TEXT_BYTES]){0})

END_C_DECLS

#endif

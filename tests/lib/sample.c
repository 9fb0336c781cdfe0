#include "tests/lib/sample.h"

#include "engine/compute/random.h"
#include "tests/lib/engines.h"
#include "tests/lib/unit.h"

#define GUARD_BYTES 512

/* The stride of the axis that is BACK places outside the innermost, where TIGHT would pack it. */
static int64_t spaced_stride(enum spacing spacing, int back, int64_t tight, int element_bytes)
{
    const int64_t padded = round_up(tight + 1, 16 / element_bytes);
    switch (spacing) {
    case SPACING_ALIGNED:
        return back == 1 ? padded : tight;
    case SPACING_GAPPED:
        return back > 0 ? padded : tight;
    case SPACING_ODD:
        return back > 0 ? (tight + 1) | 1 : tight;
    case SPACING_SPREAD:
        return tight + 1;
    case SPACING_REPEATED:
        return back == 1 ? 0 : tight;
    case SPACING_OVERLAPPING:
        return back == 1 ? 16 / element_bytes : tight;
    default:
        return tight;
    }
}

static void choose_strides(struct sample *sample)
{
    struct view *view = &sample->tensor.view;
    const enum spacing spacing = sample->origin == ORIGIN_RANDOM ? SPACING_PACKED : sample->spacing;
    if (view->dtype == DTYPE_U4) {
        view_pack(view, sample->layout);
        return;
    }
    if (sample->layout == LAYOUT_COL)
        view_transpose(view);
    int64_t tight = sample->origin == ORIGIN_FILL ? 0 : 1;
    for (int back = 0; back < view->rank; back++) {
        /* Interleaving moves the rows from the second place to the last. */
        const int skipped = back == view->rank - 1 ? 1 : back + 1;
        const int axis = view->rank - 1 - (spacing == SPACING_INTERLEAVED && back ? skipped : back);
        view->strides[axis] =
            tight ? spaced_stride(spacing, back, tight, dtype_bytes(view->dtype)) : 0;
        tight = max_i64(tight, view->strides[axis] * view->shape[axis]);
    }
    if (sample->layout == LAYOUT_COL)
        view_transpose(view);
}

static int64_t choose_offset(const struct sample *sample)
{
    if (sample->origin == ORIGIN_FILL || sample->origin == ORIGIN_RANDOM)
        return 0;
    if (sample->spacing != SPACING_ODD)
        return GUARD_BYTES + (sample->spacing == SPACING_PACKED ? 0 : 16);
    return GUARD_BYTES +
           (sample->origin == ORIGIN_HOST ? 1 : array_bytes(sample->tensor.view.dtype, 1));
}

static void list_places(struct sample *sample)
{
    const struct view *view = &sample->tensor.view;
    sample->count = view_elements(view);
    sample->places = allocate(sample->count, sizeof *sample->places);
    const bool halves = view->dtype == DTYPE_U4;
    sample->places[0] = sample->tensor.offset * (halves ? 2 : 1);
    int64_t listed = 1;
    for (int axis = view->rank - 1; axis >= 0 && sample->count > 0; axis--) {
        const int64_t step = view->strides[axis] * (halves ? 1 : dtype_bytes(view->dtype));
        for (int64_t i = listed; i < listed * view->shape[axis]; i++)
            sample->places[i] = sample->places[i - listed] + step;
        listed *= view->shape[axis];
    }
}

void sample_init_blank(struct sample *sample)
{
    struct tensor *tensor = &sample->tensor;
    tensor->source = SOURCE_BUFFER;
    tensor->offset = choose_offset(sample);
    choose_strides(sample);
    list_places(sample);
    sample->image_bytes = tensor->offset + view_span_bytes(&tensor->view) + GUARD_BYTES;
    sample->image = allocate(sample->image_bytes, 1);
    memset(sample->image, POISON, (size_t)sample->image_bytes);
}

static struct random_spec choose_range(enum dtype dtype, uint64_t seed, bool coarse)
{
    const bool integer = dtype_is_integer(dtype);
    const double reach = integer ? (coarse ? 4 : 128) : (coarse ? 2 : 1);
    const double middle = dtype == DTYPE_U8 ? reach : 0;
    return (struct random_spec){.seed = seed,
                                .min = middle - reach,
                                .max = middle + reach,
                                .int_scale = coarse ? !integer : -1};
}

static uint64_t draw_element(const struct sample *sample, int64_t index, uint64_t *state)
{
    const struct tensor *tensor = &sample->tensor;
    const enum dtype dtype = tensor->view.dtype;
    const double specials[] = {INFINITY, NAN, -INFINITY};
    if (sample->content == CONTENT_ZERO || sample->content == CONTENT_NAN)
        return encode_f64(dtype, ROUND_NEAREST, sample->content == CONTENT_NAN ? NAN : 0);
    if (sample->content == CONTENT_RISING)
        return encode_f64(dtype, ROUND_NEAREST, (double)index);
    if (sample->content == CONTENT_SPECIAL && index % 499 == 0)
        return encode_f64(dtype, ROUND_NEAREST, specials[index % 3]);
    return random_element(&tensor->random, dtype, (double)(next_random(state) >> 11) * 0x1p-53);
}

/* A random tensor's elements are what the CPU back end makes of it. */
static void copy_stream(struct sample *sample)
{
    struct tensor stream = sample->tensor;
    stream.view = VIEW(stream.view.dtype, sample->count);
    struct buffer *buffer = fetch(engines[0], stream, stream.view.dtype, ROUND_NEAREST);
    memcpy(sample->image, buffer_data(buffer), (size_t)buffer_bytes(buffer));
    buffer_unref(buffer);
}

/* Poison has every bit set, so clearing some makes any u4. */
static void draw_halves(struct sample *sample, uint64_t seed)
{
    uint8_t *image = (uint8_t *)sample->image;
    for (int64_t i = 0; i < sample->count; i++) {
        const int64_t place = sample->places[i];
        image[place / 2] ^= (uint8_t)(next_random(&seed) >> 60 << place % 2 * 4);
    }
}

void sample_init(struct sample *sample, uint64_t seed, bool coarse)
{
    struct tensor *tensor = &sample->tensor;
    const enum dtype dtype = tensor->view.dtype;
    sample_init_blank(sample);
    tensor->random = choose_range(dtype, seed, coarse);
    if (sample->content == CONTENT_TINY || sample->content == CONTENT_HUGE) {
        tensor->random.max = sample->content == CONTENT_TINY ? 0x1p-122 : 0x1p122;
        tensor->random.min = -tensor->random.max;
    }
    if (sample->content == CONTENT_SCALES && !coarse)
        tensor->random.min = 0x1p-4;
    if (sample->choices)
        tensor->random =
            (struct random_spec){.seed = seed, .max = (double)sample->choices - 1, .int_scale = -1};
    if (dtype == DTYPE_U4) {
        draw_halves(sample, seed);
        return;
    }
    if (sample->origin == ORIGIN_RANDOM) {
        tensor->source = SOURCE_RANDOM;
        copy_stream(sample);
        return;
    }
    for (int64_t i = 0; i < sample->count; i++)
        element_write(dtype, sample->image + sample->places[i], draw_element(sample, i, &seed));
    if (sample->origin == ORIGIN_FILL) {
        tensor->source = SOURCE_FILL;
        tensor->fill = element_get(dtype, sample->image, 0);
    }
}

void sample_fini(struct sample *sample)
{
    free(sample->image);
    free(sample->places);
}

double *sample_values(const struct sample *sample)
{
    const enum dtype dtype = sample->tensor.view.dtype;
    double *values = allocate(sample->count, sizeof *values);
    for (int64_t i = 0; i < sample->count; i++) {
        const int64_t place = sample->places[i];
        values[i] = dtype == DTYPE_U4 ? (uint8_t)sample->image[place / 2] >> place % 2 * 4 & 15
                                      : element_get(dtype, sample->image + place, 0).re;
    }
    return values;
}

/* A tensor for tests: its elements, with poison between and around them. */
#ifndef TESTS_LIB_SAMPLE_H
#define TESTS_LIB_SAMPLE_H

#include "engine/model/tensor.h"

/* Every byte that is no element. It makes a NaN in each floating type. */
#define POISON 0xff

enum spacing {
    SPACING_PACKED,
    SPACING_ALIGNED,  /* a padded leading dimension; it and the offset are multiples of 16 bytes */
    SPACING_GAPPED,   /* likewise, with padding on every outer axis */
    SPACING_ODD,      /* odd strides and offset; in host memory, elements are not even aligned */
    SPACING_SPREAD,   /* no stride is 1 */
    SPACING_REPEATED, /* the leading dimension is 0 */
    SPACING_OVERLAPPING, /* it is 16 bytes, so that rows share elements */
    SPACING_INTERLEAVED, /* a row of every matrix comes before the next row of any */
};

enum origin {
    ORIGIN_HOST,
    ORIGIN_DEVICE,
    ORIGIN_UNWRITTEN, /* a device buffer that has no storage yet */
    ORIGIN_FILL,
    ORIGIN_RANDOM
};

enum content {
    CONTENT_VARIED,
    CONTENT_ZERO,
    CONTENT_NAN,
    CONTENT_SPECIAL, /* varied, with a few infinities and NaNs */
    CONTENT_TINY,    /* varied, down among f32's subnormals */
    CONTENT_HUGE,    /* varied, and as large as those are small */
    CONTENT_RISING,  /* 0, 1, 2 and so on */
    CONTENT_SCALES   /* varied, and unless coarse so far from 0 that no block underflows */
};

struct sample {
    /* What to make: these, and the tensor's dtype and shape. */
    enum layout layout;
    enum spacing spacing;
    enum origin origin;
    enum content content;
    int64_t choices; /* unless 0, varied elements are indices below this */

    struct tensor tensor; /* complete but for its buffer */
    char *image;          /* the bytes of that buffer; NULL until the sample is made */
    int64_t image_bytes;
    int64_t count;
    int64_t *places; /* of the elements in the image, in row-major order; for u4, in half bytes */
};

/* Arrange SAMPLE, leaving even its elements poisoned. */
void sample_init_blank(struct sample *sample);

/* Arrange SAMPLE and draw its elements from SEED. COARSE ones are so small and short that their
 * sums of products are exact in every type, on every kernel. Needs engines_open. */
void sample_init(struct sample *sample, uint64_t seed, bool coarse);

void sample_fini(struct sample *sample);

/* The elements in row-major order, for the caller to free. */
double *sample_values(const struct sample *sample);

#endif

/* The tensors of one quantised layer, as a block-scaled weight of [out, in].
 *
 * GPTQ and AWQ pack P = 32 / bits elements in an I32, from its low bits up, and have G groups:
 *
 *              qweight         qzeros         scales     g_idx
 *     GPTQ     [in / P, out]   [G, out / P]   [G, out]   [in], optional
 *     AWQ      [in, out / P]   [G, out / P]   [G, out]
 *
 * An I32 of AWQ's has its even elements first. fp8 has the weight and its scales as gemmd does. */
#ifndef CLIENT_CLI_CHECKPOINT_LINEAR_H
#define CLIENT_CLI_CHECKPOINT_LINEAR_H

#include "client/cli/checkpoint/quantisation.h"
#include "client/cli/files/stored.h"

enum linear_part {
    LINEAR_WEIGHT,
    LINEAR_SCALES,
    LINEAR_ZEROS,
    LINEAR_G_IDX,
    LINEAR_PARTS
};

struct linear {
    const struct stored *parts[LINEAR_PARTS]; /* NULL where there is none */
    struct quantisation quantisation;         /* the model's, until linear_check makes it its own */
    int64_t out, in;
};

/* A plain weight has a block of zeros. A part that a weight lacks has no data. */
struct weight {
    struct file_tensor stored, scales, zeros;
    int64_t block[2];
};

/* Check LINEAR's parts against each other, and set its sizes. */
enum status linear_check(struct linear *linear, struct error *error);

/* Make WEIGHT of a checked LINEAR. *COPY is the caller's to free once WEIGHT has been used. */
enum status linear_load(const struct linear *linear, struct weight *weight, void **copy,
                        struct error *error);

#endif

/* How a model was quantised, as the files in its folder say. Errors are as in files.h. */
#ifndef CLIENT_CLI_CHECKPOINT_QUANTISATION_H
#define CLIENT_CLI_CHECKPOINT_QUANTISATION_H

#include "client/cli/files/files.h"

enum quantiser {
    QUANTISER_NONE,
    QUANTISER_GPTQ,
    QUANTISER_AWQ,
    QUANTISER_FP8
};

struct quantisation {
    enum quantiser method;
    int bits;         /* of GPTQ and AWQ */
    int64_t block[2]; /* along [out, in]; INT64_MAX spans any axis */
    int zero_offset;  /* how much less than its value a zero is stored */
    bool varies;      /* a layer may have bits and a group of its own */
};

/* A variant that gemmd cannot serve is UNSUPPORTED. After any failure the method is none. */
enum status quantisation_read(const char *folder, struct quantisation *quantisation,
                              struct error *error);

#endif

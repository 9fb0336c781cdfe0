/* libgemmd: matrix products from a gemmd daemon.
 *
 *     float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3][2] = {{1, 2}, {3, 4}, {5, 6}}, d[2][2];
 *     struct gemmd_tensor ta = gemmd_matrix(GEMMD_F32, 2, 3, a);
 *     struct gemmd_tensor tb = gemmd_matrix(GEMMD_F32, 3, 2, b);
 *     struct gemmd_output td = gemmd_output_matrix(GEMMD_F32, 2, 2, d);
 *     struct gemmd *client;
 *     if (gemmd_connect(NULL, NULL, &client) || gemmd_gemm(client, &ta, &tb, &td, NULL, NULL))
 *         fprintf(stderr, "%s\n", gemmd_error_message(client));
 *     gemmd_close(client);
 *
 * Errors. A function that returns int returns GEMMD_OK, which is zero, or an enum gemmd_code. The
 * library never prints, exits or raises SIGPIPE.
 *
 * Threads. The library starts none. One thread at a time may use a client; clients share nothing.
 *
 * Structs. Each starts with its size and grows only at the end, and zero in any other field asks
 * for the default. Start from GEMMD_INIT or from one of the constructors below. Where zero is a
 * value of its own, as for alpha, the field is a pointer and NULL asks for the default. No struct
 * need outlive the function that it is passed to. */
#ifndef GEMMD_H
#define GEMMD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define GEMMD_API __attribute__((visibility("default")))
#else
#define GEMMD_API
#endif

/* An initialiser with every default: struct gemmd_options options = GEMMD_INIT(gemmd_options); */
/* clang-format off */
#ifdef __cplusplus
#define GEMMD_INIT(tag) ([] { struct tag init_ {}; init_.size = sizeof init_; return init_; }())
extern "C" {
#else
#define GEMMD_INIT(tag) {.size = sizeof(struct tag)}
#endif
/* clang-format on */

/* Take a code that is not listed here as a failure. */
enum gemmd_code {
    GEMMD_OK = 0,

    /* A refusal, by the daemon or by the library. The connection goes on. */
    GEMMD_EINVALID = 1,
    GEMMD_EUNSUPPORTED = 2,
    GEMMD_ENOT_FOUND = 3,
    GEMMD_ETOO_LARGE = 4,
    GEMMD_ENO_MEMORY = 5,
    GEMMD_EBUSY = 6,
    GEMMD_EDEADLINE = 7,
    GEMMD_EUNAUTHENTICATED = 8,
    GEMMD_EDEVICE_LOST = 9,
    GEMMD_EINTERNAL = 10,  /* also any code of the daemon's that the library does not know */
    GEMMD_ECONFLICT = 11,  /* a resident tensor is not of the version that the call demands */
    GEMMD_ECANCELLED = 12, /* gemmd_cancel stopped the call */

    /* No daemon could be reached, so the request did not run. */
    GEMMD_ECONNECT = 100,

    /* The connection is closed and every call in flight on it fails. Each may or may not have run,
     * and none is repeated. The next request connects again. */
    GEMMD_EDISCONNECTED = 101,
    GEMMD_ETIMEOUT = 102,
    GEMMD_EPROTOCOL = 103
};

enum gemmd_dtype {
    GEMMD_F64 = 1,
    GEMMD_F32 = 2,
    GEMMD_F16 = 3,
    GEMMD_BF16 = 4,
    GEMMD_E4M3 = 5,
    GEMMD_E5M2 = 6,
    GEMMD_I8 = 7,
    GEMMD_U8 = 8,
    GEMMD_I32 = 9,   /* not for A and B */
    GEMMD_C64 = 10,  /* complex: a real and then an imaginary float, as in C and C++ */
    GEMMD_C128 = 11, /* the same of doubles */
    /* Two to a byte along the last axis, the low half first. Always packed and row-major, and each
     * row starts on a byte. A product takes it only with block scales. */
    GEMMD_U4 = 12
};

enum gemmd_layout {
    GEMMD_LAYOUT_ROW = 0,
    GEMMD_LAYOUT_COL = 1, /* the last two axes are column-major */
    GEMMD_LAYOUT_NHWC = 2 /* rank 4, with the offsets of GEMMD_LAYOUT_ROW */
};

enum gemmd_distribution {
    GEMMD_DIST_UNIFORM = 0,
    GEMMD_DIST_GAUSSIAN = 1
};

enum gemmd_activation {
    GEMMD_ACTIVATION_NONE = 0,
    GEMMD_ACTIVATION_RELU = 1,
    GEMMD_ACTIVATION_GELU = 2,
    GEMMD_ACTIVATION_GELU_TANH = 3,
    GEMMD_ACTIVATION_SILU = 4
};

enum gemmd_rounding {
    GEMMD_ROUND_NEAREST = 0, /* ties to even */
    GEMMD_ROUND_ZERO = 1,
    GEMMD_ROUND_UP = 2,
    GEMMD_ROUND_DOWN = 3
};

enum gemmd_precision {
    GEMMD_PRECISION_FULL = 0, /* the accuracy of the type, by the fastest means */
    GEMMD_PRECISION_IEEE = 1, /* fused multiply-adds in f32 or f64 only */
    GEMMD_PRECISION_TF32 = 2  /* inputs may be rounded to tf32 */
};

enum gemmd_tensor_flag {
    GEMMD_TRANSPOSE = 1 /* swap the last two axes, after all else */
};

/* Of a block-scaled tensor. */
enum gemmd_part {
    GEMMD_PART_WHOLE = 0,
    GEMMD_PART_STORED = 1,
    GEMMD_PART_SCALES = 2,
    GEMMD_PART_ZEROS = 3
};

enum gemmd_lapack_flag {
    GEMMD_LAPACK_UPPER = 1,      /* read A's upper triangle, and not its lower */
    GEMMD_LAPACK_TRANSPOSE = 2,  /* getrs: solve with the transpose */
    GEMMD_LAPACK_CONJUGATE = 4,  /* getrs: solve with the conjugate transpose */
    GEMMD_LAPACK_VALUES_ONLY = 8 /* syevd: no eigenvectors, so D is [n, 0] */
};

enum gemmd_op {
    GEMMD_OP_GEMM = 1,
    GEMMD_OP_CONV2D = 2,
    GEMMD_OP_PUT = 3,
    GEMMD_OP_GET = 4,
    GEMMD_OP_FREE = 5,
    GEMMD_OP_APPEND = 6
};

#define GEMMD_MAX_RANK 4

struct gemmd;       /* a client: one connection, made again when it is lost */
struct gemmd_call;  /* a request that was sent and is not yet waited for */
struct gemmd_value; /* a reply, or a part of one */

struct gemmd_options {
    uint32_t size;
    uint32_t timeout_ms;         /* for each request, submit or wait; the default is no limit */
    uint32_t connect_timeout_ms; /* for connecting and greeting; the default is 10000 */
    uint32_t reserved;           /* zero */
    const char *token; /* the default is $GEMMD_TOKEN, else the one in $GEMMD_TOKEN_FILE */
    /* Told of bytes as they cross the socket, from within any function. It may not use the client.
     */
    void (*progress)(void *context, uint64_t sent_bytes, uint64_t received_bytes);
    void *progress_context;
};

/* Elements that the daemon draws. They depend on the seed and their row-major index alone. */
struct gemmd_random {
    uint32_t size;
    uint32_t distribution; /* enum gemmd_distribution */
    uint64_t seed;
    const double *parameters; /* {min, max} or {mean, stddev}; the default is {0, 1} */
    const int32_t *int_scale; /* fraction bits to keep; the default is all */
};

/* An input. Exactly one of DATA, NAME, FILL and RANDOM is set; with no elements, none need be. */
struct gemmd_tensor {
    uint32_t size;
    uint32_t dtype;  /* enum gemmd_dtype; with NAME it is optional, and must match */
    uint32_t rank;   /* 0 is one element; with NAME, 0 leaves the shape unsaid */
    uint32_t layout; /* enum gemmd_layout */
    int64_t shape[GEMMD_MAX_RANK];
    uint64_t flags;         /* enum gemmd_tensor_flag */
    const int64_t *strides; /* RANK of them, in elements, in place of LAYOUT's; 0 broadcasts */
    const void *data;       /* the caller's memory */
    const char *name;       /* a resident tensor */
    const int64_t *rows;    /* with NAME: {begin, end} along the first axis */
    const double *fill;     /* one number for every element */
    const struct gemmd_random *random;
    const int64_t *if_version; /* with NAME: any other version is GEMMD_ECONFLICT */
    double fill_imag;          /* with FILL: its imaginary part */
    uint64_t conjugate;        /* unless 0, use the complex conjugate of each element */
    /* With SCALES, a tensor of u4, i8, u8 or fp8 stands for (element - zero) * scale, and may be A
     * or B. SCALES and the optional ZEROS have an element for each block, and no scales of their
     * own. A put keeps all three under one name, and a get gives the values. */
    int64_t block[2]; /* {rows, columns} before any transpose; of a resident it is only a check */
    const struct gemmd_tensor *scales, *zeros;
    uint64_t part; /* enum gemmd_part: with NAME, only that part, as a plain tensor */
};

/* Where a result goes: into DATA, or to stay resident as NAME.
 *
 * With DATA, DTYPE and the shape are required, and the result must have that shape. Only the
 * elements are written, never the padding between them; after a failure their values are
 * unspecified. DATA may overlap the inputs of the same call.
 *
 * With NAME, DTYPE, LAYOUT, IF_VERSION and LEASE are optional, and RANK and STRIDES stay zero. */
struct gemmd_output {
    uint32_t size;
    uint32_t dtype; /* enum gemmd_dtype */
    uint32_t rank;
    uint32_t layout; /* enum gemmd_layout */
    int64_t shape[GEMMD_MAX_RANK];
    const int64_t *strides; /* in place of LAYOUT's; each axis must step over the smaller ones */
    void *data;
    const char *name;
    const int64_t *if_version; /* that NAME must have until then; 0 is no tensor */
    int64_t lease;             /* from gemmd_lease: NAME is freed when that ends */
};

/* D = convert(activation(alpha * scale_a * scale_b * A*B + beta * C + bias + uniform)) */
struct gemmd_gemm_options {
    uint32_t size;
    uint32_t activation; /* enum gemmd_activation */
    uint32_t rounding;   /* enum gemmd_rounding, for the conversion to D's type */
    uint32_t precision;  /* enum gemmd_precision, for f32 and f64 inputs */
    int64_t split_k;     /* at most this many partitions of K; by default the daemon chooses */
    double uniform;
    double threshold;    /* relu is max(x, threshold) */
    const double *alpha; /* the default is 1. With 0, the data of A and B is not read */
    const double *beta;  /* the default is 1 with C, else 0. With 0, C's data is not read */
    /* These four are optional, and broadcast against D. */
    const struct gemmd_tensor *c;
    const struct gemmd_tensor *bias;
    const struct gemmd_tensor *scale_a;
    const struct gemmd_tensor *scale_b;
    /* One element each, in place of ALPHA and BETA. */
    const struct gemmd_tensor *alpha_tensor;
    const struct gemmd_tensor *beta_tensor;
    /* Work not done this long after it arrives is GEMMD_EDEADLINE. The default is no limit. */
    int64_t deadline_ms;
    /* A key of up to 64 bytes, for a resident D. A call that repeats a recent key gets the first
     * one's outcome and does not run, so it is safe to retry after a lost connection. */
    const char *once;
    /* Unless 0, D has only so many of each row's largest values, in descending order. INDICES is
     * then required, and gets their columns: it is GEMMD_I32 with DATA, and has D's shape. A
     * score of minus infinity is no hit, and has the column -1. */
    int64_t top_k;
    const struct gemmd_output *indices;
    double alpha_imag; /* with ALPHA: its imaginary part */
    double beta_imag;  /* with BETA: the same */
    /* GEMMD_I32, [m] or [m, t]: which matrices of a B of [e, k, n] each row of A meets. A is [m, k]
     * or [m, t, k], and D is [m, n] or [m, t, n]. */
    const struct gemmd_tensor *select;
};

/* How a convolution's filters move over its images. Each pair is {down, across}. */
struct gemmd_window {
    uint32_t size;
    uint32_t reserved;   /* zero */
    int64_t stride[2];   /* the default is 1 */
    int64_t padding[2];  /* zeros on both sides */
    int64_t dilation[2]; /* the default is 1 */
};

/* What a routine of gemmd_lapack takes besides A, and gives besides D. */
struct gemmd_lapack_options {
    uint32_t size;
    uint32_t flags;                    /* enum gemmd_lapack_flag */
    const struct gemmd_tensor *b;      /* right-hand sides, [n, r] */
    const struct gemmd_tensor *vector; /* the pivots for getrs, or tau for orgqr */
    /* Optional, with DATA and one axis: gets the pivots (GEMMD_I32), tau or the eigenvalues. */
    const struct gemmd_output *vector_out;
    int64_t deadline_ms; /* as in gemmd_gemm_options */
};

/* One step of a batch, with the arguments of the function that OP stands for and zero elsewhere. */
struct gemmd_step {
    uint32_t size;
    uint32_t op;                  /* enum gemmd_op */
    const struct gemmd_tensor *a; /* or X, or the tensor to put, append or get */
    const struct gemmd_tensor *b; /* or W */
    const struct gemmd_output *output;
    const struct gemmd_gemm_options *options; /* without DEADLINE_MS and ONCE */
    const struct gemmd_window *window;
    const char *name;          /* to put, append to or free */
    const int64_t *row;        /* makes a put gemmd_put_rows */
    const int64_t *if_version; /* that NAME must have when the batch begins */
};

/* These are as in gemmd_gemm_options, for a whole batch. */
struct gemmd_batch_options {
    uint32_t size;
    uint32_t reserved; /* zero */
    int64_t deadline_ms;
    const char *once;
};

/* ---- Constructors. They are inline so that the size is the one that the caller compiled. ---- */

/* A packed row-major matrix in the caller's memory. */
static inline struct gemmd_tensor gemmd_matrix(uint32_t dtype, int64_t rows, int64_t columns,
                                               const void *data)
{
    struct gemmd_tensor tensor = GEMMD_INIT(gemmd_tensor);
    tensor.dtype = dtype;
    tensor.rank = 2;
    tensor.shape[0] = rows;
    tensor.shape[1] = columns;
    tensor.data = data;
    return tensor;
}

static inline struct gemmd_tensor gemmd_resident(const char *name)
{
    struct gemmd_tensor tensor = GEMMD_INIT(gemmd_tensor);
    tensor.name = name;
    return tensor;
}

static inline struct gemmd_output gemmd_output_matrix(uint32_t dtype, int64_t rows, int64_t columns,
                                                      void *data)
{
    struct gemmd_output output = GEMMD_INIT(gemmd_output);
    output.dtype = dtype;
    output.rank = 2;
    output.shape[0] = rows;
    output.shape[1] = columns;
    output.data = data;
    return output;
}

static inline struct gemmd_output gemmd_output_resident(const char *name)
{
    struct gemmd_output output = GEMMD_INIT(gemmd_output);
    output.name = name;
    return output;
}

/* A step points to its arguments, which must last until its batch is sent. */
static inline struct gemmd_step gemmd_step_gemm(const struct gemmd_tensor *a,
                                                const struct gemmd_tensor *b,
                                                const struct gemmd_output *d,
                                                const struct gemmd_gemm_options *options)
{
    struct gemmd_step step = GEMMD_INIT(gemmd_step);
    step.op = GEMMD_OP_GEMM;
    step.a = a;
    step.b = b;
    step.output = d;
    step.options = options;
    return step;
}

static inline struct gemmd_step gemmd_step_conv2d(const struct gemmd_tensor *x,
                                                  const struct gemmd_tensor *w,
                                                  const struct gemmd_window *window,
                                                  const struct gemmd_output *d,
                                                  const struct gemmd_gemm_options *options)
{
    struct gemmd_step step = gemmd_step_gemm(x, w, d, options);
    step.op = GEMMD_OP_CONV2D;
    step.window = window;
    return step;
}

static inline struct gemmd_step gemmd_step_put(const char *name, const struct gemmd_tensor *tensor)
{
    struct gemmd_step step = GEMMD_INIT(gemmd_step);
    step.op = GEMMD_OP_PUT;
    step.name = name;
    step.a = tensor;
    return step;
}

static inline struct gemmd_step gemmd_step_append(const char *name,
                                                  const struct gemmd_tensor *tensor)
{
    struct gemmd_step step = gemmd_step_put(name, tensor);
    step.op = GEMMD_OP_APPEND;
    return step;
}

static inline struct gemmd_step gemmd_step_get(const struct gemmd_tensor *tensor,
                                               const struct gemmd_output *output)
{
    struct gemmd_step step = GEMMD_INIT(gemmd_step);
    step.op = GEMMD_OP_GET;
    step.a = tensor;
    step.output = output;
    return step;
}

static inline struct gemmd_step gemmd_step_free(const char *name)
{
    struct gemmd_step step = GEMMD_INIT(gemmd_step);
    step.op = GEMMD_OP_FREE;
    step.name = name;
    return step;
}

/* ---- Clients ---- */

/* The library's release, such as "1.2.0". */
GEMMD_API const char *gemmd_version(void);

/* Connect to URL (tcp://HOST:PORT, tls+tcp://HOST:PORT or ipc://PATH). NULL means $GEMMD_URL, else
 * the user's private socket, else the system service's. OPTIONS may be NULL. TLS needs a
 * certificate for HOST from an authority in the file $GEMMD_TLS_CA, by default the system's.
 *
 * *CLIENT is set on failure too, so that it can tell why, and the caller always closes it. It is
 * NULL only when memory ran out. After GEMMD_ECONNECT it can be kept: each request tries again.
 *
 * In the child of a fork a client makes a connection of its own. Calls that were in flight fail
 * there with GEMMD_EDISCONNECTED, and go on in the parent. */
GEMMD_API int gemmd_connect(const char *url, const struct gemmd_options *options,
                            struct gemmd **client);

/* Free CLIENT, which may be NULL, and the calls not yet waited for. The daemon stops those that it
 * has not finished. Does not block. */
GEMMD_API void gemmd_close(struct gemmd *client);

/* Why CLIENT's latest function failed, and the field at fault as the protocol spells it, such as
 * "b.shape". Each is one line of UTF-8, empty where there is nothing to say, and lasts until
 * CLIENT is next used. A NULL client reports that memory ran out. */
GEMMD_API const char *gemmd_error_message(const struct gemmd *client);
GEMMD_API const char *gemmd_error_field(const struct gemmd *client);

/* The index of the step that made CLIENT's latest request, submit or wait fail; else -1. */
GEMMD_API int64_t gemmd_error_step(const struct gemmd *client);

/* The reply that came with that failure, or NULL if none did. It is CLIENT's, and lasts until
 * CLIENT is next used. For a batch, "replies" has an item for each step that finished. */
GEMMD_API const struct gemmd_value *gemmd_error_reply(const struct gemmd *client);

/* A constant word for CODE, such as "not_found". */
GEMMD_API const char *gemmd_code_name(int code);

/* ---- Blocking requests ----
 *
 * REPLY may be NULL. Otherwise *REPLY is for gemmd_value_free on success, and NULL on failure. */

/* The reply has "version", "backend", "devices", "limits.max_message" and more. */
GEMMD_API int gemmd_hello(struct gemmd *client, struct gemmd_value **reply);

/* The reply has one key for each counter, such as "gemms" and "resident_bytes". */
GEMMD_API int gemmd_stats(struct gemmd *client, struct gemmd_value **reply);

/* Shapes follow numpy.matmul. OPTIONS may be NULL. The reply has "kernel", "time_us.compute",
 * "d.dtype", "d.shape" and more. */
GEMMD_API int gemmd_gemm(struct gemmd *client, const struct gemmd_tensor *a,
                         const struct gemmd_tensor *b, const struct gemmd_output *d,
                         const struct gemmd_gemm_options *options, struct gemmd_value **reply);

/* Cross-correlate the images X [n, h, w, c] with the filters W [k, r, s, c], giving D [n, p, q, k].
 * WINDOW may be NULL. The rest is as for gemmd_gemm. */
GEMMD_API int gemmd_conv2d(struct gemmd *client, const struct gemmd_tensor *x,
                           const struct gemmd_tensor *w, const struct gemmd_window *window,
                           const struct gemmd_output *d, const struct gemmd_gemm_options *options,
                           struct gemmd_value **reply);

/* Run LAPACK's ROUTINE on the matrix A, whose type picks among the four of that name:
 *
 *     "getrf", "potrf", "geqrf"   D is the factorisation
 *     "getrs", "potrs"            A is a factorisation, and D is the solution X
 *     "gesv", "posv"              D is [n, n + r]: the factorisation, then X
 *     "orgqr"                     A is from geqrf, and D is Q. Also stands for ungqr
 *     "syevd"                     D has the eigenvectors in its columns. Also stands for heevd
 *
 * D may overlap the inputs, in a shared buffer too. OPTIONS may be NULL. On success *INFO is
 * LAPACK's, so it is positive for a singular or indefinite matrix. A daemon without a library for
 * this answers GEMMD_EUNSUPPORTED. */
GEMMD_API int gemmd_lapack(struct gemmd *client, const char *routine, const struct gemmd_tensor *a,
                           const struct gemmd_output *d, const struct gemmd_lapack_options *options,
                           int32_t *info, struct gemmd_value **reply);

/* Run the array of COUNT STEPS in order, as one request. Names that start with $ last for this
 * batch only. Pass results on by name: no step may use the DATA that an earlier one writes. OPTIONS
 * may be NULL. The reply's "replies" has each step's own.
 *
 * A batch stops at its first failure, and is no transaction: the steps that finished keep their
 * effects and have written their outputs. See gemmd_error_step and gemmd_error_reply. */
GEMMD_API int gemmd_batch(struct gemmd *client, const struct gemmd_step *steps, size_t count,
                          const struct gemmd_batch_options *options, struct gemmd_value **reply);

/* Make TENSOR resident as NAME, in place of any tensor of that name.
 *
 * This and the next three are atomic at any size. What exceeds a message goes in slices of rows by
 * way of a temporary tensor, for which data that is sent needs room beside the old. */
GEMMD_API int gemmd_put(struct gemmd *client, const char *name, const struct gemmd_tensor *tensor);

/* Overwrite the resident NAME from the first-axis index ROW on. */
GEMMD_API int gemmd_put_rows(struct gemmd *client, const char *name, int64_t row,
                             const struct gemmd_tensor *tensor);

/* Add TENSOR's rows along the first axis of NAME, which is made if there is none. The reply's
 * "tensor.shape" is that of the whole, which ends with these rows. */
GEMMD_API int gemmd_append(struct gemmd *client, const char *name,
                           const struct gemmd_tensor *tensor, struct gemmd_value **reply);

/* Copy TENSOR, which is usually resident, to OUTPUT's place, type and layout. A whole resident that
 * goes to another name unchanged is a snapshot: it takes no time, and no memory until they differ.
 */
GEMMD_API int gemmd_get(struct gemmd *client, const struct gemmd_tensor *tensor,
                        const struct gemmd_output *output);

/* The reply's "tensors" is an array of maps with "name", "dtype", "shape" and, for a block-scaled
 * tensor, "block". */
GEMMD_API int gemmd_list(struct gemmd *client, struct gemmd_value **reply);

/* The reply has such a map as "tensor", and "version", which changes with every write. */
GEMMD_API int gemmd_describe(struct gemmd *client, const char *name, struct gemmd_value **reply);

/* Set *LEASE to that of CLIENT's present connection. It ends with the connection. Through a
 * nanomsg device it is 0, which ties a name to nothing. */
GEMMD_API int gemmd_lease(struct gemmd *client, int64_t *lease);

/* Drop the resident tensor NAME. */
GEMMD_API int gemmd_free(struct gemmd *client, const char *name);

/* Return once the tenant's resident tensors, but for leased ones, are durable. A daemon without
 * --state-dir answers GEMMD_EUNSUPPORTED. */
GEMMD_API int gemmd_save(struct gemmd *client);

/* Send any request of the protocol: the BYTES at REQUEST are one MessagePack map, which goes as it
 * is and which only the daemon checks. Results stay in the reply, which may be up to 256 MiB. A
 * refusal is a failure like any other. */
GEMMD_API int gemmd_request(struct gemmd *client, const void *request, size_t bytes,
                            struct gemmd_value **reply);

/* ---- Pipelining ----
 *
 * A submit returns once its request is sent, so ordinary inputs can be reused at once. While it
 * waits for room it takes in replies, so any number of calls can be in flight. The daemon acts as
 * if it ran a client's requests in order, blocking ones included.
 *
 * On success *CALL is for gemmd_wait, and until that returns any function of CLIENT may write the
 * output's elements. On failure *CALL is NULL.
 *
 * Nothing is read between functions, and the daemon closes a connection whose replies stall, by
 * default for 30 seconds. Wait for large outputs before turning to other long work. */

GEMMD_API int gemmd_submit_gemm(struct gemmd *client, const struct gemmd_tensor *a,
                                const struct gemmd_tensor *b, const struct gemmd_output *d,
                                const struct gemmd_gemm_options *options, struct gemmd_call **call);
GEMMD_API int gemmd_submit_conv2d(struct gemmd *client, const struct gemmd_tensor *x,
                                  const struct gemmd_tensor *w, const struct gemmd_window *window,
                                  const struct gemmd_output *d,
                                  const struct gemmd_gemm_options *options,
                                  struct gemmd_call **call);
GEMMD_API int gemmd_submit_batch(struct gemmd *client, const struct gemmd_step *steps, size_t count,
                                 const struct gemmd_batch_options *options,
                                 struct gemmd_call **call);
/* These two never split: data larger than a message is GEMMD_ETOO_LARGE. */
GEMMD_API int gemmd_submit_put(struct gemmd *client, const char *name,
                               const struct gemmd_tensor *tensor, struct gemmd_call **call);
GEMMD_API int gemmd_submit_append(struct gemmd *client, const char *name,
                                  const struct gemmd_tensor *tensor, struct gemmd_call **call);
GEMMD_API int gemmd_submit_get(struct gemmd *client, const struct gemmd_tensor *tensor,
                               const struct gemmd_output *output, struct gemmd_call **call);
GEMMD_API int gemmd_submit_free(struct gemmd *client, const char *name, struct gemmd_call **call);

/* Wait for CALL, in any order among the others, and free it whatever the outcome. Its output is
 * never written afterwards, not even after a timeout, unless it is in a shared buffer. */
GEMMD_API int gemmd_wait(struct gemmd *client, struct gemmd_call *call, struct gemmd_value **reply);

/* Ask the daemon to stop CALL, whether it waits or runs. Success says only that it has been asked,
 * or that CALL was over. CALL is still for gemmd_wait, which gives GEMMD_ECANCELLED, or its usual
 * outcome if it was too late. Later calls go on, so cancel a chain from its end. */
GEMMD_API int gemmd_cancel(struct gemmd *client, struct gemmd_call *call);

/* ---- Shared buffers ----
 *
 * Memory that a daemon on ipc:// reads and writes where it lies. Use a pointer anywhere into a
 * buffer as the DATA of any tensor or output of the same client. Where the memory cannot be shared,
 * as over TCP, its bytes travel like any others, with the same results. Two rules differ from
 * ordinary memory:
 *
 * - Leave an input unchanged, and an output unread, until the call's gemmd_wait returns.
 * - A call that fails with a code above GEMMD_ECONNECT may not have stopped, and may yet write
 *   its output. Free that buffer: the library never hands out its memory again.
 *
 * Buffers outlive a lost connection. After a fork, parent and child see the same bytes in those
 * that existed, and new ones are each process's own. */

/* Set *DATA to BYTES of unspecified content, aligned to 256, or to NULL on failure. Needs no
 * daemon. The buffer lasts until it is freed or CLIENT is closed. */
GEMMD_API int gemmd_buffer_alloc(struct gemmd *client, size_t bytes, void **data);

/* DATA is NULL or from CLIENT's gemmd_buffer_alloc, and no call in flight uses it. */
GEMMD_API int gemmd_buffer_free(struct gemmd *client, void *data);

/* Share the buffer that DATA points into now, and not at its first use. A failure says why its
 * bytes would travel in messages. */
GEMMD_API int gemmd_buffer_share(struct gemmd *client, const void *data);

/* ---- Replies ----
 *
 * A reply is a tree that is read by key, so that a newer daemon can say more. It does not depend
 * on its client. A PATH is keys and array indices joined by dots, as in "tensors.0.shape"; NULL is
 * VALUE itself. VALUE may be NULL, which holds nothing. Pointers last as long as the reply. */

enum gemmd_kind {
    GEMMD_KIND_NONE = 0, /* absent, nil, or a tensor's bytes */
    GEMMD_KIND_BOOL = 1,
    GEMMD_KIND_INT = 2,
    GEMMD_KIND_REAL = 3,
    GEMMD_KIND_TEXT = 4,
    GEMMD_KIND_ARRAY = 5,
    GEMMD_KIND_MAP = 6
};

/* An enum gemmd_kind. */
GEMMD_API uint32_t gemmd_value_kind(const struct gemmd_value *value, const char *path);

/* Each returns FALLBACK where PATH is absent or holds another kind. A bool reads as an integer,
 * and an integer as a real. Text is as the daemon sent it. */
GEMMD_API int64_t gemmd_value_int(const struct gemmd_value *value, const char *path,
                                  int64_t fallback);
GEMMD_API double gemmd_value_real(const struct gemmd_value *value, const char *path,
                                  double fallback);
GEMMD_API const char *gemmd_value_text(const struct gemmd_value *value, const char *path,
                                       const char *fallback);

/* The *BYTES of tensor data at PATH, with any alignment; NULL if there are none. Data that went to
 * an output is not in the reply. */
GEMMD_API const void *gemmd_value_bytes(const struct gemmd_value *value, const char *path,
                                        size_t *bytes);

/* The items of the array or map at PATH: how many, and one's value and key (NULL if none). */
GEMMD_API size_t gemmd_value_count(const struct gemmd_value *value, const char *path);
GEMMD_API const struct gemmd_value *gemmd_value_at(const struct gemmd_value *value,
                                                   const char *path, size_t index);
GEMMD_API const char *gemmd_value_key(const struct gemmd_value *value, const char *path,
                                      size_t index);

/* Free a whole reply, or nothing if it is NULL. */
GEMMD_API void gemmd_value_free(struct gemmd_value *reply);

/* ---- Layouts ----
 *
 * Arrays hold RANK numbers, and all numbers count elements. STRIDES, as an input, may be NULL for
 * packed row-major or NHWC. Negative sizes and strides, and offsets past 2^63, are errors. */

/* 0 if DTYPE is unknown, and for GEMMD_U4. */
GEMMD_API size_t gemmd_dtype_bytes(uint32_t dtype);

GEMMD_API int gemmd_packed_strides(uint32_t layout, uint32_t rank, const int64_t *shape,
                                   int64_t *strides);

/* The elements that a buffer must hold: the highest offset plus one. -1 on error. */
GEMMD_API int64_t gemmd_capacity(uint32_t rank, const int64_t *shape, const int64_t *strides);

/* The offset of COORDINATE; -1 on error, or if it lies outside SHAPE. */
GEMMD_API int64_t gemmd_offset(uint32_t rank, const int64_t *shape, const int64_t *strides,
                               const int64_t *coordinate);

/* The inverse, for strides that a gemmd_output may have. GEMMD_ENOT_FOUND if no element lies at
 * OFFSET. */
GEMMD_API int gemmd_coordinate(uint32_t rank, const int64_t *shape, const int64_t *strides,
                               int64_t offset, int64_t *coordinate);

#ifdef __cplusplus
}
#endif

#endif

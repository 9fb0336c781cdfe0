#include "client/blas/offload/policy.h"

#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/arith.h"
#include "engine/base/thread_pool.h"

/* ---- The defaults ----
 *
 * A product is sent if it has MIN_FLOPS, and FLOPS_PER_ELEMENT for each element that is moved. A
 * cube of side n has 2n/3 for each. An f32 element takes half as long to move as an f64 one, and
 * its flops half as long to do, so the same numbers serve both. A complex element counts as two. */
struct thresholds {
    int64_t min_flops;
    int64_t flops_per_element;
};

static const struct thresholds ipc = {.min_flops = 6000000000, .flops_per_element = 900};
static const struct thresholds tcp = {.min_flops = 100000000000, .flops_per_element = 2500};
/* Encrypted bytes take three or four times as long. */
static const struct thresholds tls = {.min_flops = 400000000000, .flops_per_element = 10000};

/* Twice the local flops that take as long as touching and pinning one element of shared memory. */
#define SETUP_FLOPS_PER_ELEMENT 4000

/* Without a BLAS, local means plain loops, which any daemon soon beats. */
#define MIN_FLOPS_WITHOUT_BLAS 1000000

/* A processor, which is often half a core, does about one vector of multiply-adds at 2.5 GHz. */
#define HOST_FLOPS_PER_LANE INT64_C(5000000000)
/* A GPU's peak must be this many times the host's rate: it sustains less, and data must move. */
#define GPU_MARGIN 2
/* With a shorter side, an f64 product gets only the f64 units. */
#define LEAST_FAST_F64_SIDE 512

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int64_t min_flops;
static const struct thresholds *in_messages;
static bool manual;

static void read_min_flops(const char *text)
{
    char *end;
    const double flops = strtod(text, &end);
    manual = *end == '\0' && flops >= 0;
    if (manual)
        min_flops = flops < 0x1p63 ? (int64_t)flops : INT64_MAX;
    else
        (void)fputs("gemmd-blas: GEMMD_BLAS_MIN_FLOPS is not a number such as 0 or 2e9; "
                    "using the default\n",
                    stderr);
}

static void read_environment(void)
{
    const int saved_errno = errno;
    fenv_t environment;
    (void)feholdexcept(&environment);
    const char *url = secure_getenv("GEMMD_URL");
    const bool is_tls = url && strncasecmp(url, "tls+tcp:", strlen("tls+tcp:")) == 0;
    const bool is_tcp = url && strncasecmp(url, "tcp:", strlen("tcp:")) == 0;
    in_messages = is_tls ? &tls : &tcp;
    min_flops = is_tls || is_tcp ? in_messages->min_flops : ipc.min_flops;
    const char *text = secure_getenv("GEMMD_BLAS_MIN_FLOPS");
    if (text && *text)
        read_min_flops(text);
    (void)fesetenv(&environment);
    errno = saved_errno;
}

bool policy_is_manual(void)
{
    pthread_once(&once, read_environment);
    return manual;
}

int64_t policy_min_flops(bool has_blas)
{
    return policy_is_manual() || has_blas ? min_flops : MIN_FLOPS_WITHOUT_BLAS;
}

bool policy_repays(const struct blas_product *product, int64_t elements, bool staged)
{
    pthread_once(&once, read_environment);
    const struct thresholds *least = staged ? &ipc : in_messages;
    const int64_t flops = product_flops(product);
    return flops >= least->min_flops &&
           flops / (least->flops_per_element << product->is_complex) >= elements;
}

static int f64_lanes(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return 8;
    return __builtin_cpu_supports("fma") ? 4 : 2;
#else
    return 4; /* such as two pipes of 128 bits */
#endif
}

int64_t policy_host_rate(void)
{
    return HOST_FLOPS_PER_LANE * f64_lanes() * usable_processors();
}

bool policy_gpu_is_faster(const struct gpu_rates *gpu, int64_t host_rate,
                          const struct blas_product *product, int64_t side)
{
    side = min_i64(min_i64(product->m, product->n), min_i64(product->k, side));
    const bool is_f32 = part_bytes(product) == sizeof(float);
    const int64_t f64_rate = side < LEAST_FAST_F64_SIDE ? gpu->f64_ieee : gpu->f64;
    const int64_t rate = is_f32 ? gpu->f32 : f64_rate;
    return rate == 0 || rate >= GPU_MARGIN * host_rate * (is_f32 ? 2 : 1);
}

int64_t policy_patience_ns(const struct blas_product *product)
{
    const int64_t f64_flops_per_ns = policy_host_rate() / 1000000000;
    return product_flops(product) / f64_flops_per_ns /
           (part_bytes(product) == sizeof(float) ? 2 : 1) / 4;
}

int64_t policy_setup_bytes(const struct blas_product *product)
{
    return product_flops(product) / SETUP_FLOPS_PER_ELEMENT * part_bytes(product);
}

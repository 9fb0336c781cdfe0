/* The CPU back end against OpenBLAS, on the same threads and the same random operands. */
#include <float.h>
#include <getopt.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/openblas.h"
#include "bench/report.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"
#include "engine/cpu/philox.h"
#include "engine/cpu/processor.h"
#include "engine/engine.h"
#include "engine/model/gemm.h"

#define SAMPLES 9
#define SAMPLE_NS 20000000 /* a sample repeats a short product for about this long */
#define MAX_REPEATS 256

static const struct cpu_case {
    const char *group;
    int batch, m, n, k;
    bool transpose_a, transpose_b;
} shapes[] = {
    {"square", 1, 256, 256, 256, false, false},
    {"square", 1, 512, 512, 512, false, false},
    {"square", 1, 1024, 1024, 1024, false, false},
    {"square", 1, 2048, 2048, 2048, false, false},
    {"transposed", 1, 1536, 1536, 1536, false, true},
    {"transposed", 1, 1536, 1536, 1536, true, false},
    {"ragged", 1, 1001, 999, 1003, false, false},
    {"ragged", 1, 3000, 3000, 64, false, false},
    {"ragged", 1, 128, 128, 16384, false, false},
    {"few-rows", 1, 1, 4096, 4096, false, false},
    {"few-rows", 1, 1, 4096, 4096, false, true},
    {"few-rows", 1, 4, 4096, 4096, false, false},
    {"few-rows", 1, 4, 4096, 4096, false, true},
    {"few-rows", 1, 16, 4096, 4096, false, false},
    {"few-rows", 1, 16, 4096, 4096, false, true},
    {"batched", 8192, 8, 8, 8, false, false},
    {"batched", 1024, 32, 32, 32, false, false},
    {"batched", 64, 128, 128, 64, false, true},
};

struct bench {
    struct engine *engine;
    struct openblas blas;
    struct report *report;
};

/* One case. Our repeats are the steps of one task, as the peer's are the turns of one loop. */
struct contest {
    struct task task; /* first, so that its callback finds the rest */
    sem_t done;
    const struct bench *bench;
    struct blas_product product;
    int batch, repeats;
    struct tensor a, b, ours, theirs;
    struct step steps[MAX_REPEATS];
};

static _Noreturn void die(const char *why)
{
    fprintf(stderr, "bench-cpu: %s\n", why);
    exit(EXIT_FAILURE);
}

/* A tensor full of NaN. */
static struct tensor new_tensor(const struct contest *contest, int rows, int cols, bool transposed)
{
    struct tensor tensor = {.source = SOURCE_BUFFER};
    tensor.view = (struct view){contest->product.dtype, 3, {contest->batch, rows, cols}, {0}};
    view_pack(&tensor.view, transposed ? LAYOUT_COL : LAYOUT_ROW);
    tensor.buffer = buffer_new_host(contest->bench->engine, view_span_bytes(&tensor.view));
    if (!tensor.buffer)
        die("out of memory");
    memset(buffer_data(tensor.buffer), 0xff, (size_t)view_span_bytes(&tensor.view));
    return tensor;
}

static void randomise(const struct tensor *tensor, uint64_t seed)
{
    const struct random_spec spec = {.seed = seed, .min = -1, .max = 1, .int_scale = -1};
    philox_fill(&spec, tensor->view.dtype, 0, view_span(&tensor->view),
                buffer_data(tensor->buffer));
}

static char *matrix_at(const struct tensor *tensor, int index)
{
    const struct view *view = &tensor->view;
    return buffer_data(tensor->buffer) + index * view->strides[0] * dtype_bytes(view->dtype);
}

static void wake(struct task *task)
{
    sem_post(&((struct contest *)task)->done);
}

static void run_ours(struct contest *contest)
{
    contest->task =
        (struct task){.steps = contest->steps, .step_count = contest->repeats, .done = wake};
    engine_submit(contest->bench->engine, &contest->task);
    while (sem_wait(&contest->done) != 0)
        continue;
    if (contest->task.error.status != STATUS_OK)
        die(contest->task.error.message);
}

static void run_theirs(struct contest *contest)
{
    for (int repeat = 0; repeat < contest->repeats; repeat++) {
        for (int i = 0; i < contest->batch; i++)
            openblas_gemm(&contest->bench->blas, &contest->product, matrix_at(&contest->a, i),
                          matrix_at(&contest->b, i), matrix_at(&contest->theirs, i));
    }
}

/* OpenBLAS's threads spin for a while after a call, and would take processors from the next run. */
static void await_idle_threads(void)
{
    const struct timespec pause = {.tv_nsec = 10000000};
    for (int tries = 0; tries < 50; tries++) {
        const clock_t before = clock();
        nanosleep(&pause, NULL);
        if (clock() - before < CLOCKS_PER_SEC / 2000)
            return;
    }
}

/* Microseconds for one product, timed straight after a run that wakes threads and warms caches. */
static double sample(struct contest *contest, void (*run)(struct contest *))
{
    const int repeats = contest->repeats;
    await_idle_threads();
    contest->repeats = 1;
    run(contest);
    contest->repeats = repeats;
    const int64_t start = clock_ns();
    run(contest);
    return (double)(clock_ns() - start) / 1e3 / repeats;
}

/* Rounding errors in a sum of k products of size up to 1 walk at random, to well under k ulps. */
static bool results_agree(const struct contest *contest)
{
    const enum dtype dtype = contest->product.dtype;
    const double tolerance =
        2.0 * contest->product.k * (dtype == DTYPE_F32 ? FLT_EPSILON : DBL_EPSILON);
    const char *ours = matrix_at(&contest->ours, 0);
    const char *theirs = matrix_at(&contest->theirs, 0);
    const int64_t bytes = view_span_bytes(&contest->ours.view);
    for (int64_t at = 0; at < bytes; at += dtype_bytes(dtype)) {
        const double difference =
            element_get(dtype, ours + at, 0).re - element_get(dtype, theirs + at, 0).re;
        if (!(fabs(difference) <= tolerance))
            return false;
    }
    return true;
}

static void prepare(struct contest *contest)
{
    const struct blas_product *product = &contest->product;
    contest->a = new_tensor(contest, product->m, product->k, product->transpose_a);
    contest->b = new_tensor(contest, product->k, product->n, product->transpose_b);
    contest->ours = new_tensor(contest, product->m, product->n, false);
    contest->theirs = new_tensor(contest, product->m, product->n, false);
    randomise(&contest->a, 1);
    randomise(&contest->b, 2);

    struct step step = {.operation.parameters.gemm.alpha.re = 1};
    step.operation.tensors[ROLE_A] = contest->a;
    step.operation.tensors[ROLE_B] = contest->b;
    step.operation.tensors[ROLE_D] = contest->ours;
    struct error error;
    if (gemm_infer(&step.operation, &step.shape, &error) != STATUS_OK)
        die(error.message);
    for (int i = 0; i < MAX_REPEATS; i++)
        contest->steps[i] = step;
}

static void measure(const struct bench *bench, const struct cpu_case *shape, enum dtype dtype,
                    const char *name)
{
    struct contest *contest = calloc(1, sizeof *contest);
    if (!contest)
        die("out of memory");
    contest->bench = bench;
    contest->product = (struct blas_product){dtype,    shape->m,           shape->n,
                                             shape->k, shape->transpose_a, shape->transpose_b};
    contest->batch = shape->batch;
    contest->repeats = 1;
    sem_init(&contest->done, 0, 0);
    prepare(contest);
    contest->repeats = (int)fmin(MAX_REPEATS, ceil(SAMPLE_NS / 1e3 / sample(contest, run_ours)));

    double ours[SAMPLES];
    double theirs[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        ours[i] = sample(contest, run_ours);
        theirs[i] = sample(contest, run_theirs);
    }
    const struct step *step = &contest->steps[0];
    report_row(bench->report, shape->group, name, step->kernel, (double)gemm_flops(&step->shape),
               median(ours, SAMPLES), median(theirs, SAMPLES), results_agree(contest));

    buffer_unref(contest->a.buffer);
    buffer_unref(contest->b.buffer);
    buffer_unref(contest->ours.buffer);
    buffer_unref(contest->theirs.buffer);
    sem_destroy(&contest->done);
    free(contest);
}

static void measure_matching(const struct bench *bench, enum dtype dtype, const char *filter)
{
    for (const struct cpu_case *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        char batch[16] = "";
        char name[64];
        if (shape->batch > 1)
            snprintf(batch, sizeof batch, "%d of ", shape->batch);
        snprintf(name, sizeof name, "%s %s%dx%dx%d %c%c", dtype_name(dtype), batch, shape->m,
                 shape->n, shape->k, shape->transpose_a ? 't' : 'n',
                 shape->transpose_b ? 't' : 'n');
        if (strstr(name, filter) || strstr(shape->group, filter))
            measure(bench, shape, dtype, name);
    }
}

struct arguments {
    const char *json_path, *peer, *filter;
    int threads;
};

static _Noreturn void usage(int status)
{
    fputs("usage: bench-cpu [--json FILE] [--peer LIBRARY] [--threads N] [FILTER]\n"
          "Times the cases whose group or name holds FILTER, against OpenBLAS.\n",
          status == EXIT_SUCCESS ? stdout : stderr);
    exit(status);
}

static int parse_threads(const char *text)
{
    char *end;
    const long threads = strtol(text, &end, 10);
    if (*end || threads < 1 || threads > INT16_MAX)
        die("--threads takes a whole number from 1");
    return (int)threads;
}

static struct arguments parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {{"json", required_argument, NULL, 'j'},
                                            {"peer", required_argument, NULL, 'p'},
                                            {"threads", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct processor processor;
    processor_detect(&processor);
    struct arguments arguments = {.peer = "libopenblas.so.0", .threads = processor.count};
    int option;
    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
        if (option == 'j')
            arguments.json_path = optarg;
        else if (option == 'p')
            arguments.peer = optarg;
        else if (option == 't')
            arguments.threads = parse_threads(optarg);
        else
            usage(option == 'h' ? EXIT_SUCCESS : 2);
    }
    if (argc - optind > 1)
        usage(2);
    arguments.filter = optind < argc ? argv[optind] : "";
    return arguments;
}

int main(int argc, char **argv)
{
    const struct arguments arguments = parse_arguments(argc, argv);
    const struct engine_options options = {.backend = BACKEND_CPU, .threads = arguments.threads};
    struct bench bench;
    struct error error;
    if (!openblas_load(&bench.blas, arguments.peer, arguments.threads))
        return EXIT_FAILURE;
    if (engine_open(&options, &bench.engine, &error) != STATUS_OK)
        die(error.message);
    bench.report = report_open(engine_info(bench.engine)->device_name, bench.blas.description,
                               arguments.json_path);
    if (bench.report) {
        measure_matching(&bench, DTYPE_F32, arguments.filter);
        measure_matching(&bench, DTYPE_F64, arguments.filter);
    }
    engine_close(bench.engine);
    return bench.report ? report_close(bench.report) : EXIT_FAILURE;
}

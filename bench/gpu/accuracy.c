/* bench-accuracy: the error of our f32 `full` and of cuBLASLt's first choice of SGEMM, against
 * cuBLASLt's f64 product of the same inputs. Each element's error is taken relative to its own sum
 * of |a*b|, so that a small row counts as much as a large one. */
#include <stdio.h>
#include <stdlib.h>

#include "bench/gpu/peer.h"
#include "engine/base/arith.h"

static const char usage[] =
    "Usage: bench-accuracy\n"
    "Compares the error of f32 `full` with SGEMM's, and fails if our RMS error is ever larger.\n";

enum spread {
    SPREAD_NONE,
    SPREAD_POSITIVE,
    SPREAD_LINES,   /* a scale for each row of A and each column of B */
    SPREAD_ELEMENTS /* a magnitude for each element */
};

static const struct input {
    const char *name;
    enum spread spread;
    double reach; /* scales lie between 2^-reach and 2^reach */
} inputs[] = {
    {"normal", SPREAD_NONE, 0},
    {"positive", SPREAD_POSITIVE, 0},
    {"lines 2^20", SPREAD_LINES, 20},
    {"elements 2^20", SPREAD_ELEMENTS, 20},
    {"elements 2^60", SPREAD_ELEMENTS, 60},
};

static const int64_t shapes[][3] = {
    {1024, 1024, 16}, {1024, 1024, 64}, {2048, 2048, 256}, {4096, 4096, 4096}, {1024, 1024, 16384}};

/* One shape in f32 and in f64. Only each problem's first set is used. */
struct study {
    struct problem narrow, wide;
    float *normals[ROLE_B + 1]; /* A and B as first drawn; in both, lines run along K */
};

static int64_t elements(const struct problem *problem, enum role role)
{
    return view_elements(&problem->step.operation.tensors[role].view);
}

static void *new_array(const struct problem *problem, enum role role)
{
    void *array = calloc((size_t)elements(problem, role), dtype_bytes(problem->bench->dtype));
    MUST(!array);
    return array;
}

static void copy_array(const struct problem *problem, enum role role, void *to, const void *from)
{
    cudaStream_t stream = problem->lane->target.stream;
    const size_t bytes = (size_t)view_span_bytes(&problem->step.operation.tensors[role].view);
    MUST(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    MUST(cudaStreamSynchronize(stream));
}

/* The caller frees the array. */
static void *download(const struct problem *problem, enum role role)
{
    void *array = new_array(problem, role);
    copy_array(problem, role, array, problem->arrays[role]);
    return array;
}

static float draw_scale(const struct input *input, unsigned short seed[3])
{
    return (float)exp2(input->reach * (2 * erand48(seed) - 1));
}

static void draw_operand(const struct study *study, enum role role, const struct input *input)
{
    const struct problem *problem = &study->narrow;
    const int64_t count = elements(problem, role);
    const int64_t k = problem->bench->k;
    unsigned short seed[3] = {1, 2, (unsigned short)role};
    float *values = new_array(problem, role);
    for (int64_t line = 0; line < count; line += k) {
        const float scale = input->spread == SPREAD_LINES ? draw_scale(input, seed) : 1;
        for (int64_t i = line; i < line + k; i++) {
            const float x = scale * study->normals[role][i];
            if (input->spread == SPREAD_ELEMENTS)
                values[i] = copysignf(draw_scale(input, seed), x);
            else
                values[i] = input->spread == SPREAD_POSITIVE ? fabsf(x) : x;
        }
    }
    copy_array(problem, role, problem->arrays[role], values);
    free(values);
}

static void *peer_result(const struct problem *problem)
{
    struct peer peer;
    peer_init(&peer, problem, PREPARE_NOTHING);
    problem_poison(problem);
    peer_queue(&peer, 0);
    void *result = download(problem, ROLE_D);
    peer_fini(&peer);
    return result;
}

/* The f64 product of the f32 operands, or of their MAGNITUDES. */
static double *wide_result(const struct study *study, bool magnitudes)
{
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        const int64_t count = elements(&study->wide, role);
        float *narrow = download(&study->narrow, role);
        double *wide = new_array(&study->wide, role);
        for (int64_t i = 0; i < count; i++)
            wide[i] = magnitudes ? fabsf(narrow[i]) : narrow[i];
        copy_array(&study->wide, role, study->wide.arrays[role], wide);
        free(wide);
        free(narrow);
    }
    return peer_result(&study->wide);
}

static float *our_result(struct problem *problem)
{
    problem_poison(problem);
    problem_queue(problem, 0);
    return download(problem, ROLE_D);
}

struct errors {
    double rms, largest;
};

static struct errors errors_of(const float *result, const double *exact, const double *magnitudes,
                               int64_t count)
{
    double squares = 0;
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const double error = fabs(result[i] - exact[i]) / magnitudes[i];
        squares += error * error;
        largest = fmax(largest, error);
    }
    return (struct errors){sqrt(squares / (double)count), largest};
}

/* Print one row, and say whether our RMS error is no larger than the peer's. */
static bool compare(struct study *study, const struct input *input)
{
    struct problem *problem = &study->narrow;
    draw_operand(study, ROLE_A, input);
    draw_operand(study, ROLE_B, input);
    double *exact = wide_result(study, false);
    double *magnitudes = wide_result(study, true);
    float *our_d = our_result(problem);
    float *peer_d = peer_result(problem);
    const struct errors ours = errors_of(our_d, exact, magnitudes, elements(problem, ROLE_D));
    const struct errors peer = errors_of(peer_d, exact, magnitudes, elements(problem, ROLE_D));

    /* No f32 sum strays this far, so a peer beyond it means that the comparison is broken. */
    MUST(!(peer.rms < (double)problem->bench->k * 0x1p-24));
    const bool good = ours.rms <= peer.rms;
    char name[128];
    bench_name(problem->bench, name, sizeof name);
    printf("%-23s %-14s %9.3e %9.3e %6.3f %9.3e %9.3e %6.3f  %s%s\n", name, input->name, ours.rms,
           peer.rms, ours.rms / peer.rms, ours.largest, peer.largest, ours.largest / peer.largest,
           problem->step.kernel, good ? "" : "  WORSE");
    fflush(stdout);
    free(peer_d);
    free(our_d);
    free(magnitudes);
    free(exact);
    return good;
}

static bool study_shape(struct card *card, const int64_t shape[3])
{
    const struct bench_case narrow = {.dtype = DTYPE_F32,
                                      .m = shape[0],
                                      .n = shape[1],
                                      .k = shape[2],
                                      .orders = "rc",
                                      .batch = 1};
    struct bench_case wide = narrow;
    wide.dtype = DTYPE_F64;
    struct study study;
    problem_init(&study.narrow, &narrow, card);
    problem_init(&study.wide, &wide, card);
    study.normals[ROLE_A] = download(&study.narrow, ROLE_A);
    study.normals[ROLE_B] = download(&study.narrow, ROLE_B);

    bool good = true;
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        good &= compare(&study, &inputs[i]);
    free(study.normals[ROLE_B]);
    free(study.normals[ROLE_A]);
    problem_fini(&study.wide);
    problem_fini(&study.narrow);
    return good;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        const bool asked = strcmp(argv[1], "--help") == 0;
        fputs(usage, asked ? stdout : stderr);
        return asked ? EXIT_SUCCESS : 2;
    }
    struct card *card = card_open();
    printf("device: %s\npeer:   cuBLASLt %zu\n", card->properties.name, cublasLtGetVersion());
    puts("Errors are relative to each element's sum of |a*b|. Ratios are ours over the peer's.\n");
    printf("%-23s %-14s %9s %9s %6s %9s %9s %6s  %s\n", "case", "inputs", "ours rms", "peer rms",
           "ratio", "ours max", "peer max", "ratio", "kernel");

    bool good = true;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        good &= study_shape(card, shapes[i]);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

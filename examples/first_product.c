/* Multiply two matrices through libgemmd, check the result and print the rate.
 *
 *     cc first_product.c $(pkg-config --cflags --libs gemmd) -o first_product
 *     ./first_product [URL]
 */
#include <gemmd.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    M = 1024,
    N = 1024,
    K = 1024
};

static float a[M][K], b[K][N], bias[N], d[M][N];

/* Small whole numbers keep every sum exact, so the result can be compared with ==. */
static void fill(float *values, size_t count, unsigned seed)
{
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = (float)(seed >> 29) - 3.0F;
    }
}

/* D = A*B + bias */
static int multiply(struct gemmd *client, struct gemmd_value **reply)
{
    const struct gemmd_tensor ta = gemmd_matrix(GEMMD_F32, M, K, a);
    const struct gemmd_tensor tb = gemmd_matrix(GEMMD_F32, K, N, b);
    const struct gemmd_tensor tbias = gemmd_matrix(GEMMD_F32, 1, N, bias);
    const struct gemmd_output td = gemmd_output_matrix(GEMMD_F32, M, N, d);
    struct gemmd_gemm_options options = GEMMD_INIT(gemmd_gemm_options);
    options.bias = &tbias;
    return gemmd_gemm(client, &ta, &tb, &td, &options, reply);
}

static double dot(const float *row, const double *x, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += row[i] * x[i];
    return sum;
}

/* Freivalds' check: D*x must be A*(B*x) + bias*x, which takes far less work than the product. */
static int count_wrong_rows(void)
{
    double x[N];
    double bx[K];
    for (int j = 0; j < N; j++)
        x[j] = j + 1;
    for (int k = 0; k < K; k++)
        bx[k] = dot(b[k], x, N);
    int wrong = 0;
    for (int i = 0; i < M; i++)
        wrong += dot(d[i], x, N) != dot(a[i], bx, K) + dot(bias, x, N);
    return wrong;
}

static int report(const struct gemmd_value *hello, const struct gemmd_value *reply)
{
    const int wrong = count_wrong_rows();
    if (wrong > 0) {
        (void)fprintf(stderr, "%d rows of the product are wrong\n", wrong);
        return EXIT_FAILURE;
    }
    const double compute_us = gemmd_value_real(reply, "time_us.compute", 0);
    printf("back end: %s (%s)\n", gemmd_value_text(hello, "backend", "?"),
           gemmd_value_text(hello, "devices.0.name", "?"));
    printf("product:  %dx%dx%d f32, verified\n", M, N, K);
    printf("rate:     %.1f GFLOP/s (%.0f us in %s)\n", 2e-3 * M * N * K / compute_us, compute_us,
           gemmd_value_text(reply, "kernel", "?"));
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    fill(&a[0][0], (size_t)M * K, 1);
    fill(&b[0][0], (size_t)K * N, 2);
    fill(bias, N, 3);

    struct gemmd *client = NULL;
    struct gemmd_value *hello = NULL;
    struct gemmd_value *reply = NULL;
    int status = EXIT_FAILURE;
    /* The first product warms the daemon up, and the second is the one reported. */
    if (gemmd_connect(argc > 1 ? argv[1] : NULL, NULL, &client) || gemmd_hello(client, &hello) ||
        multiply(client, NULL) || multiply(client, &reply))
        (void)fprintf(stderr, "%s\n", gemmd_error_message(client));
    else
        status = report(hello, reply);
    gemmd_value_free(reply);
    gemmd_value_free(hello);
    gemmd_close(client);
    return status;
}

/* Load a small MLP into the daemon once, and then run both of its layers in one round trip.
 *
 *     cc mlp_batch.c $(pkg-config --cflags --libs gemmd) -o mlp_batch
 *     ./mlp_batch [URL]
 */
#include <gemmd.h>
#include <stdio.h>
#include <stdlib.h>

/* These weights compute exclusive or. */
static int load(struct gemmd *client)
{
    static const float w1[2][2] = {{1, 1}, {1, 1}};
    static const float bias[2] = {0, -1};
    static const float w2[2] = {1, -2};
    const struct gemmd_tensor tensors[] = {gemmd_matrix(GEMMD_F32, 2, 2, w1),
                                           gemmd_matrix(GEMMD_F32, 1, 2, bias),
                                           gemmd_matrix(GEMMD_F32, 2, 1, w2)};
    const struct gemmd_step steps[] = {gemmd_step_put("xor.w1", &tensors[0]),
                                       gemmd_step_put("xor.bias", &tensors[1]),
                                       gemmd_step_put("xor.w2", &tensors[2])};
    return gemmd_batch(client, steps, 3, NULL, NULL);
}

/* y = relu(x * w1 + bias) * w2. The hidden layer never leaves the daemon. */
static int infer(struct gemmd *client, int rows, const float x[][2], float y[])
{
    const struct gemmd_tensor input = gemmd_matrix(GEMMD_F32, rows, 2, x);
    const struct gemmd_tensor w1 = gemmd_resident("xor.w1");
    const struct gemmd_tensor bias = gemmd_resident("xor.bias");
    const struct gemmd_output to_hidden = gemmd_output_resident("$hidden");
    struct gemmd_gemm_options options = GEMMD_INIT(gemmd_gemm_options);
    options.bias = &bias;
    options.activation = GEMMD_ACTIVATION_RELU;

    const struct gemmd_tensor hidden = gemmd_resident("$hidden");
    const struct gemmd_tensor w2 = gemmd_resident("xor.w2");
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, rows, 1, y);

    const struct gemmd_step steps[] = {gemmd_step_gemm(&input, &w1, &to_hidden, &options),
                                       gemmd_step_gemm(&hidden, &w2, &output, NULL)};
    return gemmd_batch(client, steps, 2, NULL, NULL);
}

static int unload(struct gemmd *client)
{
    const struct gemmd_step steps[] = {gemmd_step_free("xor.w1"), gemmd_step_free("xor.bias"),
                                       gemmd_step_free("xor.w2")};
    return gemmd_batch(client, steps, 3, NULL, NULL);
}

int main(int argc, char **argv)
{
    static const float x[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};
    float y[4] = {0};
    struct gemmd *client = NULL;
    const int failed = gemmd_connect(argc > 1 ? argv[1] : NULL, NULL, &client) || load(client) ||
                       infer(client, 4, x, y) || unload(client);
    if (failed)
        (void)fprintf(stderr, "%s\n", gemmd_error_message(client));
    for (int i = 0; i < 4 && !failed; i++)
        printf("%g xor %g = %g\n", x[i][0], x[i][1], y[i]);
    gemmd_close(client);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* What must hold of every plan, on cards that need not be present. No test pins a tile, so the cost
 * model is free to change. */
#include <inttypes.h>
#include <stdio.h>

#include "engine/cuda/kernels/residues/residues.h"
#include "engine/cuda/plan/cost.h"
#include "engine/cuda/plan/plan.h"
#include "engine/runtime/task.h"
#include "tests/lib/cards.h"
#include "tests/lib/describe.h"

#define DRAWS 40 /* for each card and pair of types */

struct query {
    const struct device *device;
    enum dtype a, b;
    int64_t batch, m, n, k;
    enum layout result_layout;
    enum precision precision;
    int64_t split_k;
    const char *force;
    int64_t blocks[2][2]; /* of A and B, where they have scales */
};

#define EXPECT(query, condition) expect(query, condition, #condition)

static void expect(const struct query *query, bool holds, const char *condition)
{
    if (!holds)
        fail_msg("%s is false for capability %d, %s by %s, batch=%" PRId64 " m=%" PRId64
                 " n=%" PRId64 " k=%" PRId64 " layout=%d precision=%d split_k=%" PRId64 " force=%s",
                 condition, query->device->capability, dtype_name(query->a), dtype_name(query->b),
                 query->batch, query->m, query->n, query->k, query->result_layout, query->precision,
                 query->split_k, query->force ? query->force : "none");
}

/* B has a batch axis too, so the batch never becomes more rows. */
static struct plan plan_of(const struct query *query)
{
    struct operation gemm = gemm_of(VIEW(query->a, query->batch, query->m, query->k),
                                    VIEW(query->b, query->batch, query->k, query->n));
    gemm.parameters.gemm.precision = query->precision;
    gemm.parameters.gemm.split_k = query->split_k;
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        struct tensor *tensor = &gemm.tensors[role];
        memcpy(tensor->block, query->blocks[role], sizeof tensor->block);
        if (tensor_is_scaled(tensor))
            give(&gemm, role_scales(role),
                 scaling_part_view(&tensor->view, tensor->block, DTYPE_F32));
    }
    const struct shape shape = shape_of(gemm);
    give(&gemm, ROLE_D, shape.result);
    view_pack(&gemm.tensors[ROLE_D].view, query->result_layout);

    static _Alignas(LINE_ALIGNMENT) char unread;
    char *const addresses[ROLE_COUNT] = {
        [ROLE_A] = &unread, [ROLE_B] = &unread, [ROLE_D] = &unread};
    struct product product;
    product_init(&product, &gemm, &shape, addresses);
    const struct plan plan = plan_product(query->device, &product, query->force);
    EXPECT(query, plan.kernel != NULL);
    return plan;
}

/* From 1 to 2^BITS, with small sizes as likely as large ones. */
static int64_t draw_size(uint64_t *seed, int bits)
{
    const uint64_t most = 2UL << next_random(seed) % bits;
    return 1 + (int64_t)(next_random(seed) % most);
}

static struct query draw_query(uint64_t *seed, const struct device *device, enum dtype a,
                               enum dtype b)
{
    struct query query = {.device = device, .a = a, .b = b};
    query.batch = next_random(seed) % 4 ? 1 : draw_size(seed, 9);
    query.m = draw_size(seed, 16);
    query.n = draw_size(seed, 16);
    /* Longer integer sums could overflow, and are refused. */
    query.k = draw_size(seed, dtype_is_integer(a) && dtype_is_integer(b) ? 15 : 20);
    query.result_layout = next_random(seed) % 2 ? LAYOUT_ROW : LAYOUT_COL;
    query.precision = (enum precision)(next_random(seed) % PRECISION_COUNT);
    query.split_k = next_random(seed) % 2 ? 0 : draw_size(seed, 8);
    if (dtype_bits(b) == 8 && next_random(seed) % 2) {
        query.blocks[ROLE_B][0] = 16L << next_random(seed) % 5;
        query.blocks[ROLE_B][1] = next_random(seed) % 2 ? 1 : 128;
    }
    return query;
}

static void each_query(void (*check)(struct query query))
{
    uint64_t seed = 1;
    for (enum card_model model = 0; model < CARD_COUNT; model++) {
        const struct device device = card_of(model);
        for (enum dtype a = DTYPE_F64; a <= DTYPE_U8; a++) {
            for (enum dtype b = DTYPE_F64; b <= DTYPE_U8; b++) {
                for (int draw = 0; draw < DRAWS; draw++)
                    check(draw_query(&seed, &device, a, b));
            }
        }
    }
}

/* Run CHECK on QUERY as it is, and with each kernel forced. */
static void each_force(struct query query, void (*check)(const struct query *, struct plan))
{
    check(&query, plan_of(&query));
    for (size_t i = 0; i < TILE_KERNEL_COUNT; i++) {
        query.force = tile_kernels[i].name;
        check(&query, plan_of(&query));
    }
}

static void check_kernel(const struct query *query, struct plan plan)
{
    const int capability = query->device->capability;
    EXPECT(query, kernel_runs_on(plan.kernel, query->device));
    EXPECT(query, plan.kernel->family != FAMILY_HOPPER || capability == 90);
    EXPECT(query, plan.kernel->family != FAMILY_MMA || capability >= 80);
    EXPECT(query, plan.kernel->arithmetics >> plan.arithmetic & 1);
}

static void kernel_runs_on_the_card(struct query query)
{
    each_force(query, check_kernel);
}

static void check_slices(const struct query *query, struct plan plan)
{
    const int64_t k = plan_launch_k(&plan, query->k);
    const int64_t deepest = plan.schedule.whole_tiles ? k : plan.schedule.slice_k;
    EXPECT(query, plan.schedule.slices >= 1);
    EXPECT(query, plan.schedule.slices * plan.schedule.slice_k >= k);
    EXPECT(query, (plan.schedule.slices - 1) * plan.schedule.slice_k < k);
    EXPECT(query, k <= query->k && plan.block_k % BLOCK_UNIT == 0);
    EXPECT(query, plan.by_residues || (dtype_is_integer(query->a) && dtype_is_integer(query->b)) ||
                      deepest <= (query->m > 32 && query->n > 32 ? 1 : 3) *
                                         most_tile_k(plan.arithmetic, query->device) +
                                     BLOCK_UNIT);
    EXPECT(query, query->split_k == 0 || plan.schedule.slices <= query->split_k);
}

static void slices_cover_k_within_split_k(struct query query)
{
    each_force(query, check_slices);
}

static void check_fma(const struct query *query, struct plan plan)
{
    EXPECT(query, plan.arithmetic == ARITHMETIC_F32);
    EXPECT(query, plan.kernel->family == FAMILY_SIMT);
}

/* Precision speaks only of products that have an f32 operand and sum in f32. */
static void ieee_f32_avoids_tensor_cores(struct query query)
{
    query.precision = PRECISION_IEEE;
    if (query.a != DTYPE_F64 && query.b != DTYPE_F64 &&
        (query.a == DTYPE_F32 || query.b == DTYPE_F32))
        each_force(query, check_fma);
}

static void skinny_sums_ignore_m(struct query query)
{
    query.batch = 1;
    const int64_t heights[] = {1, 16, 64, 65, SKINNY_ROWS, 1 + query.m % SKINNY_ROWS};
    struct query one_row = query;
    one_row.m = 1;
    const struct plan alone = plan_of(&one_row);
    for (size_t i = 0; i < COUNT_OF(heights); i++) {
        query.m = heights[i];
        const struct plan plan = plan_of(&query);
        EXPECT(&query, plan.arithmetic == alone.arithmetic);
        EXPECT(&query, plan.kernel->family == alone.kernel->family);
        EXPECT(&query, plan.schedule.whole_tiles == 0 && !plan_rounds_values(&plan));
        EXPECT(&query, plan.arithmetic != ARITHMETIC_PIECES || plan.transposed == alone.transposed);
        EXPECT(&query, plan.schedule.slices == alone.schedule.slices);
        EXPECT(&query,
               plan.schedule.slices == 1 || plan.schedule.slice_k == alone.schedule.slice_k);
        EXPECT(&query, plan.block_k == alone.block_k);
    }
}

static void halves_get_the_cards_tensor_cores(struct query query)
{
    const int capability = query.device->capability;
    if (query.a != query.b || dtype_bytes(query.a) != 2 || capability < 80)
        return;
    const struct plan plan = plan_of(&query);
    EXPECT(&query, plan.arithmetic == ARITHMETIC_HALF);
    EXPECT(&query, plan.kernel->family != FAMILY_SIMT);
}

static void hopper_widens_no_weights_in_memory(struct query query)
{
    const bool is_fp8 = query.a == DTYPE_E4M3 || query.a == DTYPE_E5M2;
    if (query.device->capability != 90 || dtype_bits(query.b) != 8 ||
        (is_fp8 ? query.a != query.b || query.precision == PRECISION_IEEE
                : dtype_bits(query.a) != 16))
        return;
    memcpy(query.blocks, (int64_t[2][2]){{is_fp8, is_fp8 * 128L}, {128, 128}}, sizeof query.blocks);
    const struct plan plan = plan_of(&query);
    EXPECT(&query, plan.arithmetic == (is_fp8 ? ARITHMETIC_SCALED_FP8 : ARITHMETIC_SCALED));
    EXPECT(&query, plan.transposed == !is_fp8);
    EXPECT(&query, !is_fp8 || IS_POWER_OF_TWO(plan.schedule.width));
}

static void every_numbered_plan_is_sound(struct query query)
{
    for (size_t i = 0; i < TILE_KERNEL_COUNT; i++) {
        char name[2 * KERNEL_NAME_BYTES];
        (void)snprintf(name, sizeof name, "%s" FORCE_NUMBER "%" PRId64, tile_kernels[i].name,
                       query.m + query.k);
        query.force = name;
        const struct plan plan = plan_of(&query);
        const struct schedule *schedule = &plan.schedule;
        const struct gpu_tiling tiling = plan_tiling(&plan);
        const int64_t sliced =
            (plan.by_residues ? MODULI : query.batch) * tiling_count(tiling, query.m, query.n) -
            schedule->whole_tiles * tiling.tiles;
        check_slices(&query, plan);
        EXPECT(&query, schedule->width % WIDTH_UNIT == 0 && schedule->width <= plan.kernel->n);
        EXPECT(&query, schedule->adds_slices || schedule->whole_tiles == 0);
        EXPECT(&query, !schedule->adds_slices || (sliced > 0 && sliced <= MOST_ADDED_TILES));
        EXPECT(&query, plan.kernel->family == FAMILY_HOPPER ||
                           (tiling.tiles == 1 && schedule->width == plan.kernel->n));
        EXPECT(&query, plan.kernel->family != FAMILY_SIMT || !schedule->adds_slices);
    }
}

struct property {
    void (*check)(struct query query);
};

static void test_property(void **state)
{
    each_query(((struct property *)*state)->check);
}

#define PROPERTY(check)                                                                            \
    {                                                                                              \
        .name = #check, .test_func = test_property, .initial_state = &(struct property){check},    \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        PROPERTY(kernel_runs_on_the_card),
        PROPERTY(slices_cover_k_within_split_k),
        PROPERTY(ieee_f32_avoids_tensor_cores),
        PROPERTY(skinny_sums_ignore_m),
        PROPERTY(halves_get_the_cards_tensor_cores),
        PROPERTY(every_numbered_plan_is_sound),
        PROPERTY(hopper_widens_no_weights_in_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

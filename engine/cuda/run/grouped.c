#include "engine/cuda/run/grouped.h"

#include <stdlib.h>

#define SLIGHT_PADDING_BYTES (64 << 20)
/* Of the host's time: for each row, and for a group that is a product of its own. */
#define SORTING_NS 7.0
#define GROUP_NS 10e3

/* Whether the COLS of each of MATRIX's rows are whole, aligned chunks. */
static bool has_chunks(const struct matrix *matrix, int64_t cols)
{
    const int64_t steps = matrix->row_stride | matrix->batch_strides[1] | cols;
    return matrix->col_stride == 1 &&
           ((uintptr_t)matrix->data | (uintptr_t)array_bytes(matrix->dtype, steps)) %
                   LINE_ALIGNMENT ==
               0;
}

/* Whether PLAN's kernel can read and write the rows of GIVEN where they are. It counts A's bytes in
 * 32 bits, and does not round to tf32. */
static bool takes_order(const struct plan *plan, const struct product *given)
{
    const struct matrix *a = &given->matrices[ROLE_A], *d = &given->matrices[ROLE_D];
    const int64_t last = matrix_offset(a, 0, given->batch[1] - 1, given->m - 1, 0);
    return plan->kernel && plan->kernel->family == FAMILY_HOPPER && plan->transposed &&
           (plan->schedule.slices == 1 || plan->schedule.adds_slices) &&
           !product_scales(given, ROLE_A) && a->dtype == dtype_read(given, plan, ROLE_A) &&
           dtype_bytes(a->dtype) <= 2 && has_chunks(a, given->k) &&
           array_bytes(a->dtype, last) <= UINT32_MAX &&
           (dtype_bytes(d->dtype) == 2 || dtype_bytes(d->dtype) == 4) && has_chunks(d, given->n);
}

/* The scratch that GIVEN's rows take at so many PLACES. */
static double sorted_bytes(struct product given, int64_t places)
{
    return (double)product_of_places(&given, places, NULL);
}

/* Whether PLAN's padding takes little beside the rows themselves and the matrices that they meet.
 */
static bool pads_little(const struct plan *plan, const struct product *given,
                        const struct groups *groups)
{
    const double met = (double)groups->count *
                       (double)array_bytes(given->matrices[ROLE_B].dtype, given->k) *
                       (double)given->n;
    return sorted_bytes(*given, groups->count * plan_tiling(plan).rows) <=
           SLIGHT_PADDING_BYTES + met + 2 * sorted_bytes(*given, groups->rows);
}

/* It has no kernel unless it can do all GROUPS at once, of which it needs only the sizes. */
static struct plan plan_together(const struct device *device, const struct product *given,
                                 const struct groups *groups, const char *force)
{
    struct product sorted = *given;
    product_of_places(&sorted, groups->rows, NULL);
    if (sorted.k == 0 || groups->count <= 1)
        return (struct plan){0};
    const struct plan plan = plan_groups(device, sorted, groups, force);
    return !plan.block_k && tiles_can_finish(&sorted) && factor_is_ready(&sorted, &plan, ROLE_B) &&
                   pads_little(&plan, given, groups)
               ? plan
               : (struct plan){0};
}

double grouped_overhead_ns(const struct device *device, const struct step *step)
{
    const int64_t rows = shape_rows(&step->shape), count = min_i64(step->shape.groups, rows);
    if (count == 0 || step->shape.n == 0)
        return 0;
    static _Alignas(LINE_ALIGNMENT) char unread;
    char *addresses[ROLE_COUNT];
    for (enum role role = 0; role < ROLE_COUNT; role++)
        addresses[role] = step_uses(step, role) ? &unread : NULL;
    struct product given;
    product_init(&given, &step->operation, &step->shape, addresses);
    const struct groups spread = {rows, count, .most_rows = ceil_div(rows, count)};
    const bool is_one = plan_together(device, &given, &spread, step->force).kernel;
    return (double)rows * SORTING_NS + (is_one ? 0 : (double)count * GROUP_NS);
}

static cudaError_t move_rows(struct lane *lane, const struct grouped *grouped, enum role role)
{
    const struct row_transfer transfer = {grouped->given.matrices[role],
                                          grouped->sorted.matrices[role],
                                          grouped->order,
                                          grouped->given.m,
                                          grouped->groups.places,
                                          gathered_cols(&grouped->given, role),
                                          .scatters = role == ROLE_D};
    return transfer.cols > 0 ? launch_rows(&transfer, &lane->target) : cudaSuccess;
}

/* The copy has left the host's memory when the call returns, since that is not pinned. */
static cudaError_t upload_order(struct lane *lane, struct grouped *grouped, int64_t count)
{
    const int64_t bytes = count * (int64_t)sizeof *grouped->order;
    CUDA_TRY(lane_borrow(lane, bytes, (char **)&grouped->order));
    return cudaMemcpyAsync(grouped->order, grouped->groups.order, (size_t)bytes,
                           cudaMemcpyHostToDevice, lane->target.stream);
}

/* Describe the sorted product, with scratch for what its kernel does not gather or scatter. */
static cudaError_t place_rows(struct lane *lane, struct grouped *grouped)
{
    struct product *given = &grouped->given, *sorted = &grouped->sorted;
    const struct matrix a = given->matrices[ROLE_A], d = given->matrices[ROLE_D];
    const bool stays = takes_order(&grouped->plan, given);
    if (stays)
        given->matrices[ROLE_A].data = given->matrices[ROLE_D].data = NULL;
    struct product measured = *sorted = *given;
    char *rows = NULL;
    CUDA_TRY(lane_borrow(lane, product_of_places(&measured, grouped->groups.places, NULL), &rows));
    product_of_places(sorted, grouped->groups.places, rows);
    if (stays) {
        sorted->matrices[ROLE_A] = a;
        sorted->matrices[ROLE_D] = d;
        sorted->order = grouped->order;
        sorted->given_m = given->m;
    }
    return cudaSuccess;
}

cudaError_t grouped_begin(struct lane *lane, struct grouped *grouped, const struct step *step,
                          char *const addresses[ROLE_COUNT], struct error *error)
{
    struct groups *groups = &grouped->groups;
    grouped->force = step->force;
    product_init(&grouped->given, &step->operation, &step->shape, addresses);
    if (groups_count(groups, &grouped->given, error))
        return CUDA_REFUSED;
    grouped->plan = plan_together(lane->target.device, &grouped->given, groups, step->force);
    const int64_t unit = grouped->plan.kernel ? plan_tiling(&grouped->plan).rows : 1;
    if (groups_sort(groups, unit, error))
        return CUDA_REFUSED;
    const int64_t places = groups->places;
    CUDA_TRY(upload_order(lane, grouped, places + (grouped->plan.kernel ? places / unit : 0)));

    CUDA_TRY(place_rows(lane, grouped));
    grouped->mark = lane_mark(lane);
    for (enum role role = ROLE_A; role < ROLE_D; role++)
        CUDA_TRY(move_rows(lane, grouped, role));
    return cudaSuccess;
}

bool grouped_next(struct lane *lane, struct grouped *grouped, struct product *product,
                  struct plan *plan)
{
    const struct groups *groups = &grouped->groups;
    lane_rewind(lane, grouped->mark);
    if (grouped->done == groups->count)
        return false;
    *product = grouped->sorted;
    *plan = grouped->plan;
    if (plan->kernel) {
        product->matrices[ROLE_SELECT].data = (char *)(grouped->order + groups->places);
        grouped->done = groups->count;
        return true;
    }
    product_take_group(product, &groups->list[grouped->done++]);
    if (product->k > 0)
        *plan = plan_product(lane->target.device, product, grouped->force);
    return true;
}

cudaError_t grouped_end(struct lane *lane, const struct grouped *grouped)
{
    return move_rows(lane, grouped, ROLE_D);
}

void grouped_free(struct grouped *grouped)
{
    if (grouped)
        groups_fini(&grouped->groups);
    free(grouped);
}

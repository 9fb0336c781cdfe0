#include "bench/gpu/plans.h"

#include <stdlib.h>

#include "bench/gpu/replay.h"
#include "engine/cuda/plan/cost.h"
#include "engine/cuda/run/multiply.h"

#define MOST_PLANS 16384
#define BUDGET_US 50e3
#define CHECKED_PLANS 3

struct candidate {
    const struct problem *problem;
    struct plan plan;
    double clocks;
};

struct candidates {
    const struct problem *problem;
    struct plan_query query;
    struct candidate all[MOST_PLANS];
    int count;
};

static void add(void *context, const struct plan *plan)
{
    struct candidates *candidates = context;
    if (candidates->count < MOST_PLANS)
        candidates->all[candidates->count++] = (struct candidate){
            candidates->problem, *plan, plan_clocks(plan, &candidates->query, &fitted_costs)};
}

static int compare_clocks(const void *left, const void *right)
{
    const double difference =
        ((const struct candidate *)left)->clocks - ((const struct candidate *)right)->clocks;
    return (difference > 0) - (difference < 0);
}

static void queue(void *context, int call)
{
    const struct candidate *candidate = context;
    struct lane *lane = candidate->problem->lane;
    const struct multiplication whole = {problem_product(candidate->problem, call),
                                         .plan = candidate->plan};
    MUST(multiplication_queue(lane, whole, (struct launch_part){.spans = 1}));
    lane_recycle(lane);
}

/* Of the plans from FIRST on, in turn: the cheapest, one drawn from further down, and the cheapest
 * of a kernel that has been timed least. */
static int next_pick(const struct candidates *candidates, int first)
{
    if (first % 3 < 2)
        return first + (int)(first % 3 * pow(drand48(), 3) * (candidates->count - first));
    int timed[TILE_KERNEL_COUNT] = {0};
    int pick = first;
    for (int i = 0; i < candidates->count; i++) {
        int *own = &timed[candidates->all[i].plan.kernel - tile_kernels];
        if (i < first)
            ++*own;
        else if (*own < timed[candidates->all[pick].plan.kernel - tile_kernels])
            pick = i;
    }
    return pick;
}

int plans_time(const struct problem *problem, FILE *file)
{
    static struct candidates candidates;
    const struct product product = problem_product(problem, 0);
    candidates.problem = problem;
    candidates.query = plan_query_of(problem->lane->target.device, &product);
    candidates.count = 0;
    plan_each(&candidates.query, add, &candidates);
    struct candidate *all = candidates.all;
    qsort(all, (size_t)candidates.count, sizeof *all, compare_clocks);

    int kilohertz = 0;
    MUST(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0));
    int wrong = 0;
    double spent_us = 0;
    for (int i = 0; i < min_i64(candidates.count, MOST_TIMED_PLANS) && spent_us < BUDGET_US; i++) {
        const int pick = next_pick(&candidates, i);
        struct candidate candidate = all[pick];
        memmove(&all[i + 1], &all[i], (pick - i) * sizeof *all);
        all[i] = candidate;
        candidate.plan.implicit = problem->bench->side > 0;
        problem_poison(problem);
        queue(&candidate, 0);
        wrong += i < CHECKED_PLANS && !candidate.plan.implicit && !problem_is_solved(problem);
        const double us = contender_try_us(problem, (struct contender){queue, &candidate, false});
        const struct plan_timing timing = {candidates.query, candidate.plan,
                                           candidate.plan.kernel - tile_kernels, i,
                                           us * kilohertz / 1e3};
        MUST(fwrite(&timing, sizeof timing, 1, file) != 1);
        spent_us += 2 * us;
    }
    return wrong;
}

/* bench-fit: fit the planner's cost model to the timings of `bench-gpu --plans`, and print it. */
#include <stdlib.h>

#include "bench/gpu/plans.h"
#include "engine/cuda/plan/cost.h"

#define MOST_TIMINGS (1 << 20)
#define SWEEPS 60
/* Plans whose estimates differ by so small a fraction share the blame for a choice. */
#define SOFTNESS 0.02
/* Keeps terms that the timings say little about near where they were. */
#define STRAYING_WEIGHT 0.05

static struct plan_timing timings[MOST_TIMINGS];
static size_t timing_count;
static struct cost_model costs;
static struct tile_kernel kernels[TILE_KERNEL_COUNT];

struct score {
    double loss;
    double regret, worst; /* the chosen plans' times over the best, in logarithms */
};

/* Add to SCORE the COUNT timings of one product. Errors count for more in plans that are fast, or
 * are thought to be. */
static void score_product(struct score *score, const struct plan_timing *own, size_t count)
{
    double estimates[MOST_TIMED_PLANS];
    size_t chosen = 0;
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        estimates[i] = plan_clocks(&own[i].plan, &own[i].query, &costs);
        chosen = estimates[i] < estimates[chosen] ? i : chosen;
        least = fmin(least, own[i].clocks);
    }
    double weights = 0, errors = 0, chances = 0, regrets = 0;
    for (size_t i = 0; i < count; i++) {
        const double behind = estimates[i] / estimates[chosen];
        const double weight = pow(fmin(behind, own[i].clocks / least), -3);
        const double error = log(estimates[i] / own[i].clocks);
        const double chance = exp((1 - behind) / SOFTNESS);
        const double regret = own[i].clocks / least - 1;
        weights += weight;
        errors += weight * error * error;
        chances += chance;
        regrets += chance * regret * (1 + 4 * regret);
    }
    score->loss += errors / weights + regrets / chances;
    score->regret += log(own[chosen].clocks / least);
    score->worst = fmax(score->worst, log(own[chosen].clocks / least));
}

static struct score score_all(void)
{
    struct score score = {0};
    double products = 0;
    for (size_t first = 0, end = 0; first < timing_count; first = end, products++) {
        while (++end < timing_count && timings[end].number > 0)
            continue;
        score_product(&score, &timings[first], end - first);
    }
    score.regret /= products;
    return score;
}

/* Try a TERM that began at START at FACTOR times its value, and at as much less. */
static void adjust(double *term, double start, double factor, double *loss)
{
    const double before = *term;
    for (int way = 0; way < 2 && start > 0; way++) {
        *term = way ? before / factor : before * factor;
        const double tried = score_all().loss;
        const double straying = pow(log(*term / start), 2) - pow(log(before / start), 2);
        if (tried + STRAYING_WEIGHT * straying < *loss) {
            *loss = tried;
            return;
        }
    }
    *term = before;
}

static void report(const char *title)
{
    const struct score score = score_all();
    printf("%s: chosen plans take %.3f of the best ones' time, and at worst %.3f\n", title,
           exp(score.regret), exp(score.worst));
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("Usage: bench-fit FILE...\n", stderr);
        return 2;
    }
    for (char **path = argv + 1; *path; path++) {
        FILE *file = fopen(*path, "rb");
        if (!file) {
            perror(*path);
            return EXIT_FAILURE;
        }
        timing_count +=
            fread(&timings[timing_count], sizeof *timings, MOST_TIMINGS - timing_count, file);
        fclose(file);
    }
    costs = fitted_costs;
    memcpy(kernels, tile_kernels, sizeof kernels);
    for (size_t i = 0; i < timing_count; i++) {
        struct plan_timing *timing = &timings[i];
        const unsigned number = timing->number;
        if (timing->kernel >= TILE_KERNEL_COUNT || number >= MOST_TIMED_PLANS ||
            (number != 0 && (i == 0 || number != timing[-1].number + 1))) {
            fputs("bench-fit: these are not timings from this build of bench-gpu\n", stderr);
            return EXIT_FAILURE;
        }
        timing->plan.kernel = &kernels[timing->kernel];
    }

    report("before");
    double loss = score_all().loss;
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        const double factor = 1 + 0.6 / (1 << sweep % 5);
#define ADJUST(name, value) adjust(&costs.name, value, factor, &loss);
        COST_TERMS(ADJUST)
        for (int i = 0; i < TILE_KERNEL_COUNT; i++) {
            struct tile_clocks *own = &kernels[i].clocks;
            const struct tile_clocks *start = &tile_kernels[i].clocks;
            adjust(&own->step, start->step, factor, &loss);
            adjust(&own->narrow_step, start->narrow_step, factor, &loss);
            adjust(&own->least_step, start->least_step, factor, &loss);
            adjust(&own->tile, start->tile, factor, &loss);
            adjust(&own->least_tile, start->least_tile, factor, &loss);
        }
    }
    report("after");
#define PRINT(name, value) printf("X(%s, %.3g)\n", #name, costs.name);
    COST_TERMS(PRINT)
    for (const struct tile_kernel *kernel = kernels; kernel < kernels + TILE_KERNEL_COUNT;
         kernel++) {
        const struct tile_clocks *own = &kernel->clocks;
        printf("%s {%.0f, %.0f, %.0f, %.0f, %.0f}\n", kernel->name, own->step, own->narrow_step,
               own->least_step, own->tile, own->least_tile);
    }
    return EXIT_SUCCESS;
}

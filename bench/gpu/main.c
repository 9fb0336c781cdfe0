/* bench-gpu: the CUDA back end against the fastest of cuBLASLt's candidates, on one card in one
 * run. Our calls are planned and packed exactly as a request's are. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/gpu/peer.h"
#include "bench/gpu/replay.h"
#include "bench/report.h"
#include "engine/cuda/run/multiply.h"

#define SCRATCH_BYTES (2L << 30) /* a graph cannot borrow from the pool as a request does */
#define TRIAL_US 1500.0
#define ROUND_US 5000.0
#define ROUNDS 15
#define FINALISTS 3

static const char usage[] =
    "Usage: bench-gpu [--json FILE] [--kernel NAME] [FILTER]...\n"
    "Runs the cases whose \"GROUP NAME\" contains a FILTER, or all of them.\n"
    "  --json FILE    also write the results there\n"
    "  --kernel NAME  use that kernel of ours wherever it can serve\n";

struct ours {
    const struct problem *problem;
    const char *force;
    struct plan plan;
};

static void ours_queue(void *context, int call)
{
    struct ours *ours = context;
    struct lane *lane = ours->problem->lane;
    const struct product product = problem_product(ours->problem, call);
    ours->plan = plan_product(lane->target.device, &product, ours->force);
    MUST(multiply(lane, product, &ours->plan));
    lane_recycle(lane);
}

static bool solves(const struct problem *problem, queue_call queue, void *context)
{
    problem_poison(problem);
    queue(context, 0);
    return problem_is_solved(problem);
}

/* Try every candidate, and record the fastest few that give the right result. Returns how many. */
static int record_finalists(struct peer *peer, struct replay finalists[FINALISTS])
{
    double trial_us[PEER_MOST_CANDIDATES];
    for (peer->chosen = 0; peer->chosen < peer->candidate_count; peer->chosen++) {
        struct replay trial = replay_record(peer->problem, peer_queue, peer, TRIAL_US);
        trial_us[peer->chosen] = replay_time_us(&trial);
        replay_fini(&trial);
    }
    int count = 0;
    for (int tried = 0; tried < peer->candidate_count && count < FINALISTS; tried++) {
        peer->chosen = 0;
        for (int i = 0; i < peer->candidate_count; i++)
            peer->chosen = trial_us[i] < trial_us[peer->chosen] ? i : peer->chosen;
        trial_us[peer->chosen] = INFINITY;
        if (solves(peer->problem, peer_queue, peer))
            finalists[count++] = replay_record(peer->problem, peer_queue, peer, ROUND_US);
        else
            fprintf(stderr, "cuBLASLt's candidate %d is outside the tolerance\n", peer->chosen);
    }
    MUST(count == 0);
    return count;
}

/* Time the contenders in turn, starting each round with another, and give each one's median. */
static void race(struct replay *contenders, int count, double *medians_us)
{
    double times_us[FINALISTS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0; turn < count; turn++) {
            const int i = (round + turn) % count;
            times_us[i][round] = replay_time_us(&contenders[i]);
        }
    }
    for (int i = 0; i < count; i++) {
        medians_us[i] = median(times_us[i], ROUNDS);
    }
}

/* The peer at its best. Choosing in a race of its own keeps the luck of that choice out of the
 * comparison. */
static struct replay record_peer(struct peer *peer)
{
    struct replay finalists[FINALISTS];
    double medians_us[FINALISTS];
    const int count = record_finalists(peer, finalists);
    race(finalists, count, medians_us);
    int best = 0;
    for (int i = 1; i < count; i++) {
        const bool faster = medians_us[i] < medians_us[best];
        replay_fini(&finalists[faster ? best : i]);
        best = faster ? i : best;
    }
    return finalists[best];
}

static void measure(struct report *report, struct lane *lane, const struct bench_case *bench,
                    const char *name, const char *force)
{
    struct problem problem;
    struct peer peer;
    problem_init(&problem, bench, lane);
    peer_init(&peer, &problem);
    struct ours ours = {.problem = &problem, .force = force};
    const bool correct = solves(&problem, ours_queue, &ours);

    struct replay contenders[2] = {record_peer(&peer)};
    double medians_us[2];
    contenders[1] = replay_record(&problem, ours_queue, &ours, ROUND_US);
    race(contenders, 2, medians_us);
    replay_fini(&contenders[0]);
    replay_fini(&contenders[1]);

    char kernel[64];
    snprintf(kernel, sizeof kernel, "%s c%d s%d", ours.plan.kernel->name, ours.plan.cluster,
             ours.plan.slices);
    report_row(report, bench->group, name, kernel, (double)gemm_flops(&problem.shape),
               medians_us[1], medians_us[0], correct);
    peer_fini(&peer);
    problem_fini(&problem);
}

static bool is_wanted(const char *group, const char *name, char **filters)
{
    char title[160];
    snprintf(title, sizeof title, "%s %s", group, name);
    bool wanted = !*filters;
    for (; *filters; filters++)
        wanted |= strstr(title, *filters) != NULL;
    return wanted;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"json", required_argument, NULL, 'j'},
                                            {"kernel", required_argument, NULL, 'k'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *json_path = NULL;
    const char *force = NULL;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'j') {
            json_path = optarg;
        } else if (option == 'k') {
            force = optarg;
        } else {
            fputs(usage, option == 'h' ? stdout : stderr);
            return option == 'h' ? EXIT_SUCCESS : 2;
        }
    }

    struct device device;
    struct cudaDeviceProp properties;
    struct lane lane = {0};
    MUST(device_open(0, &device, &properties));
    MUST(lane_init(&lane, &device, SCRATCH_BYTES));
    char peer_name[32];
    snprintf(peer_name, sizeof peer_name, "cuBLASLt %zu", cublasLtGetVersion());
    struct report *report = report_open(properties.name, peer_name, json_path);
    if (!report)
        return EXIT_FAILURE;

    struct bench_case cases[MOST_CASES];
    const int count = bench_cases(cases);
    for (int i = 0; i < count; i++) {
        char name[128];
        bench_name(&cases[i], name, sizeof name);
        if (is_wanted(cases[i].group, name, argv + optind))
            measure(report, &lane, &cases[i], name, force);
    }
    lane_fini(&lane);
    return report_close(report);
}

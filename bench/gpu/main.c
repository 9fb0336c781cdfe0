/* bench-gpu: the CUDA back end against the fastest of cuBLASLt's candidates, on one card in one
 * run. Our calls take the path of a request whose tensors are resident. */
#include <getopt.h>
#include <stdlib.h>

#include "bench/gpu/peer.h"
#include "bench/gpu/plans.h"
#include "bench/gpu/replay.h"
#include "bench/report.h"
#include "engine/cuda/run/step.h"

#define ROUND_US 2000.0
#define ROUNDS 9
#define FINAL_ROUNDS 3 /* among the peer's finalists */
#define FINALISTS 3
#define PREPARATIONS 2 /* that a case may try */
#define NAME_BYTES 128
#define MEMORY_BOUND_BYTES 100e6

static const char usage[] =
    "Usage: bench-gpu [OPTION]... [FILTER]...\n"
    "Runs the cases whose \"GROUP NAME\" contains a FILTER, or all of them. A FILTER such as\n"
    "\"bf16 777x6144x4096 rc\", \"f32 8 of 64x64x64 rr\" or \"f16 1x4096x4096 rc u4\" adds\n"
    "that case.\n"
    "  --seed N       draw the shapes from this seed, and not from the time\n"
    "  --draws N      so many in each group (8)\n"
    "  --json FILE    also write the results there\n"
    "  --kernel NAME  use that kernel of ours wherever it can serve\n"
    "  --alone        race ours against itself, so that no peer heats the card\n"
    "  --plans FILE   instead, time many plans for each case, for bench-fit\n";

struct settings {
    const char *json_path, *force, *plans_path;
    uint32_t seed;
    int draws;
    bool is_alone;
};

static bool solves(const struct problem *problem, struct contender contender)
{
    problem_poison(problem);
    contender.queue(contender.context, 0);
    return problem_is_solved(problem);
}

/* Time the contenders in turn, starting each round with another, and give each one's median. */
static void race(struct replay *contenders, int count, int rounds, double *medians_us)
{
    double times_us[FINALISTS][ROUNDS];
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < count; turn++) {
            const int i = (round + turn) % count;
            times_us[i][round] = replay_time_us(&contenders[i]);
        }
    }
    for (int i = 0; i < count; i++)
        medians_us[i] = median(times_us[i], rounds);
}

/* Try every candidate of the PEERS, and record the fastest few that give the right result. Returns
 * how many. */
static int record_finalists(struct peer *peers, int peer_count, struct replay finalists[FINALISTS])
{
    double trial_us[PREPARATIONS * PEER_MOST_CANDIDATES];
    const int places = peer_count * PEER_MOST_CANDIDATES;
    for (int i = 0; i < places; i++) {
        struct peer *peer = &peers[i / PEER_MOST_CANDIDATES];
        peer->chosen = i % PEER_MOST_CANDIDATES;
        trial_us[i] =
            peer->chosen < peer->candidate_count
                ? contender_try_us(peer->problem, (struct contender){peer_queue, peer, false})
                : INFINITY;
    }
    int count = 0;
    for (int tried = 0; tried < places && count < FINALISTS; tried++) {
        int best = 0;
        for (int i = 0; i < places; i++)
            best = trial_us[i] < trial_us[best] ? i : best;
        struct peer *peer = &peers[best / PEER_MOST_CANDIDATES];
        const struct contender contender = {peer_queue, peer, false};
        peer->chosen = best % PEER_MOST_CANDIDATES;
        if (isinf(trial_us[best]))
            break;
        if (solves(peer->problem, contender))
            finalists[count++] =
                replay_record_for(peer->problem, contender, trial_us[best], ROUND_US);
        else
            fprintf(stderr, "cuBLASLt's candidate %d is outside the tolerance\n", peer->chosen);
        trial_us[best] = INFINITY;
    }
    MUST(count == 0);
    return count;
}

/* The peer at its best. Choosing in a race of its own keeps the luck of that choice out of the
 * comparison. */
static struct replay record_peer(struct peer *peers, int peer_count)
{
    struct replay finalists[FINALISTS];
    double medians_us[FINALISTS];
    const int count = record_finalists(peers, peer_count, finalists);
    race(finalists, count, FINAL_ROUNDS, medians_us);
    int best = 0;
    for (int i = 1; i < count; i++) {
        const bool faster = medians_us[i] < medians_us[best];
        replay_fini(&finalists[faster ? best : i]);
        best = faster ? i : best;
    }
    return finalists[best];
}

static struct replay record_ours(const struct problem *problem, struct contender ours)
{
    return replay_record_for(problem, ours, contender_try_us(problem, ours), ROUND_US);
}

/* Whether moving its tensors takes clearly longer than multiplying them, on a Hopper. */
static bool is_bound_by_memory(const struct problem *problem)
{
    const int bytes = dtype_bytes(problem->bench->dtype);
    const double flops_per_byte = bytes > 2 ? 8 : 200.0 / bytes;
    return (double)problem->bytes >= MEMORY_BOUND_BYTES &&
           (double)gemm_flops(&problem->step.shape) <= flops_per_byte * (double)problem->bytes;
}

struct run {
    struct card *card;
    const char *force;
    bool is_alone;
    double read_rate;
    struct report *report;
    FILE *plans; /* in the report's place */
};

/* The peer has THEIRS, which is our problem without any block scales that it cannot read. */
static void measure(const struct run *run, struct problem *problem, struct problem *theirs,
                    const char *name)
{
    struct report *report = run->report;
    const struct bench_case *bench = problem->bench;
    const bool is_unaligned = strcmp(bench->family, "unaligned") == 0;
    const bool is_transposed = dtype_bits(bench->dtype) == 8 && strcmp(bench->orders, "rc") != 0;
    struct peer peers[PREPARATIONS];
    const int peer_count = 1 + (is_unaligned || is_transposed);
    peer_init(&peers[0], theirs, PREPARE_NOTHING);
    if (peer_count > 1)
        peer_init(&peers[1], theirs, is_unaligned ? PREPARE_PADDING : PREPARE_TRANSPOSES);

    const struct contender ours = {problem_queue, problem,
                                   !step_is_short(problem->lane->target.device, &problem->step)};
    bool correct = solves(problem, ours);
    struct replay contenders[2] = {run->is_alone ? record_ours(problem, ours)
                                                 : record_peer(peers, peer_count)};
    contenders[1] = record_ours(problem, ours);
    double medians_us[2];
    race(contenders, 2, ROUNDS, medians_us);
    problem_poison(problem);
    replay_time_us(&contenders[1]);
    correct &= problem_is_solved(problem);
    replay_fini(&contenders[0]);
    replay_fini(&contenders[1]);
    for (int i = 0; i < peer_count; i++)
        peer_fini(&peers[i]);

    const double flops = (double)gemm_flops(&problem->step.shape);
    const char *kernel = problem->step.kernel;
    report_row(report, bench->group, name, kernel, flops, medians_us[1], medians_us[0], correct);
    /* Transposing an operand moves more than its bytes. */
    if (is_bound_by_memory(problem) && !is_transposed)
        report_row(report, "memory's rate", name, kernel, flops, medians_us[1],
                   (double)problem->bytes / run->read_rate, correct);
}

/* Returns how many of the timed plans were wrong. A report keeps its own count. */
static int run_case(const struct run *run, const struct bench_case *bench)
{
    /* A plan does not depend on values, and windows have no peer here. */
    if (run->plans ? bench->values != VALUES_NORMAL : bench->side > 0)
        return 0;
    char name[NAME_BYTES];
    bench_name(bench, name, sizeof name);
    struct problem problem;
    problem_init(&problem, bench, run->card);
    problem.step.force = run->force;
    const int wrong = run->plans ? plans_time(&problem, run->plans) : 0;
    if (wrong)
        printf("%s has a WRONG result\n", name);
    if (run->report && bench->stored) {
        struct bench_case peers = *bench;
        peers.stored = bench->dtype == DTYPE_E4M3 ? bench->stored : DTYPE_NONE;
        peers.is_peers = true;
        struct problem theirs;
        problem_init(&theirs, &peers, run->card);
        measure(run, &problem, &theirs, name);
        problem_fini(&theirs);
    } else if (run->report) {
        measure(run, &problem, &problem, name);
    }
    problem_fini(&problem);
    return wrong;
}

static bool is_wanted(const struct bench_case *bench, char **filters)
{
    char name[NAME_BYTES];
    char title[2 * NAME_BYTES];
    bench_name(bench, name, sizeof name);
    snprintf(title, sizeof title, "%s %s", bench->group, name);
    bool wanted = !*filters;
    for (; *filters; filters++)
        wanted |= strstr(title, *filters) != NULL;
    return wanted;
}

static struct settings read_settings(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", required_argument, NULL, 'j'},  {"kernel", required_argument, NULL, 'k'},
        {"seed", required_argument, NULL, 's'},  {"draws", required_argument, NULL, 'd'},
        {"plans", required_argument, NULL, 'p'}, {"alone", no_argument, NULL, 'a'},
        {"help", no_argument, NULL, 'h'},        {0}};
    struct settings settings = {.seed = (uint32_t)time(NULL), .draws = 8};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        char *end = "";
        if (option == 'j')
            settings.json_path = optarg;
        else if (option == 'k')
            settings.force = optarg;
        else if (option == 'a')
            settings.is_alone = true;
        else if (option == 'p')
            settings.plans_path = optarg;
        else if (option == 's')
            settings.seed = (uint32_t)strtoul(optarg, &end, 10);
        else if (option == 'd')
            settings.draws = (int)min_i64(strtol(optarg, &end, 10), INT16_MAX);
        if (option == 'h' || option == '?' || *end || settings.draws < 1) {
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? EXIT_SUCCESS : 2);
        }
    }
    return settings;
}

int main(int argc, char **argv)
{
    const struct settings settings = read_settings(argc, argv);
    struct card *card = card_open();
    const double read_rate = read_bytes_per_us(&card->runner.lane);
    char peer_name[96];
    snprintf(peer_name, sizeof peer_name, "cuBLASLt %zu, seed %u, memory read at %.2f TB/s",
             cublasLtGetVersion(), settings.seed, read_rate / 1e6);
    FILE *plans = settings.plans_path ? fopen(settings.plans_path, "wb") : NULL;
    if (settings.plans_path && !plans) {
        perror(settings.plans_path);
        return EXIT_FAILURE;
    }
    struct report *report =
        plans ? NULL : report_open(card->properties.name, peer_name, settings.json_path);
    if (!plans && !report)
        return EXIT_FAILURE;

    const struct run run = {card, settings.force, settings.is_alone, read_rate, report, plans};
    struct bench_case *cases = bench_cases(settings.seed, settings.draws);
    if (!cases) {
        perror("bench-gpu");
        return EXIT_FAILURE;
    }
    int wrong = 0;
    for (char **filter = argv + optind; *filter; filter++) {
        struct bench_case given;
        if (bench_parse(*filter, &given))
            wrong += run_case(&run, &given);
    }
    for (const struct bench_case *bench = cases; bench->family; bench++) {
        if (is_wanted(bench, argv + optind))
            wrong += run_case(&run, bench);
    }
    free(cases);
    engine_close(card->engine);
    return plans ? fclose(plans) || wrong : report_close(report);
}

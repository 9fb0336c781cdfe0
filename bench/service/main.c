/* The whole service, as libgemmd's callers feel it, against cuBLAS and the bare socket. */
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/service/cases.h"

#define SMALL_DIVISOR 16

static _Noreturn void usage(int status)
{
    FILE *stream = status == EXIT_SUCCESS ? stdout : stderr;
    fputs("usage: bench-service [--json FILE] [--small] [FILTER]...\n"
          "Starts $GEMMD_BUILD_DIR/gemmd and runs the cases whose name holds a FILTER.\n"
          "--small tries the benchmark itself, with small sizes on the CPU back end.\n"
          "Cases:",
          stream);
    for (const struct service_case *entry = service_cases; entry->name; entry++)
        fprintf(stream, " %s", entry->name);
    fputc('\n', stream);
    exit(status);
}

static bool is_wanted(const char *name, char **filters)
{
    for (char **filter = filters; *filter; filter++) {
        if (strstr(name, *filter))
            return true;
    }
    return !*filters;
}

/* A daemon that the case crashed or hung is a failure, and the next case gets a new one. */
static void run_case(struct service_bench *bench, const struct service_case *entry)
{
    entry->run(bench, entry->name);
    if (server_answers(&bench->server))
        return;
    report_row(bench->report, entry->name, "the daemon stopped answering", "", 0, NAN, NAN, false);
    server_stop(&bench->server);
    server_start(&bench->server);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"small", no_argument, NULL, 's'},
                                            {"json", required_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct service_bench bench = {.divisor = 1};
    const char *json_path = NULL;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 's')
            bench.divisor = SMALL_DIVISOR;
        else if (option == 'j')
            json_path = optarg;
        else
            usage(option == 'h' ? EXIT_SUCCESS : 2);
    }
    bench.server.backend = bench.divisor == 1 ? "cuda" : "cpu";
    if (!server_start(&bench.server))
        return EXIT_FAILURE;
    bench.report =
        report_open(bench.server.device, "cuBLASLt with pinned buffers; bare sockets", json_path);
    for (const struct service_case *entry = service_cases; bench.report && entry->name; entry++) {
        if (is_wanted(entry->name, argv + optind))
            run_case(&bench, entry);
    }
    server_stop(&bench.server);
    return bench.report ? report_close(bench.report) : EXIT_FAILURE;
}

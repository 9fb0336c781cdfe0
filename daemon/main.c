/* gemmd: matrix products as a service. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/base/defaults.h"
#include "daemon/base/log.h"
#include "daemon/server.h"

/* Left to itself, malloc keeps freed tensors up to this size, and twice that in each thread's heap.
 */
#define MOST_KEPT_BYTES (32 << 20)

static void prepare_process(const struct options *options)
{
    const int64_t kept_bytes = host_memory_bytes(options) / 256;
    if (kept_bytes < MOST_KEPT_BYTES) {
        mallopt(M_MMAP_THRESHOLD, (int)kept_bytes);
        mallopt(M_TRIM_THRESHOLD, 2 * (int)kept_bytes);
    }

    /* A socket must never get the number of a standard stream that was left closed. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", O_RDWR);

    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);

    /* Under the drop-in BLAS, the daemon's LAPACK would send its own inner calls back here. */
    (void)setenv("GEMMD_BLAS_MIN_FLOPS", "inf", 1);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
}

int main(int argc, char **argv)
{
    struct options options;
    struct error error;
    if (options_parse(&options, argc, argv, &error) != STATUS_OK) {
        log_line(LEVEL_ERROR, "%s; try 'gemmd --help'", error.message);
        return EXIT_USAGE;
    }
    if (options.action != ACTION_SERVE) {
        (void)fputs(options.action == ACTION_HELP ? options_help : "gemmd " PACKAGE_VERSION "\n",
                    stdout);
        return EXIT_STOPPED;
    }
    prepare_process(&options);
    log_init(options.log_level);
    return (int)server_run(&options);
}

#include "client/cli/scratch.h"

#include <assert.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/model/arith.h"
#include "engine/model/clock.h"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static struct sigaction earlier[COUNT_OF(stop_signals)];
static volatile sig_atomic_t caught;

static void note_signal(int number)
{
    caught = number;
}

static void defer_signals(void)
{
    const struct sigaction once = {.sa_handler = note_signal,
                                   .sa_flags = SA_RESETHAND | SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        sigaction(stop_signals[i], NULL, &earlier[i]);
        if (earlier[i].sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &once, NULL);
    }
}

const char *scratch_add(struct scratch *scratch, const char *name)
{
    assert(scratch->count < (int)COUNT_OF(scratch->names));
    if (scratch->count == 0)
        defer_signals();
    char *own = scratch->names[scratch->count++];
    if (name)
        (void)snprintf(own, NAME_BYTES, "%s", name);
    else
        (void)snprintf(own, NAME_BYTES, "gemmctl-tmp-%d-%" PRIx64 "-%d", getpid(), clock_ns(),
                       scratch->count);
    return own;
}

bool scratch_interrupted(void)
{
    return caught != 0;
}

void scratch_end(struct scratch *scratch, struct gemmd *client, bool keep)
{
    if (scratch->count == 0)
        return;
    /* After a lost connection this makes a new one. If that fails, the daemon is likely gone, and
     * the tensors with it. */
    for (int i = 0; i < scratch->count && !keep; i++) {
        if (gemmd_free(client, scratch->names[i]) == GEMMD_ECONNECT)
            break;
    }
    scratch->count = 0;
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        sigaction(stop_signals[i], &earlier[i], NULL);
    if (caught)
        (void)raise(caught);
}

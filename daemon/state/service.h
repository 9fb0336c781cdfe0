/* What all sessions share: the engine, the store, the budgets and the counters. It knows no
 * sockets. Loop thread only, unless said otherwise. */
#ifndef DAEMON_STATE_SERVICE_H
#define DAEMON_STATE_SERVICE_H

#include "daemon/base/options.h"
#include "daemon/state/budget.h"
#include "daemon/state/memory.h"
#include "daemon/state/region.h"
#include "daemon/state/store.h"
#include "daemon/state/tenant.h"
#include "daemon/state/totals.h"
#include "engine/runtime/mpsc_list.h"

/* How long work with a `once` key outlasts its connection, waiting for a retry. */
#define LINGER_NS (1000 * NS_PER_MS)

struct saver;
struct session;

struct service {
    struct engine *engine;
    struct limits limits;
    struct store store;
    struct sharing sharing;
    struct tenants tenants; /* each has a part of those two */
    struct saver *saver;    /* NULL without a state directory */
    LIST_HEAD(, session) sessions;
    struct budget input, output;
    struct memory memory;
    int64_t decode_cache_bytes;       /* of the requests that sessions keep decoded */
    int64_t crowded_timeout_ms;       /* the stall timeout of a connection that others wait for */
    int64_t linger_ns;                /* LINGER_NS, or 0 once no retry can come */
    TAILQ_HEAD(, session) contenders; /* sessions with a job that waits for the store to change */

    char instance[17];
    int64_t started_ns;
    struct totals totals;
    int64_t session_count, job_count;
    int64_t running_count;     /* of those jobs, the ones that the engine has */
    struct error device_error; /* STATUS_DEVICE_LOST once a job has met that */

    /* The tasks of jobs that the engine has finished. Its threads add one and call NOTIFY, after
     * which the loop calls session_collect. */
    struct mpsc_list finished;
    void (*notify)(struct service *service);
};

/* ENGINE must outlive SERVICE. */
void service_init(struct service *service, struct engine *engine, const struct options *options,
                  void (*notify)(struct service *service));
/* Every session must have ended. */
void service_fini(struct service *service);

/* Fill REPLY with the answer to the op of that name, as TENANT sees it. The asking connection can
 * use the ops before SERVED. */
void service_hello(const struct service *service, const struct tenant *tenant, enum op served,
                   struct reply *reply);
/* Leaves out the asking request itself, and the bytes of each budget that it holds. */
void service_stats(const struct service *service, const struct tenant *tenant,
                   int64_t own_input_bytes, int64_t own_output_bytes, struct reply *reply);
/* Fails, leaving REPLY alone, when memory has run out. */
bool service_list(const struct tenant *tenant, struct reply *reply);

#endif

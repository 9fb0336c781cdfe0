#include "daemon/monitor/fleet.h"

#include <nanomsg/nn.h>
#include <nanomsg/survey.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/base/container.h"
#include "daemon/base/log.h"
#include "daemon/monitor/advertise.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"

/* A surveyor may listen for only a second, so the interval never grows. */
#define REDIAL_MS 250
#define CHECK_MS 500
#define LONGEST_SILENCE_MS 5000

static void describe_daemon(struct report *report, const struct service *service, int64_t device)
{
    const struct engine_info *info = engine_info(service->engine);
    (void)gethostname(report->host, sizeof report->host - 1);
    (void)snprintf(report->instance, sizeof report->instance, "%s", service->instance);
    (void)snprintf(report->version, sizeof report->version, "%s", PACKAGE_VERSION);
    (void)snprintf(report->backend, sizeof report->backend, "%s", info->backend);
    (void)snprintf(report->device_name, sizeof report->device_name, "%s", info->device_name);
    report->device = device;
    report->memory_bytes = info->memory_bytes;
}

static void describe_load(struct report *report, const struct service *service)
{
    const struct store *store = &service->store;
    report->free_bytes = max_i64(store->max_bytes - store->bound_bytes - store->promised_bytes, 0);
    report->pending_requests = service->job_count;
    report->connections = service->session_count;
    report->uptime_ms = (clock_ns() - service->started_ns) / NS_PER_MS;
}

/* One survey for each turn of the loop, so a flood of them holds nobody up. What a survey says is
 * never read, and libnanomsg drops an answer that the peer has no room for. */
static void on_survey(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct fleet *fleet = CONTAINER_OF(poll, struct fleet, poll);
    char survey[MAX_SURVEY_BYTES];
    if (nn_recv(fleet->socket, survey, sizeof survey, NN_DONTWAIT) < 0)
        return;
    fleet->heard_ms = uv_now(poll->loop);
    describe_load(&fleet->report, fleet->service);
    struct writer answer;
    writer_init(&answer);
    report_encode(&fleet->report, &answer);
    if (!answer.failed)
        (void)nn_send(fleet->socket, answer.data, answer.size, NN_DONTWAIT);
    writer_fini(&answer);
}

/* The first socket starts libnanomsg's thread, which inherits the mask. */
static int open_respondent(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const int socket = nn_socket(AF_SP, NN_RESPONDENT);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return socket;
}

static bool set_option(int socket, int name, int value)
{
    return nn_setsockopt(socket, NN_SOL_SOCKET, name, &value, sizeof value) == 0;
}

static bool dial(struct fleet *fleet, const uv_loop_t *loop)
{
    fleet->breaks = nn_get_statistic(fleet->socket, NN_STAT_BROKEN_CONNECTIONS);
    fleet->heard_ms = uv_now(loop);
    fleet->endpoint = nn_connect(fleet->socket, fleet->url);
    return fleet->endpoint >= 0;
}

/* libnanomsg redials by itself, but takes the unread bytes of a broken connection for the start of
 * the next, so one wrong peer can spoil every later handshake. Nor does it always notice that a
 * peer has reset the connection or vanished. A new endpoint mends both. */
static void on_check(uv_timer_t *check)
{
    struct fleet *fleet = CONTAINER_OF(check, struct fleet, check);
    if (nn_get_statistic(fleet->socket, NN_STAT_BROKEN_CONNECTIONS) == fleet->breaks &&
        uv_now(check->loop) - fleet->heard_ms < LONGEST_SILENCE_MS)
        return;
    (void)nn_shutdown(fleet->socket, fleet->endpoint);
    (void)dial(fleet, check->loop);
}

/* Returns the descriptor that is readable while a survey waits, or -1. */
static int configure(int socket, const struct ip_address *surveyor)
{
    int fd = -1;
    size_t size = sizeof fd;
    const bool ready = socket >= 0 && set_option(socket, NN_RCVMAXSIZE, MAX_SURVEY_BYTES) &&
                       set_option(socket, NN_RECONNECT_IVL, REDIAL_MS) &&
                       set_option(socket, NN_IPV4ONLY, surveyor->any.sa_family == AF_INET) &&
                       nn_getsockopt(socket, NN_SOL_SOCKET, NN_RCVFD, &fd, &size) == 0;
    return ready ? fd : -1;
}

enum status fleet_join(struct fleet *fleet, uv_loop_t *loop, const struct service *service,
                       const struct options *options, const struct url *listeners, int count,
                       struct error *error)
{
    struct ip_address surveyor;
    if (address_resolve(&options->fleet, &surveyor, error) != STATUS_OK)
        return error->status;
    struct url address = options->advertise;
    const bool usable =
        url_is_given(&address) || advertise_choose(listeners, count, &surveyor, &address);
    url_format(&address, fleet->report.address);
    if (!usable)
        log_line(LEVEL_WARNING, "the fleet is told %s, which works only on this machine",
                 fleet->report.address);
    describe_daemon(&fleet->report, service, options->device);

    /* Given a name, libnanomsg would look it up for every attempt. */
    struct url numeric = options->fleet;
    address_spell_host(&surveyor, &numeric);
    url_format(&numeric, fleet->url);
    fleet->socket = open_respondent();
    const int fd = configure(fleet->socket, &surveyor);
    const int failure =
        fd >= 0 && dial(fleet, loop) ? -uv_poll_init(loop, &fleet->poll, fd) : nn_errno();
    if (failure != 0) {
        if (fleet->socket >= 0)
            nn_close(fleet->socket);
        return error_set(error, STATUS_INTERNAL, NULL, "%s", nn_strerror(failure));
    }
    fleet->service = service;
    uv_poll_start(&fleet->poll, UV_READABLE, on_survey);
    uv_timer_init(loop, &fleet->check);
    uv_timer_start(&fleet->check, on_check, CHECK_MS, CHECK_MS);
    return STATUS_OK;
}

void fleet_leave(struct fleet *fleet)
{
    if (!fleet->service)
        return;
    fleet->service = NULL;
    uv_close((uv_handle_t *)&fleet->poll, NULL);
    uv_close((uv_handle_t *)&fleet->check, NULL);
    nn_close(fleet->socket);
}

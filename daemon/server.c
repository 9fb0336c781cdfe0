#include "daemon/server.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/container.h"
#include "daemon/base/defaults.h"
#include "daemon/base/log.h"
#include "daemon/base/supervisor.h"
#include "daemon/busy_poll.h"
#include "daemon/monitor/fleet.h"
#include "daemon/monitor/monitor.h"
#include "daemon/net/conn.h"
#include "daemon/net/listeners.h"
#include "daemon/request/session.h"
#include "daemon/storage/saver.h"
#include "daemon/tenancy.h"
#include "engine/base/arith.h"

#define LONGEST_TICK_MS 1000
#define SHORTEST_TICK_MS 5
/* After the stop timeout, a device that has not let go of its work by then has hung. */
#define HUNG_MS 2000

static const int watched_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct server {
    const struct options *options;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(watched_signals)];
    uv_async_t completions;
    uv_timer_t tick;
    uv_timer_t heartbeat;
    struct busy_poll busy_poll;
    struct listeners listeners;
    struct service service;
    struct thread_pool *io_threads;
    struct conns conns;
    struct supervisor supervisor;
    struct url monitor_url;
    struct fleet fleet;
    struct saver saver;
    bool stopping;
    uint64_t deadline_ms;
};

static struct server *server_of(const uv_loop_t *loop)
{
    return loop->data;
}

static bool open_monitor(struct server *server)
{
    struct url *url = &server->monitor_url;
    *url = server->options->metrics;
    struct error error;
    if (url->host[0] == '\0' ||
        monitor_open(&server->loop, url, options_may_expose(server->options), &server->service,
                     &server->stopping, &error) == STATUS_OK)
        return true;
    log_line(LEVEL_ERROR, "cannot serve metrics on %s: %s", URL_TEXT(url), error.message);
    return false;
}

static bool join_fleet(struct server *server)
{
    const struct options *options = server->options;
    struct url listeners[MAX_LISTENERS];
    for (int i = 0; i < server->listeners.count; i++)
        listeners[i] = server->listeners.all[i].url;
    struct error error;
    if (!url_is_given(&options->fleet) ||
        fleet_join(&server->fleet, &server->loop, &server->service, options, listeners,
                   server->listeners.count, &error) == STATUS_OK)
        return true;
    log_line(LEVEL_ERROR, "cannot join the fleet at %s: %s", URL_TEXT(&options->fleet),
             error.message);
    return false;
}

static void on_tick(uv_timer_t *tick)
{
    struct server *server = server_of(tick->loop);
    conns_sweep(&server->conns);
    tenants_expire(&server->service.tenants);
    if (!server->stopping)
        return;
    const struct service *service = &server->service;
    const uint64_t now_ms = uv_now(&server->loop);
    if (now_ms >= server->deadline_ms)
        conns_close(&server->conns);
    const bool is_over = service->session_count == 0 ||
                         (now_ms >= server->deadline_ms + HUNG_MS && service->job_count > 0);
    if (is_over && (service->device_error.status != STATUS_OK || saver_finish(&server->saver)))
        uv_stop(&server->loop);
}

static void begin_stopping(struct server *server)
{
    server->stopping = true;
    server->service.linger_ns = 0;
    supervisor_tell(&server->supervisor, "STOPPING=1");
    server->deadline_ms = uv_now(&server->loop) + (uint64_t)server->options->stop_timeout_ms;
    fleet_leave(&server->fleet);
    listeners_close(&server->listeners);
    conns_drain(&server->conns);
    uv_timer_start(&server->tick, on_tick, 0, SHORTEST_TICK_MS);
}

static void reload(struct server *server)
{
    const struct options *options = server->options;
    if (options->tenants.token_file)
        tenancy_reload(&server->service);
    saver_reload(&server->saver);
    if (options->tls_cert)
        listeners_reload(&server->listeners, options);
    if (!options->tenants.token_file && !options->tls_cert)
        log_line(LEVEL_INFO, "nothing to reload without --token-file or --tls-cert");
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = server_of(handle->loop);
    if (number == SIGHUP) {
        reload(server);
    } else if (server->stopping) {
        server->deadline_ms =
            (uint64_t)min_i64((int64_t)server->deadline_ms, (int64_t)uv_now(handle->loop));
    } else {
        log_line(LEVEL_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
        begin_stopping(server);
    }
}

/* On one of the engine's threads. */
static void notify(struct service *service)
{
    uv_async_send(&CONTAINER_OF(service, struct server, service)->completions);
}

static void on_completions(uv_async_t *completions)
{
    struct server *server = server_of(completions->loop);
    session_collect(&server->service);
    if (server->service.device_error.status != STATUS_OK && !server->stopping) {
        log_line(LEVEL_ERROR, "stopping, as the device is lost: %s",
                 server->service.device_error.message);
        begin_stopping(server);
    }
}

static struct engine *open_engine(const struct options *options)
{
    const int64_t host_bytes = host_memory_bytes(options);
    struct engine_options wanted = {.backend = BACKEND_CUDA,
                                    .device = (int)options->device,
                                    .threads =
                                        engine_threads(options, usable_processors(), host_bytes),
                                    .pool_bytes = idle_pool_bytes(host_bytes),
                                    .lapack_library = options->lapack_library};
    struct engine *engine = NULL;
    struct error error;
    if (options->backend != CHOICE_CPU) {
        if (engine_open(&wanted, &engine, &error) == STATUS_OK)
            return engine;
        if (options->backend == CHOICE_CUDA) {
            log_line(LEVEL_ERROR, "cannot start the CUDA back end: %s", error.message);
            return NULL;
        }
        log_line(LEVEL_WARNING, "falling back to the CPU: %s", error.message);
    }
    wanted.backend = BACKEND_CPU;
    if (engine_open(&wanted, &engine, &error) == STATUS_OK)
        return engine;
    log_line(LEVEL_ERROR, "cannot start the CPU back end: %s", error.message);
    return NULL;
}

static bool start_io_threads(struct server *server)
{
    const int asked = (int)server->options->io_threads;
    const int usual = default_io_threads(engine_info(server->service.engine), usable_processors());
    server->io_threads = thread_pool_new(asked ? asked : usual, BUSY_POLL_NS);
    if (!server->io_threads)
        log_line(LEVEL_ERROR, "cannot start the threads of --io-threads: %s", uv_strerror(-errno));
    return server->io_threads != NULL;
}

static void on_heartbeat(uv_timer_t *heartbeat)
{
    supervisor_tell(&server_of(heartbeat->loop)->supervisor, "WATCHDOG=1");
}

static void start_heartbeat(struct server *server)
{
    if (server->supervisor.watchdog_ms == 0)
        return;
    const uint64_t period_ms = (uint64_t)ceil_div(server->supervisor.watchdog_ms, 4);
    uv_timer_init(&server->loop, &server->heartbeat);
    uv_timer_start(&server->heartbeat, on_heartbeat, period_ms, period_ms);
}

static void announce(const struct server *server)
{
    const struct engine_info *info = engine_info(server->service.engine);
    log_line(LEVEL_INFO, "version %s, %s back end on %s", PACKAGE_VERSION, info->backend,
             info->device_name);
    for (int i = 0; i < server->listeners.count; i++)
        printf("gemmd: listening on %s\n", URL_TEXT(&server->listeners.all[i].url));
    if (url_is_given(&server->monitor_url))
        printf("gemmd: metrics on http%s\n", strchr(URL_TEXT(&server->monitor_url), ':'));
    (void)fflush(stdout);
    supervisor_tell(&server->supervisor, "READY=1");
}

static enum exit_code code_of_stop(const struct server *server)
{
    return server->saver.has_failed ? EXIT_NOT_SAVED : EXIT_STOPPED;
}

static void run_loop(struct server *server)
{
    const struct options *options = server->options;
    struct service *service = &server->service;
    conns_init(&server->conns, &server->loop, service, server->io_threads,
               options->stall_timeout_ms);
    const uint64_t tick_ms = (uint64_t)min_i64(
        max_i64(min_i64(options->stall_timeout_ms, options->crowded_timeout_ms) / 4,
                SHORTEST_TICK_MS),
        LONGEST_TICK_MS);
    uv_timer_init(&server->loop, &server->tick);
    uv_timer_start(&server->tick, on_tick, tick_ms, tick_ms);
    busy_poll_start(&server->busy_poll, &server->loop, service);
    start_heartbeat(server);
    announce(server);

    uv_run(&server->loop, UV_RUN_DEFAULT);

    /* Closing the engine of a lost or hung device may never return. */
    if (service->device_error.status != STATUS_OK)
        _exit(EXIT_DEVICE_LOST);
    if (service->job_count > 0) {
        log_line(LEVEL_WARNING, "abandoning running requests: %" PRId64, service->job_count);
        _exit(code_of_stop(server));
    }
}

static enum exit_code serve(struct server *server)
{
    struct service *service = &server->service;
    struct engine *engine = open_engine(server->options);
    if (!engine)
        return EXIT_CANNOT_START;
    service_init(service, engine, server->options, notify);
    const bool ready = tenancy_load(service) &&
                       saver_open(&server->saver, &server->loop, service, server->options,
                                  session_wake_contenders) &&
                       start_io_threads(server) && join_fleet(server);
    if (ready)
        run_loop(server);
    thread_pool_free(server->io_threads);
    saver_close(&server->saver);
    service_fini(service);
    engine_close(engine);
    return ready ? code_of_stop(server) : EXIT_CANNOT_START;
}

static int watch_events(struct server *server)
{
    int failure = uv_async_init(&server->loop, &server->completions, on_completions);
    for (size_t i = 0; i < COUNT_OF(watched_signals) && failure == 0; i++) {
        failure = uv_signal_init(&server->loop, &server->signals[i]);
        if (failure == 0)
            failure = uv_signal_start(&server->signals[i], on_signal, watched_signals[i]);
    }
    return failure;
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

/* The engine's threads have ended, so none is still inside notify. */
static void close_loop(struct server *server)
{
    monitor_close();
    listeners_close(&server->listeners);
    /* Closing a signal's handle restores its default action, which would spoil the exit code. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
}

enum exit_code server_run(const struct options *options)
{
    static struct server server; /* too large for a small stack */
    server.options = options;
    struct error error;
    if (supervisor_init(&server.supervisor, &error) != STATUS_OK) {
        log_line(LEVEL_ERROR, "%s", error.message);
        return EXIT_CANNOT_START;
    }
    int failure = uv_loop_init(&server.loop);
    server.loop.data = &server;
    if (failure == 0)
        failure = watch_events(&server);
    if (failure != 0) {
        log_line(LEVEL_ERROR, "cannot start the event loop: %s", uv_strerror(failure));
        return EXIT_CANNOT_START;
    }
    const bool listening = listeners_open(&server.listeners, &server.loop, &server.conns, options,
                                          server.supervisor.socket_count);
    const enum exit_code code =
        listening && open_monitor(&server) ? serve(&server) : EXIT_CANNOT_START;
    close_loop(&server);
    supervisor_fini(&server.supervisor);
    return code;
}

#include "client/cli/commands/survey.h"

#include <errno.h>
#include <nanomsg/nn.h>
#include <nanomsg/survey.h>
#include <poll.h>
#include <string.h>

#include "proto/wire/address.h"

/* A survey reaches only those who have already dialled in. */
#define SURVEYS 2

static enum status record(struct census *census, const char *reply, size_t bytes)
{
    struct report report;
    struct error error;
    if (report_decode(reply, bytes, &report, &error) != STATUS_OK) {
        census->cause = error;
        return error.status;
    }
    size_t at = 0;
    while (at < census->count && strcmp(census->reports[at].instance, report.instance) != 0)
        at++;
    if (at == MAX_FLEET)
        return error_set(&census->cause, STATUS_TOO_LARGE, NULL, "at most %d daemons are listed",
                         MAX_FLEET);
    census->count += at == census->count;
    census->reports[at] = report;
    return STATUS_OK;
}

/* Ask, and take replies until the socket's deadline. */
static bool survey_once(int socket, struct census *census)
{
    static const char empty_map[] = "\x80";
    if (nn_send(socket, empty_map, strlen(empty_map), 0) < 0)
        return false;
    for (;;) {
        void *reply = NULL;
        const int bytes = nn_recv(socket, (void *)&reply, NN_MSG, 0);
        if (bytes >= 0) {
            census->ignored += record(census, reply, (size_t)bytes) != STATUS_OK;
            nn_freemsg(reply);
        } else if (nn_errno() != EINTR) {
            return nn_errno() == ETIMEDOUT || nn_errno() == EFSM;
        }
    }
}

static bool listen_at(int socket, struct url url, const struct ip_address *address, int deadline_ms)
{
    const struct {
        int level, name, value;
    } options[] = {{NN_SOL_SOCKET, NN_RCVMAXSIZE, MAX_REPORT_BYTES},
                   {NN_SOL_SOCKET, NN_IPV4ONLY, address->any.sa_family == AF_INET},
                   {NN_SURVEYOR, NN_SURVEYOR_DEADLINE, deadline_ms}};
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        if (nn_setsockopt(socket, options[i].level, options[i].name, &options[i].value,
                          sizeof options[i].value) != 0)
            return false;
    }
    /* libnanomsg binds to no names. */
    address_spell_host(address, &url);
    return nn_bind(socket, URL_TEXT(&url)) >= 0;
}

enum status survey_run(const struct url *url, int wait_ms, struct census *census,
                       struct error *error)
{
    struct ip_address address;
    if (address_resolve(url, &address, error) != STATUS_OK)
        return error->status;
    /* One more share of the time goes first, for the daemons to dial in. */
    const int share_ms = wait_ms / (SURVEYS + 1);
    const int socket = nn_socket(AF_SP, NN_SURVEYOR);
    bool working = socket >= 0 && listen_at(socket, *url, &address, share_ms);
    if (working)
        (void)poll(NULL, 0, share_ms);
    for (int i = 0; i < SURVEYS && working; i++)
        working = survey_once(socket, census);
    const enum status status =
        working ? STATUS_OK
                : error_set(error, STATUS_INTERNAL, NULL, "%s", nn_strerror(nn_errno()));
    if (socket >= 0)
        nn_close(socket);
    return status;
}

#include "daemon/net/listeners.h"

#include "daemon/base/container.h"
#include "daemon/base/log.h"
#include "daemon/base/supervisor.h"

static void accept_from(struct listeners *listeners, struct listener *listener)
{
    const enum transport transport = listener->url.transport;
    const bool is_private = transport == TRANSPORT_TCP && !listeners->may_expose;
    listener->backlogged =
        !conns_accept(listeners->conns, &listener->socket.stream, transport, is_private);
}

static void on_connection(uv_stream_t *stream, int status)
{
    if (status == 0)
        accept_from(stream->data, CONTAINER_OF(stream, struct listener, socket.stream));
}

/* Takes over FD, which listens at URL. */
static enum status add_listener(struct listeners *listeners, const struct url *url, int fd,
                                struct socket_file file, struct error *error)
{
    struct listener *listener = &listeners->all[listeners->count++];
    union stream *socket = &listener->socket;
    listener->url = *url;
    listener->file = file;
    stream_init(socket, listeners->loop, url->transport);
    socket->handle.data = listeners;
    int failure = url->transport == TRANSPORT_TCP ? uv_tcp_open(&socket->tcp, fd)
                                                  : uv_pipe_open(&socket->pipe, fd);
    if (failure == 0)
        failure = uv_listen(&socket->stream, SOMAXCONN, on_connection);
    return failure == 0 ? STATUS_OK
                        : error_set(error, STATUS_INTERNAL, NULL, "%s", uv_strerror(failure));
}

static bool adopt_listener(struct listeners *listeners, int fd)
{
    struct url url;
    struct error error;
    if (endpoint_adopt(fd, listeners->may_expose, &url, &error) == STATUS_OK &&
        add_listener(listeners, &url, fd, (struct socket_file){0}, &error) == STATUS_OK)
        return true;
    log_line(LEVEL_ERROR, "cannot listen on inherited descriptor %d: %s", fd, error.message);
    return false;
}

static bool open_listener(struct listeners *listeners, struct url url)
{
    struct error error;
    int fd = -1;
    if (endpoint_open(&url, listeners->may_expose, &fd, &error) == STATUS_OK &&
        add_listener(listeners, &url, fd, endpoint_file(&url), &error) == STATUS_OK)
        return true;
    char text[URL_TEXT_BYTES];
    log_line(LEVEL_ERROR, "cannot listen on %s: %s", url_format(&url, text), error.message);
    return false;
}

bool listeners_open(struct listeners *listeners, uv_loop_t *loop, struct conns *conns,
                    const struct options *options, int inherited)
{
    *listeners =
        (struct listeners){.loop = loop, .conns = conns, .may_expose = options_may_expose(options)};
    const int own = inherited > 0 && options->listens_by_default ? 0 : options->listen_count;
    if (inherited + own > MAX_LISTENERS) {
        log_line(LEVEL_ERROR, "at most %d endpoints, with those in LISTEN_FDS", MAX_LISTENERS);
        return false;
    }
    for (int i = 0; i < inherited; i++)
        if (!adopt_listener(listeners, SUPERVISOR_FIRST_SOCKET + i))
            return false;
    for (int i = 0; i < own; i++)
        if (!open_listener(listeners, options->listen[i]))
            return false;
    return true;
}

void listeners_retry(struct listeners *listeners)
{
    for (int i = 0; i < listeners->count; i++)
        if (listeners->all[i].backlogged)
            accept_from(listeners, &listeners->all[i]);
}

/* The file goes first: once the socket is dead, another daemon may put its own there. */
void listeners_close(struct listeners *listeners)
{
    for (int i = 0; i < listeners->count; i++) {
        endpoint_remove(&listeners->all[i].url, listeners->all[i].file);
        uv_close(&listeners->all[i].socket.handle, NULL);
    }
    listeners->count = 0;
}

#include "tests/lib/mock.h"

#include <linux/sockios.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "engine/base/arith.h"
#include "proto/wire/frame.h"

struct mock mock;

static char folder[32];
static struct sockaddr_un address;
static int listener, connection;
static pthread_t thread;

static const struct bytes hello = BYTES("\x83\xa2ok\xc3\xa8protocol\x01"
                                        "\xa6limits\x81\xabmax_message\xce\x40\0\0\0");

void mock_write(struct bytes bytes)
{
    const size_t step = mock.trickle ? 1 : bytes.size;
    for (size_t done = 0; done < bytes.size; done += step) {
        send(connection, (const char *)bytes.data + done, step, MSG_NOSIGNAL);
        int unread;
        while (mock.trickle && ioctl(connection, SIOCOUTQ, &unread) == 0 && unread > 0)
            sched_yield();
    }
}

void mock_write_prefix(uint32_t id, int64_t body_bytes)
{
    uint8_t prefix[FRAME_MAX_PREFIX_BYTES];
    const struct frame frame = {frame_id_of(id), body_bytes};
    mock_write((struct bytes){prefix, frame_write(TRANSPORT_IPC, &frame, prefix)});
}

void mock_reply(uint32_t id, struct bytes body)
{
    mock_write_prefix(id, (int64_t)body.size);
    mock_write(body);
}

void mock_hang_up(void)
{
    shutdown(connection, SHUT_RDWR);
}

static bool skip(int64_t bytes)
{
    static char unused[65536];
    while (bytes > 0) {
        const ssize_t got = recv(connection, unused, (size_t)min_i64(bytes, sizeof unused), 0);
        if (got <= 0)
            return false;
        bytes -= got;
    }
    return true;
}

static bool read_request(struct frame *frame)
{
    uint8_t prefix[FRAME_MAX_HEADER_BYTES + FRAME_WORD_BYTES];
    return recv(connection, prefix, sizeof prefix, MSG_WAITALL) == sizeof prefix &&
           frame_parse(TRANSPORT_IPC, prefix, sizeof prefix, frame) == FRAME_READY &&
           skip(frame->body_bytes);
}

static void *serve(void *unused)
{
    while ((connection = accept(listener, NULL, NULL)) >= 0) {
        struct frame frame;
        mock.connections++;
        mock_write(mock.handshake);
        if (skip(FRAME_HANDSHAKE_BYTES) && read_request(&frame) && mock.handshake.size > 0)
            mock_reply(frame_id_number(&frame.id), hello);
        while (read_request(&frame)) {
            mock.requests++;
            mock.request_bytes = frame.body_bytes;
            mock.answer(frame_id_number(&frame.id));
        }
        close(connection);
    }
    return unused;
}

int mock_start(void **state)
{
    (void)state;
    (void)snprintf(folder, sizeof folder, "/tmp/gemmd-mock-XXXXXX");
    if (!mkdtemp(folder))
        return -1;
    mock = (struct mock){.handshake = {frame_handshake(FRAME_DAEMON), FRAME_HANDSHAKE_BYTES}};
    address.sun_family = AF_UNIX;
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
    (void)snprintf(mock.url, sizeof mock.url, "ipc://%s/socket", folder);
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) ||
        listen(listener, 4))
        return -1;
    return pthread_create(&thread, NULL, serve, NULL);
}

int mock_stop(void **state)
{
    (void)state;
    shutdown(listener, SHUT_RDWR);
    pthread_join(thread, NULL);
    close(listener);
    return unlink(address.sun_path) || rmdir(folder);
}

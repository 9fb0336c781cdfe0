#include "bench/service/wire.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define NOTICE_BYTES 64 /* each way, when the operands are in shared memory */

int check_system(int result, const char *call)
{
    if (result < 0)
        caller_fail(call, strerror(errno));
    return result;
}

size_t wire_request_bytes(const struct load *load)
{
    const struct operands operands = operands_of(load->size);
    if (load->shared)
        return NOTICE_BYTES;
    return operands.a_bytes + (load->resident_b ? 0 : operands.b_bytes);
}

size_t wire_reply_bytes(const struct load *load)
{
    return load->shared ? NOTICE_BYTES : operands_of(load->size).d_bytes;
}

bool wire_send(int fd, const char *data, size_t bytes)
{
    for (ssize_t moved; bytes > 0; data += moved, bytes -= (size_t)moved) {
        moved = send(fd, data, bytes, MSG_NOSIGNAL);
        if (moved <= 0)
            return false;
    }
    return true;
}

bool wire_receive(int fd, char *data, size_t bytes)
{
    for (ssize_t moved; bytes > 0; data += moved, bytes -= (size_t)moved) {
        moved = recv(fd, data, bytes, MSG_WAITALL);
        if (moved <= 0)
            return false;
    }
    return true;
}

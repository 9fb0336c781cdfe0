/* A product with no gemmd code at all: a stock libnanomsg REQ socket and msgpack-c.
 *
 *     cc plain_nanomsg.c $(pkg-config --cflags --libs nanomsg msgpack) -o plain_nanomsg
 *     ./plain_nanomsg URL
 *
 * Since its release 6.0, msgpack's name for pkg-config is msgpack-c. */
#include <msgpack.h>
#include <nanomsg/nn.h>
#include <nanomsg/reqrep.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void pack_word(msgpack_packer *packer, const char *word)
{
    msgpack_pack_str_with_body(packer, word, strlen(word));
}

static void pack_matrix(msgpack_packer *packer, const char *key, size_t rows, size_t columns,
                        const float *data)
{
    pack_word(packer, key);
    msgpack_pack_map(packer, 3);
    pack_word(packer, "dtype");
    pack_word(packer, "f32");
    pack_word(packer, "shape");
    msgpack_pack_array(packer, 2);
    msgpack_pack_uint64(packer, rows);
    msgpack_pack_uint64(packer, columns);
    pack_word(packer, "data");
    msgpack_pack_bin_with_body(packer, data, rows * columns * sizeof *data);
}

static int send_request(int socket)
{
    static const float a[] = {1, 2, 3, 4, 5, 6};
    static const float b[] = {7, 8, 9, 10, 11, 12};
    msgpack_sbuffer request;
    msgpack_packer packer;
    msgpack_sbuffer_init(&request);
    msgpack_packer_init(&packer, &request, msgpack_sbuffer_write);
    msgpack_pack_map(&packer, 3);
    pack_word(&packer, "op");
    pack_word(&packer, "gemm");
    pack_matrix(&packer, "a", 2, 3, a);
    pack_matrix(&packer, "b", 3, 2, b);
    const int sent = nn_send(socket, request.data, request.size, 0);
    msgpack_sbuffer_destroy(&request);
    return sent;
}

/* The value of KEY in MAP, or nil. */
static msgpack_object member(msgpack_object map, const char *key)
{
    const msgpack_object wanted = {MSGPACK_OBJECT_STR, {.str = {(uint32_t)strlen(key), key}}};
    for (uint32_t i = 0; map.type == MSGPACK_OBJECT_MAP && i < map.via.map.size; i++) {
        if (msgpack_object_equal(map.via.map.ptr[i].key, wanted))
            return map.via.map.ptr[i].val;
    }
    return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
}

static int print_reply(const char *bytes, size_t size)
{
    float d[2][2];
    msgpack_unpacked reply;
    msgpack_unpacked_init(&reply);
    msgpack_unpack_next(&reply, bytes, size, NULL);
    const msgpack_object data = member(member(reply.data, "d"), "data");
    const bool ok = data.type == MSGPACK_OBJECT_BIN && data.via.bin.size == sizeof d;
    if (ok) {
        memcpy(d, data.via.bin.ptr, sizeof d); /* a bin is not aligned */
        printf("%g %g\n%g %g\n", d[0][0], d[0][1], d[1][0], d[1][1]);
    } else {
        msgpack_object_print(stderr, reply.data);
        (void)fputc('\n', stderr);
    }
    msgpack_unpacked_destroy(&reply);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        (void)fprintf(stderr, "usage: %s URL\n", argv[0]);
        return EXIT_FAILURE;
    }
    /* By default a reply above 1 MiB wedges the socket, and a missing daemon is awaited for ever.
     */
    const int no_limit = -1;
    const int timeout_ms = 10000;
    const int socket = nn_socket(AF_SP, NN_REQ);
    char *reply = NULL;
    int size = -1;
    if (socket >= 0 &&
        nn_setsockopt(socket, NN_SOL_SOCKET, NN_RCVMAXSIZE, &no_limit, sizeof no_limit) == 0 &&
        nn_setsockopt(socket, NN_SOL_SOCKET, NN_RCVTIMEO, &timeout_ms, sizeof timeout_ms) == 0 &&
        nn_connect(socket, argv[1]) >= 0 && send_request(socket) >= 0)
        size = nn_recv(socket, (void *)&reply, NN_MSG, 0);

    int status = EXIT_FAILURE;
    if (size < 0) {
        (void)fprintf(stderr, "%s: %s\n", argv[1], nn_strerror(nn_errno()));
    } else {
        status = print_reply(reply, (size_t)size);
        nn_freemsg(reply);
    }
    if (socket >= 0)
        nn_close(socket);
    return status;
}

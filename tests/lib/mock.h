/* A scripted stand-in for the daemon, on a thread and a socket of its own. It serves one connection
 * at a time, greets it, and blocks in every read and write. There is one for a test program. */
#ifndef TESTS_LIB_MOCK_H
#define TESTS_LIB_MOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct bytes {
    const void *data;
    size_t size;
};

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

struct mock {
    char url[64];
    struct bytes handshake; /* the daemon's, unless a test replaces it */
    /* Runs on the mock's thread for each request after the greeting. */
    void (*answer)(uint32_t id);
    bool trickle; /* send a byte only when the last has been read */
    atomic_int connections, requests;
    atomic_long request_bytes; /* of the latest body */
};

extern struct mock mock;

/* A cmocka test's setup and teardown. Close every client before the teardown. */
int mock_start(void **state);
int mock_stop(void **state);

/* For ANSWER. A client that has gone makes them do nothing. */
void mock_write(struct bytes bytes);
void mock_write_prefix(uint32_t id, int64_t body_bytes);
void mock_reply(uint32_t id, struct bytes body);
void mock_hang_up(void);

#endif

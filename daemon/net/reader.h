/* Turns a connection's bytes into its session's requests. It owns no socket: the caller reads into
 * the space that it offers. Loop thread only.
 *
 * Bytes land in a staging area, so that one read can bring many small frames. A frame is admitted
 * once it is whole or has filled that area, and the rest of a large one goes straight into its own
 * buffer. A peer that announces a frame and sends little thus holds no budget, unless its
 * last frame was long: then only the head of the next is staged, which spares the rest a copy.
 *
 * The caller lends that area for one read, so a few serve any number of readers and stay in the
 * cache. Only bytes that have to wait move to a reader's own. */
#ifndef DAEMON_NET_READER_H
#define DAEMON_NET_READER_H

#include "daemon/base/defaults.h"
#include "daemon/request/session.h"

enum reader_state {
    READER_HANDSHAKE,
    READER_PREFIX,
    READER_BODY,
    READER_SKIP, /* the body of a frame that was refused */
    READER_ENDED /* all further bytes are thrown away */
};

enum reader_result {
    READER_HUNGRY,  /* read more */
    READER_FULL,    /* stop reading until the session wakes its owner */
    READER_YIELDED, /* other connections are due a turn; call again after it */
    READER_BROKEN   /* the peer does not speak the wire, or cannot be answered */
};

struct reader {
    struct session *session;
    enum transport transport;
    enum reader_state state;
    /* If the owner sets it: the answer to the first request, which is also the last. */
    const struct error *turned_away;
    struct frame frame;
    struct buffer *body;
    int64_t missing_bytes; /* of the body being read or skipped */
    int64_t latest_bytes;  /* of the last body that was taken whole */
    int64_t total_bytes, total_frames;
    size_t begin, end; /* what is staged and not yet used */
    char *staging;     /* a lent one only from a read to its run; otherwise the next */
    char own_staging[READER_STAGING_BYTES];
};

void reader_init(struct reader *reader, struct session *session, enum transport transport);

/* Take no more requests, and drop the one that is partly read. Harmless twice. */
void reader_end(struct reader *reader);

/* Where the next bytes go, and in BYTES how many fit: at least one after READER_HUNGRY. That may be
 * in LENT, which has READER_STAGING_BYTES. */
char *reader_space(struct reader *reader, char *lent, size_t *bytes);
/* Record that BYTES have been put there. Descriptors that came with them then go to the
 * session's passed_fds. LENT is free again after reader_run or reader_end. */
void reader_fill(struct reader *reader, size_t bytes);

/* Pass complete requests to the session. */
enum reader_result reader_run(struct reader *reader);

/* Whether the peer has begun something that it has yet to finish. */
bool reader_is_midway(const struct reader *reader);

#endif

/* Descriptors that have come over a connection, until the request that they came with is whole.
 *
 * A read may bring several frames, but ends with the write that carried descriptors. So those
 * belong to the first `attach` that has bytes in the read, or else to its last frame. */
#ifndef DAEMON_STATE_PASSED_FDS_H
#define DAEMON_STATE_PASSED_FDS_H

#include <stdbool.h>

#define DESCRIPTORS_USED_UP "the daemon is out of file descriptors; see its RLIMIT_NOFILE"

/* The descriptors of one request. Only the first is kept open, since more are a mistake. */
struct fd_list {
    int count; /* 2 stands for any more than one */
    int fd;    /* unless COUNT is 0; -1 if the process had no room for it */
};

/* Starts zeroed. */
struct passed_fds {
    struct fd_list earlier; /* from earlier reads, and so for the frame that they left unfinished */
    struct fd_list latest;
    bool read_is_spent; /* set by the reader: no bytes follow the frame that it passes on */
};

/* A read has brought new bytes. Call it before adding that read's descriptors. */
void passed_fds_begin_read(struct passed_fds *passed_fds);
/* Take over FD. */
void passed_fds_add(struct passed_fds *passed_fds, int fd);

/* Hand over the descriptors of the frame that has just become whole. */
struct fd_list passed_fds_take(struct passed_fds *passed_fds, bool is_attach);

/* Close all that PASSED_FDS holds. */
void passed_fds_clear(struct passed_fds *passed_fds);

/* Close and empty FD_LIST. */
void fd_list_close(struct fd_list *fd_list);

#endif

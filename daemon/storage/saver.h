/* The state directory: loading every tenant's tensors at the start, and deciding when each is
 * saved. One save runs at a time, on a thread of libuv's. Without --state-dir nothing happens. Loop
 * thread only. */
#ifndef DAEMON_STORAGE_SAVER_H
#define DAEMON_STORAGE_SAVER_H

#include <uv.h>

#include "daemon/state/service.h"

struct saver {
    struct service *service;
    void (*wake)(struct service *service); /* the jobs that wait for the store */
    const char *path;
    int root;
    int64_t last_folder;
    SLIST_HEAD(, archive) archives;
    STAILQ_HEAD(, archive) due;
    uv_timer_t interval, soon;
    bool is_finishing, has_failed; /* the last saves have begun; one of them has failed */

    /* The save under way. */
    struct archive *archive; /* NULL if there is none */
    struct tenant *tenant;   /* a reference; NULL if it has gone */
    int64_t changes;         /* its store's, when the items were taken */
    bool must_drop;          /* what the archive holds, first */
    struct archive_item *items;
    size_t count;
    struct error error;
    uv_work_t work;
};

/* Lock the directory and load it into SERVICE, whose tokens have been read. Blocks, and logs a
 * failure. Call saver_close either way. */
bool saver_open(struct saver *saver, uv_loop_t *loop, struct service *service,
                const struct options *options, void (*wake)(struct service *service));
/* No save may be under way. Harmless on a zeroed SAVER. */
void saver_close(struct saver *saver);

/* Save TENANT soon. In the end its saved_changes or failed_changes reach its store's changes. */
void saver_ask(struct saver *saver, struct tenant *tenant);

/* After the token file has been read again: remove what was saved of the tenants that have gone. */
void saver_reload(struct saver *saver);

/* Save every tenant for the last time. Call it again until it says that this has ended. */
bool saver_finish(struct saver *saver);

#endif

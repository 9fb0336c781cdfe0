/* Threads that share the copying of one call. They end with it, so that a fork or an exit between
 * calls meets none. One thread drives a team, and works too. */
#ifndef CLIENT_BLAS_TEAM_H
#define CLIENT_BLAS_TEAM_H

#include <pthread.h>

#include "client/blas/product.h"

#define TEAM_MAX_HELPERS 15

typedef void team_work(const void *context, struct range lines);

struct team {
    pthread_t helpers[TEAM_MAX_HELPERS];
    int helper_count;

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t posted, finished;
    bool stopping;
    team_work *work;
    const void *context;
    struct range unclaimed;
    int64_t share, unfinished; /* in lines */
};

/* Start as many threads as copying BYTES repays, or fewer if they cannot be had. */
void team_init(struct team *team, int64_t bytes);
void team_fini(struct team *team);

/* Do WORK on each of LINES lines, of about LINE_BYTES, and return when all are done. */
void team_run(struct team *team, team_work *work, const void *context, int64_t lines,
              int64_t line_bytes);

#endif

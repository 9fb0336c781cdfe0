/* One request, from its bytes to its answer: what it needs, what it holds and what it does. The
 * session decides when each stage happens, and job_plan.c, job_start.c and job_answer.c hold the
 * later ones. Loop thread only. */
#ifndef DAEMON_REQUEST_JOB_H
#define DAEMON_REQUEST_JOB_H

#include "daemon/request/dataflow.h"
#include "daemon/request/decode_cache.h"
#include "daemon/state/service.h"
#include "proto/wire/frame.h"

/* A bound on an answer apart from its tensors and steps. */
#define PLAIN_ANSWER_BYTES 2048

/* As a time of clock_ns. */
#define NEVER INT64_MAX

/* A reply on its way out. It outlives its job, which is far larger. */
struct answer {
    struct frame_id id;
    uint8_t prefix[FRAME_MAX_PREFIX_BYTES]; /* for the connection to fill */
    size_t prefix_bytes;
    struct reply reply;
    struct buffer *result; /* holds the reply's payload; may be NULL */
    int64_t charge;        /* bytes of the output budget */
    int64_t resends;       /* how many more times it is to be sent */
    bool is_early;         /* it has not waited for room, so it keeps its place in the window */
    STAILQ_ENTRY(answer) link;
};

STAILQ_HEAD(answers, answer);

enum job_state {
    JOB_WAITING, /* holds nothing but its request and the regions that it names */
    JOB_STARTED, /* holds all that it needs; a put by rows waits here for readers, a save for the
                    disk */
    JOB_RUNNING  /* the engine has it */
};

struct job {
    /* The session's. */
    struct session *session;
    TAILQ_ENTRY(job) link;
    enum job_state state;
    enum status stop;          /* why it is to end early, if it is */
    const struct job *blocker; /* the earlier job that this one waits for */
    int64_t charge;            /* bytes of the input budget */
    int64_t padding;           /* of its body, in the account of memory */
    bool orphaned;             /* its client has gone */
    int64_t lingers_until_ns;  /* NEVER until then */

    struct dataflow dataflow;
    int node_count;    /* how many of the dataflow's nodes can run */
    struct error halt; /* why the next cannot; STATUS_OK if there is no next */
    bool surveys;      /* its answer depends on every name */
    bool multiplied;   /* it has ended, and finished a product */
    struct footprint footprint;

    struct service *service;
    struct tenant *tenant;   /* a reference; NULL if the job was refused before it had one */
    uint64_t grant;          /* the serial of the token that admitted it; 0 if none was needed */
    bool relayed;            /* its connection is not its client's own */
    struct ticket ticket;    /* for its `once` key */
    struct regions *regions; /* its connection's */
    int64_t arrived_ns, deadline_ns;
    struct error error; /* why nothing runs; in the end, what the answer says */
    struct answer *answer;
    struct buffer *body; /* held until job_free: the request's names and inline data lie in it */
    int64_t body_bytes;
    struct request request;

    /* Held from job_start on. */
    struct slot *slots;
    struct resident *scratch;
    struct growth promised;
    int64_t changes; /* of `save`: how many of its store's must be durable */

    struct task task; /* without steps where the engine has nothing to do */
};

TAILQ_HEAD(jobs, job);

/* A job with no request yet. NULL when memory has run out. */
struct job *job_new(struct service *service, struct regions *regions, const struct frame_id *id);
/* Release all that JOB holds, leaving names as they are. The engine must not have it. */
void job_free(struct job *job);

/* Take over the reference to BODY and decode its first BYTES. A failure, here or at any later
 * stage, is kept in the job's error and becomes its answer. */
void job_decode(struct job *job, struct decode_cache *decode_cache, struct buffer *body,
                int64_t bytes);
/* Free the body of a job that has failed. */
void job_drop_body(struct job *job);
/* Make a decoded job TENANT's, and put it in line for its `once` key. Without this it must fail. */
void job_adopt(struct job *job, struct tenant *tenant);
/* Do what a decoded job does to its connection's regions, which is never put off: attach FD_LIST,
 * the descriptors that came with it; detach; or refer to those that its tensors lie in. A relayed
 * job that needs a region or a lease of its connection fails. */
void job_use_regions(struct job *job, const struct fd_list *fd_list);
/* Free what decoding took that JOB will not use, and return the bytes it keeps beyond the body. */
int64_t job_trim(struct job *job);

/* Whether JOB uses a name that another job is changing in a way that it must wait for. */
bool job_is_contended(const struct job *job);

/* A request checked against the store as it is now. */
struct job_plan {
    struct error error, halt; /* as a job's */
    int node_count;
    bool over_quota;       /* HALT is one that freeing tensors could cure */
    bool crowded_out;      /* and that only the promises to started jobs cause */
    bool awaits_writer;    /* it would keep a tensor whose room a started job counts on */
    struct slot *slots;    /* they lie in the job's nodes */
    bool takes_memory;     /* for tensors, or keeps it from being given back */
    int64_t tensor_bytes;  /* of the new tensors, beside any that they replace, and the scratch */
    int64_t scratch_bytes; /* for copies within a tensor, and for `lapack` */
    struct growth growth;  /* the most, after any node */
    int64_t answer_bytes;  /* at most, with the host memory that computing it takes */
};

/* Takes nothing, so a job that has to wait is planned again later. */
void job_plan(struct job *job, struct job_plan *plan);
/* Make PLAN one that runs nothing, and answers with its error. */
void plan_refuse(struct job_plan *plan);

/* Take what PLAN, which was just made, needs, and fill the task's steps. */
void job_start(struct job *job, const struct job_plan *plan);

/* Give back what job_start took, if anything. For job_free. */
void job_release(struct job *job);

void job_fail_for_memory(struct job *job);
/* Fill ERROR with the answer to a job that ends early for CAUSE. */
void job_explain_stop(enum status cause, struct error *error);

/* Whether a started job must hold back its steps, as they overwrite what others still read. */
bool job_awaits_readers(const struct job *job);

/* Whether a started `save` has yet to succeed or fail. */
bool job_awaits_save(const struct job *job);

/* Apply the effect on names of a started job whose steps are done, and hand over its answer. */
struct answer *job_conclude(struct job *job);

/* The memory that ANSWER holds. */
int64_t answer_bytes(const struct answer *answer);
/* NULL does nothing. */
void answer_free(struct answer *answer);

#endif

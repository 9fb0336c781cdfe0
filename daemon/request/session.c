#include "daemon/request/session.h"

#include <assert.h>

#include "daemon/base/container.h"

static void set_payer(struct session *session, struct tenant *payer)
{
    account_move(&session->input, &payer->input);
    account_move(&session->output, &payer->output);
    session->upload.tenant = session->start.tenant = payer->number;
    tenant_unref(session->payer);
    session->payer = tenant_ref(payer);
}

void session_find_payer(struct session *session)
{
    struct tenant *payer = access_payer(&session->access);
    if (payer != session->payer)
        set_payer(session, payer);
}

void session_init(struct session *session, struct service *service, void (*wake)(void *context),
                  void *context)
{
    struct tenant *everyone = &service->tenants.everyone;
    *session = (struct session){.service = service,
                                .alarm_ns = NEVER,
                                .decode_cache.total_bytes = &service->decode_cache_bytes,
                                .upload = {.wake = wake, .context = context},
                                .start = {.wake = wake, .context = context},
                                .wake = wake,
                                .context = context};
    TAILQ_INIT(&session->jobs);
    STAILQ_INIT(&session->answers);
    account_init(&session->input, &service->input, &everyone->input, wake, context);
    account_init(&session->output, &service->output, &everyone->output, wake, context);
    service->session_count++;
    LIST_INSERT_HEAD(&service->sessions, session, link);
    access_begin(&session->access, service, &session->regions);
    set_payer(session, everyone);
}

static bool must_follow(const struct job *job, const struct job *earlier)
{
    if (job->tenant != earlier->tenant)
        return false;
    const bool has_started = earlier->state != JOB_WAITING;
    return (job->surveys && earlier->dataflow.writes) ||
           (job->dataflow.writes && earlier->surveys && !has_started) ||
           dataflow_must_follow(&job->dataflow, &earlier->dataflow, has_started);
}

static bool may_make_room(const struct job *job, const struct job *earlier)
{
    (void)job;
    return earlier->dataflow.writes || earlier->promised.bytes > 0;
}

/* Make JOB wait for the latest earlier job of which BLOCKS holds, and say whether there is one. */
static bool wait_behind(struct job *job,
                        bool (*blocks)(const struct job *job, const struct job *earlier))
{
    const struct job *earlier = TAILQ_PREV(job, jobs, link);
    while (earlier && !blocks(job, earlier))
        earlier = TAILQ_PREV(earlier, jobs, link);
    job->blocker = earlier;
    return earlier != NULL;
}

static bool uses_names(const struct job *job)
{
    return job->dataflow.name_count > 0 || job->surveys;
}

static void unblock_followers(const struct job *job)
{
    if (!uses_names(job) && job->footprint.count == 0)
        return;
    for (struct job *later = TAILQ_NEXT(job, link); later; later = TAILQ_NEXT(later, link))
        if (later->blocker == job)
            later->blocker = NULL;
}

void session_contend(struct session *session)
{
    if (!session->contending)
        TAILQ_INSERT_TAIL(&session->service->contenders, session, contender_link);
    session->contending = true;
}

static void stop_contending(struct session *session)
{
    if (session->contending)
        TAILQ_REMOVE(&session->service->contenders, session, contender_link);
    session->contending = false;
}

void session_wake_contenders(struct service *service)
{
    while (!TAILQ_EMPTY(&service->contenders)) {
        struct session *session = TAILQ_FIRST(&service->contenders);
        stop_contending(session);
        session->wake(session->context);
    }
}

/* Record that ANSWER, for which the budget has been charged, takes BYTES from now on. */
static void set_charge(struct session *session, struct answer *answer, int64_t bytes)
{
    session->service->memory.padding_bytes +=
        memory_padding(bytes) - memory_padding(answer->charge);
    account_give(&session->output, answer->charge);
    answer->charge = bytes;
}

/* Other sessions are woken first, so that they get their turn at a name. */
void session_drop(struct job *job)
{
    struct session *session = job->session;
    if (uses_names(job))
        session_wake_contenders(session->service);
    unblock_followers(job);
    TAILQ_REMOVE(&session->jobs, job, link);
    session->job_count--;
    session->service->job_count--;
    session->service->running_count -= job->state == JOB_RUNNING;
    if (job->state == JOB_WAITING)
        session->service->memory.waiting_bytes -= job->charge + job->padding;
    session->service->memory.padding_bytes -= job->padding;
    account_give(&session->input, job->charge);
    if (job->answer)
        set_charge(session, job->answer, 0);
    job_free(job);
    memory_update(&session->service->memory);
    session->wake(session->context);
}

static void finish(struct job *job)
{
    struct session *session = job->session;
    struct answer *answer = job_conclude(job);
    if (resends_may_repeat(&session->resends, job, answer) &&
        (answer->resends > 0 || (session->has_input && session->has_input(session->context))))
        resends_keep(&session->resends, job, answer);
    account_charge(&session->output, answer_bytes(answer));
    set_charge(session, answer, answer_bytes(answer));
    STAILQ_INSERT_TAIL(&session->answers, answer, link);
    session_drop(job);
}

void session_answer_now(struct job *job)
{
    if (job->stop != STATUS_OK)
        job_explain_stop(job->stop, &job->error);
    job->answer->is_early = true;
    job->session->early_count++;
    finish(job);
}

/* On one of the engine's threads. */
static void on_task_done(struct task *task)
{
    struct service *service = CONTAINER_OF(task, struct job, task)->service;
    mpsc_list_push(&service->finished, task);
    service->notify(service);
}

void session_collect(struct service *service)
{
    for (struct task *task = mpsc_list_take_all(&service->finished), *next; task; task = next) {
        next = task->next;
        finish(CONTAINER_OF(task, struct job, task));
    }
}

enum start_result {
    ATTEMPT_STARTED,
    ATTEMPT_BLOCKED,
    /* With these two it is in a line, where later jobs must not take its place. */
    ATTEMPT_NO_MEMORY,
    ATTEMPT_NO_ROOM /* for its answer */
};

static bool shares_bytes(const struct job *job, const struct job *earlier)
{
    return footprints_conflict(&job->footprint, &earlier->footprint);
}

/* Whether started jobs, of any session, hold quota that JOB needs and that they may give back. */
static bool must_wait_for_quota(const struct job *job, const struct job_plan *plan)
{
    if (plan->awaits_writer || (plan->crowded_out && job->tenant->borrowers > 0))
        return true;
    return plan->takes_memory && store_is_overdrawn(&job->tenant->store);
}

/* Start JOB as PLAN says, if memory and the budget allow. It stands in one line at a time. */
static enum start_result take_room(struct job *job, struct job_plan *plan)
{
    struct session *session = job->session;
    struct memory *memory = &session->service->memory;
    const enum room room =
        memory_ask_for_job(memory, &session->start, plan->tensor_bytes, plan->answer_bytes);
    if (room == ROOM_LATER) {
        account_withdraw(&session->output);
        return ATTEMPT_NO_MEMORY;
    }
    if (room == ROOM_NONE && wait_behind(job, may_make_room))
        return ATTEMPT_BLOCKED;
    if (room == ROOM_NONE) {
        memory_refuse(memory, "the work", &plan->error);
        plan_refuse(plan);
    }
    if (!account_take(&session->output, plan->answer_bytes))
        return ATTEMPT_NO_ROOM;
    job->answer->charge = plan->answer_bytes;
    memory->padding_bytes += memory_padding(plan->answer_bytes);
    job_start(job, plan);
    job->state = JOB_STARTED;
    memory->waiting_bytes -= job->charge + job->padding;
    memory_update(memory);
    unblock_followers(job);
    return ATTEMPT_STARTED;
}

static enum start_result try_to_start(struct job *job)
{
    struct session *session = job->session;
    if (job->blocker || (uses_names(job) && wait_behind(job, must_follow)))
        return ATTEMPT_BLOCKED;
    if (once_must_wait(&job->ticket) || job_is_contended(job)) {
        session_contend(session);
        return ATTEMPT_BLOCKED;
    }
    struct job_plan plan;
    job_plan(job, &plan);
    if (job->footprint.count > 0 && plan.node_count > 0 && wait_behind(job, shares_bytes))
        return ATTEMPT_BLOCKED;
    /* An earlier job may be about to make room. */
    if (plan.over_quota && wait_behind(job, may_make_room))
        return ATTEMPT_BLOCKED;
    if (must_wait_for_quota(job, &plan)) {
        session_contend(session);
        return ATTEMPT_BLOCKED;
    }
    return take_room(job, &plan);
}

/* May free JOB. */
static void try_to_run(struct job *job)
{
    struct session *session = job->session;
    if (job->task.step_count == 0 && !job_awaits_save(job)) {
        finish(job);
    } else if (job_awaits_save(job) || job_awaits_readers(job)) {
        session_contend(session);
    } else {
        job->state = JOB_RUNNING;
        session->service->running_count++;
        job->task.done = on_task_done;
        engine_submit(session->service->engine, &job->task);
    }
}

void session_advance(struct session *session)
{
    session_end_expired(session);
    enum start_result last = ATTEMPT_BLOCKED;
    for (struct job *job = TAILQ_FIRST(&session->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->state == JOB_WAITING && job->stop != STATUS_OK) {
            session_end_waiting(job);
            continue;
        }
        if (job->state == JOB_WAITING && last != ATTEMPT_NO_MEMORY && last != ATTEMPT_NO_ROOM)
            last = try_to_start(job);
        if (job->state == JOB_STARTED)
            try_to_run(job);
    }
    if (last != ATTEMPT_NO_MEMORY)
        memory_withdraw(&session->service->memory, &session->start);
    if (last != ATTEMPT_NO_ROOM)
        account_withdraw(&session->output);
}

static int64_t request_charge(int64_t body_bytes)
{
    return body_bytes + (int64_t)sizeof(struct job);
}

bool session_could_admit(const struct session *session, int64_t bytes)
{
    return memory_could_fit_upload(&session->service->memory, request_charge(bytes));
}

void session_withdraw(struct session *session)
{
    account_withdraw(&session->input);
    memory_withdraw(&session->service->memory, &session->upload);
}

/* A stranger must read its answers before they draw on a share. */
static bool has_room(const struct session *session, int window)
{
    return session->job_count + session->early_count < window &&
           (!access_is_stranger(&session->access) ||
            session->output.held <= session->output.budget->reserve / 2);
}

bool session_admit(struct session *session, int64_t bytes)
{
    struct memory *memory = &session->service->memory;
    if (!has_room(session, SESSION_WINDOW)) {
        session_withdraw(session);
        return false;
    }
    if (!memory_ask_for_upload(memory, &session->upload, request_charge(bytes)) ||
        !account_take(&session->input, request_charge(bytes)))
        return false;
    memory->padding_bytes += memory_padding(bytes);
    memory_update(memory);
    return true;
}

/* It is answered on arrival, so only its answer stays. */
bool session_admit_cancel(struct session *session, const char *body, int64_t bytes)
{
    if (!has_room(session, 2 * SESSION_WINDOW) ||
        !request_is_cancel(body, (size_t)bytes, &session->service->limits))
        return false;
    session_withdraw(session);
    account_charge(&session->input, request_charge(bytes));
    session->service->memory.padding_bytes += memory_padding(bytes);
    return true;
}

/* What stays of the admission is that of an empty body. */
static void give_back_body(struct session *session, int64_t bytes)
{
    account_give(&session->input, bytes);
    session->service->memory.padding_bytes -= memory_padding(bytes);
}

void session_retract(struct session *session, int64_t bytes)
{
    give_back_body(session, bytes);
    account_give(&session->input, request_charge(0));
    memory_update(&session->service->memory);
}

static void add_job(struct session *session, struct job *job, int64_t body_bytes)
{
    const int64_t decoded_bytes = job_trim(job);
    account_charge(&session->input, decoded_bytes);
    job->charge = request_charge(body_bytes) + decoded_bytes;
    job->padding = memory_padding(body_bytes);
    job->session = session;
    TAILQ_INSERT_TAIL(&session->jobs, job, link);
    session->job_count++;
    session->service->job_count++;
    session->service->totals.requests++;
    session->service->memory.waiting_bytes += job->charge + job->padding;
    memory_update(&session->service->memory);
    if (job->deadline_ns < session->alarm_ns) {
        session->alarm_ns = job->deadline_ns;
        session->wake(session->context);
    }
    if (job->request.op == OP_CANCEL)
        session_answer_now(job);
    else if (!session->output.refused && !session->start.line &&
             try_to_start(job) == ATTEMPT_STARTED)
        try_to_run(job);
}

/* A batch is far larger decoded than on the wire, and has been admitted by its size there. */
static void refuse_if_crowded(const struct session *session, struct job *job)
{
    const struct account *input = &session->input;
    if (job->request.batch && account_is_crowded(input) &&
        input->held + request_owned_bytes(&job->request) > input->budget->reserve)
        error_set(&job->error, STATUS_BUSY, NULL,
                  "other requests fill the daemon's buffers: send this batch again later, or see "
                  "--max-buffered");
}

void session_end_lease(struct session *session)
{
    if (!session->lessor)
        return;
    lease_end(&session->lease);
    tenant_unref(session->lessor);
    session->lessor = NULL;
    memory_update(&session->service->memory);
    session_wake_contenders(session->service);
}

/* A lease outlasts its token, so that tokens can be changed, but serves one tenant. */
static int64_t hold_lease(struct session *session, struct tenant *tenant)
{
    if (session->lessor != tenant) {
        session_end_lease(session);
        session->lessor = tenant_ref(tenant);
        lease_open(&session->lease, &tenant->store);
    }
    return session->lease.id;
}

static bool absorb_resend(struct session *session, const struct frame *frame, struct buffer *body)
{
    if (!resends_absorb(&session->resends, &session->jobs, &session->answers, frame,
                        buffer_data(body)))
        return false;
    struct fd_list unwanted = passed_fds_take(&session->passed_fds, false);
    fd_list_close(&unwanted);
    buffer_unref(body);
    session_retract(session, frame->body_bytes);
    session->service->totals.requests++;
    session->service->totals.repeats++;
    session->wake(session->context);
    return true;
}

bool session_receive(struct session *session, const struct frame_id *id, struct buffer *body,
                     int64_t bytes)
{
    if (absorb_resend(session, &(struct frame){*id, bytes}, body))
        return true;
    struct job *job = job_new(session->service, &session->regions, id);
    if (!job) {
        buffer_unref(body);
        session_retract(session, bytes);
        return false;
    }
    job_decode(job, &session->decode_cache, body, bytes);
    refuse_if_crowded(session, job);
    access_check(&session->access, job);
    session_find_payer(session);
    struct fd_list fd_list = passed_fds_take(&session->passed_fds, job->request.op == OP_ATTACH);
    job_use_regions(job, &fd_list);
    fd_list_close(&fd_list);
    if (job->error.status == STATUS_OK && job->request.op == OP_LEASE)
        job->request.lease = hold_lease(session, job->tenant);
    if (job->error.status == STATUS_OK && job->request.op == OP_CANCEL)
        job->request.id = session_end_cancelled(session, job);
    /* Behind a relay, a stranger's request may wait for as long as tenants' replies do. */
    if (!job->tenant) {
        job_drop_body(job);
        give_back_body(session, bytes);
    }
    add_job(session, job, job->body_bytes);
    return true;
}

bool session_refuse(struct session *session, const struct frame_id *id, int64_t bytes,
                    const struct error *error)
{
    resends_forget(&session->resends);
    struct job *job = job_new(session->service, &session->regions, id);
    if (!job) {
        session_retract(session, bytes);
        return false;
    }
    job->error = *error;
    add_job(session, job, bytes);
    return true;
}

void session_release(struct session *session, struct answer *answer)
{
    if (!session->abandoned && answer->resends-- > 0) {
        STAILQ_INSERT_HEAD(&session->answers, answer, link);
        return;
    }
    session->early_count -= answer->is_early;
    set_charge(session, answer, 0);
    resends_release(&session->resends, answer);
    memory_update(&session->service->memory);
}

void session_abandon(struct session *session)
{
    session_withdraw(session);
    account_withdraw(&session->output);
    memory_withdraw(&session->service->memory, &session->start);
    session->abandoned = true;
    resends_forget(&session->resends);
    stop_contending(session);
    passed_fds_clear(&session->passed_fds);
    regions_detach_all(&session->regions);
    memory_update(&session->service->memory);
    session_end_orphans(session);
    session_end_lease(session);
    while (!STAILQ_EMPTY(&session->answers)) {
        struct answer *answer = STAILQ_FIRST(&session->answers);
        STAILQ_REMOVE_HEAD(&session->answers, link);
        session_release(session, answer);
    }
}

bool session_is_idle(const struct session *session)
{
    return session->job_count == 0 && STAILQ_EMPTY(&session->answers);
}

void session_fini(struct session *session)
{
    assert(session_is_idle(session) && session->input.held == 0 && session->output.held == 0);
    session_abandon(session);
    access_end(&session->access);
    tenant_unref(session->payer);
    decode_cache_fini(&session->decode_cache);
    LIST_REMOVE(session, link);
    session->service->session_count--;
}

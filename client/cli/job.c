#include "client/cli/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/progress.h"
#include "client/cli/scratch.h"
#include "client/cli/slices.h"
#include "engine/model/arith.h"

/* One try at a job, with what it has borrowed. */
struct attempt {
    struct job *job;
    struct gemmd *client;
    int64_t most_bytes; /* to send or receive in one message, where the daemon would take more */
    struct gemmd_tensor tensors[ROLE_D];
    void *buffers[ROLE_D];
    struct scratch scratch;
    bool stored; /* the operand went straight to the job's name */
};

/* A buffer that the daemon has mapped, or NULL. */
static void *share(struct gemmd *client, int64_t bytes)
{
    void *buffer = NULL;
    if (gemmd_buffer_alloc(client, (size_t)bytes, &buffer) == GEMMD_OK &&
        gemmd_buffer_share(client, buffer) == GEMMD_OK)
        return buffer;
    gemmd_buffer_free(client, buffer);
    return NULL;
}

static bool move_to_buffer(struct attempt *attempt, int index)
{
    const struct operand *operand = &attempt->job->operands[index];
    const int64_t bytes = view_span_bytes(&operand->view);
    char *buffer = share(attempt->client, bytes);
    if (!buffer)
        return false;
    for (int64_t done = 0; done < bytes; done += SLICE_BYTES) {
        progress_show("sending", operand->label, done, bytes);
        memcpy(buffer + done, (const char *)operand->tensor.data + done,
               (size_t)min_i64(SLICE_BYTES, bytes - done));
    }
    attempt->buffers[index] = buffer;
    attempt->tensors[index].data = buffer;
    return true;
}

static void use_resident(struct attempt *attempt, int index, const char *name)
{
    const uint64_t flags = attempt->tensors[index].flags;
    attempt->tensors[index] = gemmd_resident(name);
    attempt->tensors[index].flags = flags;
}

/* Whether JOB only copies its operand to a name that nothing has yet. Slices can then go straight
 * there, which takes half the memory. */
static bool fills_new_name(const struct job *job)
{
    if (job->request || !job->name || strlen(job->name) >= NAME_BYTES)
        return false;
    /* Asking for no rows finds out without listing every tensor. */
    struct gemmd_tensor nothing = gemmd_resident(job->name);
    nothing.rows = (const int64_t[]){0, 0};
    const struct gemmd_output nowhere =
        output_like(&(struct view){.dtype = DTYPE_F32, .rank = 1}, &(float){0});
    return gemmd_get(job->link->client, &nothing, &nowhere) == GEMMD_ENOT_FOUND;
}

static int move_to_resident(struct attempt *attempt, int index)
{
    const struct job *job = attempt->job;
    attempt->stored = fills_new_name(job);
    const char *name = scratch_add(&attempt->scratch, attempt->stored ? job->name : NULL);
    use_resident(attempt, index, name);
    return slices_send(job->link, &job->operands[index], name);
}

/* Take the largest operands out of the message until the others fit. */
static int place_operands(struct attempt *attempt)
{
    const struct job *job = attempt->job;
    const int64_t room = min_i64(request_room(job->link), attempt->most_bytes);
    for (;;) {
        int64_t total = 0;
        int64_t most = 0;
        int largest = 0;
        for (int i = 0; i < job->operand_count; i++) {
            const bool travels = attempt->tensors[i].data && !attempt->buffers[i];
            const int64_t bytes = travels ? view_span_bytes(&job->operands[i].view) : 0;
            total += bytes;
            largest = bytes > most ? i : largest;
            most = max_i64(most, bytes);
        }
        if (total <= room || job->operands[largest].view.rank == 0)
            return GEMMD_OK;
        const int code = move_to_buffer(attempt, largest) ? 0 : move_to_resident(attempt, largest);
        progress_clear();
        if (code)
            return code;
    }
}

/* A copy converts by itself. Any other request needs its residents in the right type. */
static int convert_residents(struct attempt *attempt)
{
    const struct job *job = attempt->job;
    int code = GEMMD_OK;
    for (int i = 0; i < job->operand_count && job->request && !code; i++) {
        struct gemmd_tensor source = job->operands[i].tensor;
        if (!source.name || source.dtype == job->operands[i].view.dtype)
            continue;
        struct gemmd_output output = gemmd_output_resident(scratch_add(&attempt->scratch, NULL));
        output.dtype = job->operands[i].view.dtype;
        source.flags = 0;
        code = gemmd_get(attempt->client, &source, &output);
        use_resident(attempt, i, output.name);
    }
    return code;
}

static int send_request(struct attempt *attempt, const struct gemmd_output *output)
{
    struct job *job = attempt->job;
    if (scratch_interrupted())
        return SLICES_INTERRUPTED;
    if (job->request)
        return job->request(job, attempt->tensors, output);
    return gemmd_get(attempt->client, attempt->tensors, output);
}

static int store_result(struct attempt *attempt, const char *name)
{
    struct gemmd_output output = gemmd_output_resident(name);
    output.dtype = attempt->job->result.dtype;
    return send_request(attempt, &output);
}

static int fetch_in_slices(struct attempt *attempt)
{
    struct job *job = attempt->job;
    if (!job->request && attempt->tensors[0].name)
        return slices_receive(job->link, attempt->tensors, job->operands[0].label, &job->result,
                              job->data);
    const struct gemmd_tensor kept = gemmd_resident(scratch_add(&attempt->scratch, NULL));
    const int code = store_result(attempt, kept.name);
    return code ? code : slices_receive(job->link, &kept, "the result", &job->result, job->data);
}

struct view job_indices_view(const struct job *job)
{
    struct view view = job->result;
    view.dtype = DTYPE_I32;
    return view;
}

static int64_t indices_bytes(const struct job *job)
{
    const struct view view = job_indices_view(job);
    return job->ranks ? view_span_bytes(&view) : 0;
}

static int refuse_memory(struct job *job, int64_t bytes)
{
    char size[SIZE_TEXT_BYTES];
    (void)snprintf(job->message, sizeof job->message, "no memory here for a result of %s",
                   size_text(bytes, size));
    return GEMMD_ENO_MEMORY;
}

static int allocate_indices(struct job *job)
{
    job->indices = malloc((size_t)max_i64(indices_bytes(job), 1));
    return job->indices ? GEMMD_OK : refuse_memory(job, indices_bytes(job));
}

static int fetch_result(struct attempt *attempt)
{
    struct job *job = attempt->job;
    const int64_t bytes = view_span_bytes(&job->result);
    const int64_t room = reply_room(job->link) - indices_bytes(job);
    const bool large = job->result.rank > 0 && bytes > min_i64(room, attempt->most_bytes);
    const bool shareable = bytes <= gemmd_value_int(job->link->hello, "limits.max_shared", 0);
    job->data = large && shareable ? share(attempt->client, bytes) : NULL;
    job->shared = job->data != NULL;
    if (!job->data)
        job->data = malloc((size_t)max_i64(bytes, 1));
    if (!job->data)
        return refuse_memory(job, bytes);
    if (large && !job->shared)
        return fetch_in_slices(attempt);
    const struct gemmd_output output = output_like(&job->result, job->data);
    return send_request(attempt, &output);
}

static int try_job(struct job *job, int64_t most_bytes)
{
    struct attempt attempt = {.job = job, .client = job->link->client, .most_bytes = most_bytes};
    for (int i = 0; i < job->operand_count; i++)
        attempt.tensors[i] = job->operands[i].tensor;
    job->message[0] = '\0';
    int code = job->ranks ? allocate_indices(job) : GEMMD_OK;
    if (!code)
        code = convert_residents(&attempt);
    if (!code)
        code = place_operands(&attempt);
    if (!code && !attempt.stored)
        code = job->name ? store_result(&attempt, job->name) : fetch_result(&attempt);
    if (code && !job->message[0])
        (void)snprintf(job->message, sizeof job->message, "%s",
                       gemmd_error_message(attempt.client));
    progress_clear();
    scratch_end(&attempt.scratch, attempt.client, attempt.stored && !code);
    for (int i = 0; i < job->operand_count; i++)
        gemmd_buffer_free(attempt.client, attempt.buffers[i]);
    return code;
}

/* Whether the first try may have used residents where messages would have done. */
static bool sliced_by_choice(const struct job *job)
{
    int64_t sent = 0;
    for (int i = 0; i < job->operand_count; i++)
        sent += job->operands[i].tensor.data ? view_span_bytes(&job->operands[i].view) : 0;
    return sent > SLICE_BYTES || (!job->name && view_span_bytes(&job->result) > SLICE_BYTES);
}

int job_run(struct job *job)
{
    const int code = try_job(job, SLICE_BYTES);
    if ((code != GEMMD_ENO_MEMORY && code != GEMMD_ETOO_LARGE) || !sliced_by_choice(job))
        return code;
    job_fini(job);
    return try_job(job, INT64_MAX);
}

void job_fini(struct job *job)
{
    if (job->shared)
        gemmd_buffer_free(job->link->client, job->data);
    else
        free(job->data);
    gemmd_value_free(job->reply);
    free(job->indices);
    job->data = NULL;
    job->indices = NULL;
    job->reply = NULL;
    job->shared = false;
}

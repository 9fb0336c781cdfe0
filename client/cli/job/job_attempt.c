/* One try at a job: getting its tensors to the daemon, the request, and getting the result back. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/job/job.h"
#include "client/cli/job/range_check.h"
#include "client/cli/progress.h"
#include "client/lib/base/split.h"

/* From this size on, shared memory repays attaching it, and a transfer shows its progress. */
#define LARGE_BYTES (INT64_C(32) << 20)
/* Of residents, that a request leaves room for. */
#define MAX_NAMES 8

struct job_attempt {
    struct cli_job *job;
    struct gemmd *client;
    const int64_t *if_version;
    struct gemmd_tensor tensors[ROLE_D];
    void *buffers[ROLE_D];
    char temporaries[ROLE_COUNT][NAME_BYTES]; /* by role; empty if there is none */
};

static int64_t limit(const struct job_attempt *attempt, const char *path)
{
    return gemmd_value_int(attempt->job->link->hello, path, 0);
}

/* A buffer that the daemon has mapped, or NULL. */
static void *share(const struct job_attempt *attempt, int64_t bytes)
{
    void *buffer = NULL;
    if (bytes <= limit(attempt, "limits.max_shared") &&
        gemmd_buffer_alloc(attempt->client, (size_t)bytes, &buffer) == GEMMD_OK &&
        gemmd_buffer_share(attempt->client, buffer) == GEMMD_OK)
        return buffer;
    gemmd_buffer_free(attempt->client, buffer);
    return NULL;
}

static bool move_to_buffer(struct job_attempt *attempt, int index, int64_t bytes)
{
    const char *data = attempt->tensors[index].data;
    char *buffer = share(attempt, bytes);
    for (int64_t done = 0; buffer && done < bytes; done += LARGE_BYTES) {
        const int64_t step = min_i64(LARGE_BYTES, bytes - done);
        memcpy(buffer + done, data + done, (size_t)step);
        progress_advance(NULL, (uint64_t)step, 0);
    }
    if (buffer)
        attempt->tensors[index].data = attempt->buffers[index] = buffer;
    return buffer != NULL;
}

/* Have the operand at INDEX come from NAME. Returns it as it was, but not transposed. */
static struct gemmd_tensor replace_tensor(struct job_attempt *attempt, int index, const char *name)
{
    struct gemmd_tensor source = attempt->tensors[index];
    attempt->tensors[index] = gemmd_resident(name);
    attempt->tensors[index].dtype = attempt->job->operands[index].view.dtype;
    attempt->tensors[index].flags = source.flags;
    source.flags = 0;
    return source;
}

static int move_to_resident(struct job_attempt *attempt, int index)
{
    struct gemmd_output output;
    const int code = link_temporary(attempt->job->link, attempt->temporaries[index], &output);
    const struct gemmd_tensor source = replace_tensor(attempt, index, output.name);
    return code ? code : gemmd_get(attempt->client, &source, &output);
}

/* The bytes of the operands that would travel in the request. Sets LARGEST to one of those. */
static int64_t inline_bytes(const struct job_attempt *attempt, int *largest)
{
    int64_t total = 0;
    int64_t most = 0;
    for (int i = 0; i < attempt->job->operand_count; i++) {
        const bool travels = attempt->tensors[i].data && !attempt->buffers[i];
        const int64_t bytes = travels ? view_span_bytes(&attempt->job->operands[i].view) : 0;
        total += bytes;
        *largest = bytes > most ? i : *largest;
        most = max_i64(most, bytes);
    }
    return total;
}

/* Take the largest operands out of the request until it is short, or at least fits a message. */
static int place_operands(struct job_attempt *attempt)
{
    const int64_t most = min_i64(limit(attempt, "limits.max_message"), INT32_MAX);
    const int64_t room = max_i64(most / 2, split_room(most, MAX_NAMES));
    int code = GEMMD_OK;
    for (int index = 0; !code;) {
        const int64_t total = inline_bytes(attempt, &index);
        const struct cli_operand *operand = &attempt->job->operands[index];
        if (total <= min_i64(room, LARGE_BYTES) || !attempt->tensors[index].data ||
            operand->view.rank == 0)
            break;
        const int64_t bytes = view_span_bytes(&operand->view);
        progress_expect(SENDING, operand->label, bytes);
        if (move_to_buffer(attempt, index, bytes))
            continue;
        if (total <= room) {
            progress_expect(SENDING, operand->label, total);
            break;
        }
        code = move_to_resident(attempt, index);
    }
    return code;
}

static int send_steps(struct cli_job *job, const struct gemmd_step *steps, size_t count,
                      size_t product, const struct gemmd_batch_options *terms)
{
    struct gemmd *client = job->link->client;
    if (count == 1 && steps->op == GEMMD_OP_GET)
        return gemmd_get(client, steps->a, steps->output);
    int code;
    if (count == 1 && steps->op == GEMMD_OP_GEMM)
        code = gemmd_gemm(client, steps->a, steps->b, steps->output, steps->options, &job->reply);
    else if (count == 1 && steps->op == GEMMD_OP_CONV2D)
        code = gemmd_conv2d(client, steps->a, steps->b, steps->window, steps->output,
                            steps->options, &job->reply);
    else
        code = gemmd_batch(client, steps, count, terms, &job->reply);
    job->product = count == 1 ? job->reply : gemmd_value_at(job->reply, "replies", product);
    return code;
}

/* Converting residents, the job's own step and writing ROWS, unless that is NULL, are one request.
 */
static int send_request(struct job_attempt *attempt, const struct gemmd_output *output,
                        const struct cli_operand *rows)
{
    static const char *const converted[ROLE_B + 1] = {"$a", "$b"};
    struct cli_job *job = attempt->job;
    struct gemmd_step steps[COUNT_OF(converted) + 2 + RANGE_CHECK_STEPS];
    struct range_check check;
    struct gemmd_tensor sources[COUNT_OF(converted)];
    struct gemmd_output outputs[COUNT_OF(converted)];
    size_t count = 0;
    for (int i = 0; job->step && i < (int)COUNT_OF(converted); i++) {
        const struct cli_operand *operand = &job->operands[i];
        if (!operand_is_converted(operand))
            continue;
        sources[i] = replace_tensor(attempt, i, converted[i]);
        outputs[i] = gemmd_output_resident(converted[i]);
        outputs[i].dtype = operand->view.dtype;
        steps[count++] = gemmd_step_get(&sources[i], &outputs[i]);
    }
    const size_t product = count;
    const bool as_it_is = rows && !job->step && !attempt->tensors->block[0] &&
                          attempt->tensors->dtype == output->dtype;
    if (!as_it_is)
        steps[count++] = job->step ? job->step(job, attempt->tensors, output)
                                   : gemmd_step_get(attempt->tensors, output);
    if (job->exact)
        count += range_check_add(&check, &steps[product], job->result, job->fallback, &job->fits);
    const struct gemmd_tensor result = gemmd_resident(output->name);
    if (rows) {
        steps[count] = gemmd_step_put(rows->name, as_it_is ? attempt->tensors : &result);
        if (rows->append)
            steps[count].op = GEMMD_OP_APPEND;
        else
            steps[count].row = rows->rows;
        steps[count++].if_version = attempt->if_version;
    }
    struct gemmd_batch_options terms = GEMMD_INIT(gemmd_batch_options);
    struct gemmd_gemm_options options;
    if (count > 1 && job->step) {
        options = *steps[product].options;
        terms.deadline_ms = options.deadline_ms;
        options.deadline_ms = 0;
        steps[product].options = &options;
    }
    return send_steps(job, steps, count, product, &terms);
}

static int store_result(struct job_attempt *attempt)
{
    const struct cli_operand *target = attempt->job->target;
    const bool by_rows = target->tensor.rows || target->append;
    struct gemmd_output output = gemmd_output_resident(by_rows ? "$d" : target->name);
    output.dtype = attempt->job->result.dtype;
    output.lease = target->lease;
    output.if_version = by_rows ? NULL : attempt->if_version;
    return send_request(attempt, &output, by_rows ? target : NULL);
}

static int64_t indices_bytes(const struct cli_job *job)
{
    const struct view view = job_indices_view(job);
    return job->ranks ? view_span_bytes(&view) : 0;
}

static int refuse_memory(struct cli_job *job, int64_t bytes)
{
    return job_fail(job, GEMMD_ENO_MEMORY, "no memory here for a result of %s", SIZE_TEXT(bytes));
}

static int fetch_result(struct job_attempt *attempt)
{
    struct cli_job *job = attempt->job;
    const int64_t bytes = view_span_bytes(&job->result);
    const int64_t room = limit(attempt, "limits.max_reply") - indices_bytes(job);
    const bool large = job->result.rank > 0 && bytes > min_i64(room, LARGE_BYTES);
    job->data = large ? share(attempt, bytes) : NULL;
    job->shared = job->data != NULL;
    if (!job->data)
        job->data = malloc((size_t)max_i64(bytes, 1));
    if (!job->data)
        return refuse_memory(job, bytes);
    if (large && !job->shared)
        progress_expect(RECEIVING, job->step ? "the result" : job->operands->label, bytes);
    const struct gemmd_output output = output_like(&job->result, job->data);
    if (!large || job->shared || bytes <= room || !job->step)
        return send_request(attempt, &output, NULL);

    struct gemmd_output kept;
    int code = link_temporary(job->link, attempt->temporaries[ROLE_D], &kept);
    kept.dtype = job->result.dtype;
    if (!code)
        code = send_request(attempt, &kept, NULL);
    const struct gemmd_tensor result = gemmd_resident(kept.name);
    return code ? code : gemmd_get(attempt->client, &result, &output);
}

int job_attempt(struct cli_job *job, const int64_t *if_version)
{
    struct job_attempt attempt = {
        .job = job, .client = job->link->client, .if_version = if_version};
    for (int i = 0; i < job->operand_count; i++)
        attempt.tensors[i] = job->operands[i].tensor;
    job->indices = malloc((size_t)max_i64(indices_bytes(job), 1));
    if (!job->indices)
        return refuse_memory(job, indices_bytes(job));
    job->message[0] = '\0';
    int code = place_operands(&attempt);
    if (!code)
        code = job->target ? store_result(&attempt) : fetch_result(&attempt);
    if (code && !job->message[0])
        job_fail(job, code, "%s", gemmd_error_message(attempt.client));
    progress_clear();
    for (enum role role = 0; role < ROLE_COUNT && code < GEMMD_ECONNECT; role++) {
        if (attempt.temporaries[role][0])
            gemmd_free(attempt.client, attempt.temporaries[role]);
    }
    for (int i = 0; i < job->operand_count; i++)
        gemmd_buffer_free(attempt.client, attempt.buffers[i]);
    return code;
}

/* Seeing a job through while other clients rebind its tensors, and checking an exact result. */
#include "client/cli/job/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int job_fail(struct cli_job *job, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(job->message, sizeof job->message, format, arguments);
    va_end(arguments);
    return code;
}

struct view job_indices_view(const struct cli_job *job)
{
    struct view view = job->result;
    view.dtype = DTYPE_I32;
    return view;
}

static bool is_target(const struct cli_job *job, const struct cli_operand *operand)
{
    return job->target && strcmp(operand->name, job->target->name) == 0;
}

static bool fits_view(const struct view *result, const struct view *view)
{
    return result->rank == view->rank && result->dtype == view->dtype &&
           memcmp(result->shape, view->shape, (size_t)view->rank * sizeof *view->shape) == 0;
}

static int infer(struct cli_job *job)
{
    job->result = job->operands->view;
    view_pack(&job->result, LAYOUT_ROW);
    const int code = job->infer ? job->infer(job) : GEMMD_OK;
    const struct cli_operand *rows = job->target && job->target->tensor.rows ? job->target : NULL;
    if (code || !rows || fits_view(&job->result, &rows->view))
        return code;
    return job_fail(job, GEMMD_EINVALID, "%s %s does not fit %s, which is %s %s",
                    SHAPE_TEXT(&job->result), dtype_name(job->result.dtype), rows->label,
                    SHAPE_TEXT(&rows->view), dtype_name(rows->view.dtype));
}

/* Compute into a temporary, which then replaces the target unless that has changed meanwhile. */
static int attempt_by_copy(struct cli_job *job)
{
    struct cli_operand *target = job->target, copy = {.label = "the result", .view = job->result};
    const struct cli_operand *c = &job->operands[ROLE_C];
    struct gemmd_output output;
    int code = link_temporary(job->link, copy.name, &output);
    if (code)
        return job_fail(job, code, "%s", gemmd_error_message(job->link->client));
    copy.tensor = gemmd_resident(copy.name);
    copy.tensor.dtype = job->result.dtype;
    copy.lease = output.lease;
    job->target = &copy;
    code = job_attempt(job, NULL);
    job->target = target;
    if (code || !job->fits)
        return code;
    struct cli_job store = {.link = job->link,
                            .operands = &copy,
                            .operand_count = 1,
                            .target = target,
                            .result = job->result};
    code = job_attempt(&store, is_target(job, c) ? &c->version : &target->version);
    job_fini(&store);
    return job_fail(job, code, "%s", store.message);
}

/* A check in place never conflicts, but when it fails it writes the old values back. That cannot be
 * done to a tensor of another shape, and would saturate e5m2's infinities, so those try a copy. */
static int attempt_exactly(struct cli_job *job, bool first)
{
    const struct cli_operand *old = job->target->range ? job->target : &job->operands[ROLE_C];
    const enum dtype dtype = job->result.dtype;
    const bool in_place = fits_view(&job->result, &old->view) &&
                          (old == job->target || !old->range) && (dtype != DTYPE_E5M2 || !first);
    job->fallback = in_place ? &old->tensor : NULL;
    const int code = in_place ? job_attempt(job, NULL) : attempt_by_copy(job);
    if (code || job->fits)
        return code;
    return job_fail(job, GEMMD_EUNSUPPORTED,
                    "%s cannot hold the result, so %s is as it was; give --out-dtype %s to round "
                    "and saturate",
                    dtype_name(dtype), job->target->label, dtype_name(dtype));
}

static bool has_stale_operand(const struct cli_job *job)
{
    bool stale = false;
    for (int i = 0; i < job->operand_count; i++) {
        struct cli_operand now = job->operands[i];
        if (now.name[0] && operand_describe(&now, job->link, NULL, 0) != GEMMD_ENOT_FOUND)
            stale |= now.version != job->operands[i].version;
    }
    return stale;
}

/* Look at the residents again. Those that are only read become snapshots, and so stay as they are.
 */
static int refresh_operands(struct cli_job *job)
{
    int code = GEMMD_OK;
    for (int i = 0; i < job->operand_count && !code; i++) {
        struct cli_operand *operand = &job->operands[i];
        const struct cli_operand *first = job->operands;
        while (strcmp(first->name, operand->name) != 0)
            first++;
        if (operand->name[0] && !is_target(job, operand) && !operand->snapshot[0])
            code = operand_snapshot(operand, job->link, first->tensor.name);
        if (operand->name[0] && !code)
            code = operand_describe(operand, job->link, job->message, sizeof job->message);
    }
    if (code && !job->message[0])
        job_fail(job, code, "%s", gemmd_error_message(job->link->client));
    return code;
}

int job_run(struct cli_job *job)
{
    for (bool first = true;; first = false) {
        int code = infer(job);
        if (code)
            return code;
        code = job->exact ? attempt_exactly(job, first) : job_attempt(job, NULL);
        const bool stale =
            code == GEMMD_EINVALID ? has_stale_operand(job) : code == GEMMD_ECONFLICT;
        if (!first || !stale)
            return code;
        job_fini(job);
        job->message[0] = '\0';
        code = refresh_operands(job);
        if (code)
            return code;
    }
}

void job_fini(struct cli_job *job)
{
    if (job->shared)
        gemmd_buffer_free(job->link->client, job->data);
    else
        free(job->data);
    gemmd_value_free(job->reply);
    free(job->indices);
    job->data = NULL;
    job->indices = NULL;
    job->product = job->reply = NULL;
    job->shared = false;
}

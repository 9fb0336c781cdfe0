/* `gemmctl put` and `gemmctl get`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/checkpoint/checkpoint.h"
#include "client/cli/job/job.h"
#include "client/cli/json.h"
#include "client/cli/progress.h"

int command_get(struct link *link, const struct arguments *arguments)
{
    const struct operand_options options = {.dtype = arguments->dtype, .names = true};
    struct cli_operand operand;
    int status = operand_open(&operand, link, arguments->words[0], &options);
    if (!status) {
        struct cli_job job = {
            .link = link, .operands = &operand, .operand_count = 1, .subject = operand.label};
        status = output_run(arguments, &job);
    }
    operand_close(&operand);
    return status;
}

/* What a put has done so far. */
struct loading {
    const struct link *link;
    const struct arguments *arguments;
    json_t *stored, *skipped;
    int64_t bytes;
};

static int skip(struct loading *loading, const char *name, const char *reason)
{
    complain("skipped '%s': %s", name, reason);
    json_t *entry =
        json_pack("{s:o, s:o}", "name", json_of_text(name), "reason", json_of_text(reason));
    loading->skipped = json_with(loading->skipped, NULL, entry);
    return 0;
}

/* With MAY_SKIP, a tensor that no daemon would take, such as for its name, is not a failure. */
static int store(struct loading *loading, struct cli_operand *operand, struct cli_operand *target,
                 bool may_skip)
{
    struct cli_job job = {
        .link = loading->link, .operands = operand, .operand_count = 1, .target = target};
    target->append = loading->arguments->append;
    const int code = job_run(&job);
    if (!code) {
        const size_t last = gemmd_value_count(job.reply, "replies") - 1;
        const struct view view =
            target->append
                ? view_of_value(value_find(gemmd_value_at(job.reply, "replies", last), "tensor"))
                : job.result;
        loading->stored =
            json_with(loading->stored, NULL, json_of_tensor(&view, target->name, NULL));
        loading->bytes += view_span_bytes(&job.result);
    }
    job_fini(&job);
    if (code == GEMMD_EINVALID && may_skip && !target->append)
        return skip(loading, operand->label, job.message);
    return link_report(code, operand->label, job.message);
}

/* A job would store the values of OPERAND, which is block-scaled and takes BYTES. */
static int store_scaled(struct loading *loading, const struct cli_operand *operand, int64_t bytes,
                        const char *name, bool may_skip)
{
    struct gemmd *client = loading->link->client;
    const int code = gemmd_put(client, name, &operand->tensor);
    if (code && may_skip && strcmp(gemmd_error_field(client), "name") == 0)
        return skip(loading, operand->label, gemmd_error_message(client));
    if (!code) {
        struct view view = operand->view;
        view.dtype = (enum dtype)operand->tensor.dtype;
        loading->stored =
            json_with(loading->stored, NULL, json_of_resident(&view, operand->tensor.block, name));
        loading->bytes += bytes;
    }
    return link_check(loading->link, code, operand->label);
}

static int put_one(struct loading *loading)
{
    const struct arguments *arguments = loading->arguments;
    const char *word = arguments->words[1];
    struct cli_operand target;
    int status =
        operand_open_target(&target, loading->link, arguments->prefix, arguments->words[0]);
    if (status)
        return status;
    if (arguments->append && target.range)
        return REFUSE(EXIT_BAD_USAGE, "--append takes a whole tensor's name, not rows");
    /* For its type. Any failure but that of a new name comes again. */
    if (arguments->append)
        operand_describe(&target, loading->link, NULL, 0);
    const struct operand_options options = {
        .reading = &arguments->reading, .dtype = arguments->dtype, .implied = target.view.dtype};
    struct cli_operand operand;
    status = operand_open(&operand, loading->link, word, &options);
    if (!status && operand.tensor.block[0] && !arguments->dtype && !arguments->append &&
        !target.range)
        status = store_scaled(loading, &operand, 0, target.name, false);
    else if (!status)
        status = store(loading, &operand, &target, false);
    operand_close(&operand);
    return status;
}

/* OPERAND stands for WEIGHT's stored elements. */
static int put_scaled(struct loading *loading, struct cli_operand operand,
                      const struct weight *weight, const char *name)
{
    struct cli_operand scales, zeros;
    operand_borrow(&scales, &weight->scales);
    operand_borrow(&zeros, &weight->zeros);
    memcpy(operand.tensor.block, weight->block, sizeof weight->block);
    operand.tensor.scales = &scales.tensor;
    operand.tensor.zeros = weight->zeros.data ? &zeros.tensor : NULL;
    const int64_t bytes = view_span_bytes(&operand.view) + view_span_bytes(&scales.view) +
                          view_span_bytes(&zeros.view);
    return store_scaled(loading, &operand, bytes, name, true);
}

static int put_member(struct loading *loading, struct checkpoint *checkpoint, size_t index)
{
    struct cli_operand operand = {.label = checkpoint_name(checkpoint, index)};
    struct weight weight;
    struct error error;
    if (!operand.label)
        return REFUSE(EXIT_BAD_USAGE, "%s: its tensor has no name; try 'gemmctl put NAME FILE'",
                      loading->arguments->words[0]);
    const enum status status =
        checkpoint_load(checkpoint, index, loading->arguments->dtype, &weight, &error);
    if (status == STATUS_INVALID || status == STATUS_UNSUPPORTED)
        return skip(loading, operand.label, error.message);
    if (status)
        return REFUSE(EXIT_FAILURE, "%s: %s", operand.label, error.message);
    operand_borrow(&operand, &weight.stored);
    const char *prefix = loading->arguments->prefix;
    struct cli_operand target = {0};
    if (snprintf(target.name, NAME_BYTES, "%s%s", prefix ? prefix : "", operand.label) >=
        NAME_BYTES)
        return skip(loading, operand.label, "a name has 1 to 255 bytes");
    return weight.block[0] ? put_scaled(loading, operand, &weight, target.name)
                           : store(loading, &operand, &target, true);
}

static int check_scaled(const struct loading *loading, const char *path)
{
    if (loading->arguments->append)
        return REFUSE(EXIT_FAILURE, "%s: --append cannot add to quantised weights", path);
    if (!value_lists(loading->link->hello, "features", "block"))
        return REFUSE(EXIT_FAILURE, "%s: it is quantised, but the daemon has no block scales",
                      path);
    return 0;
}

static int put_all(struct loading *loading)
{
    const char *path = loading->arguments->words[0];
    struct checkpoint *checkpoint;
    struct error error;
    if (checkpoint_open(path, &loading->arguments->reading, &checkpoint, &error))
        return REFUSE(EXIT_FAILURE, "%s: %s", path, error.message);
    const size_t count = checkpoint_count(checkpoint);
    int status = checkpoint_is_quantised(checkpoint) ? check_scaled(loading, path) : 0;
    for (size_t i = 0; i < count && !status; i++) {
        progress_count(i, count, loading->bytes);
        status = put_member(loading, checkpoint, i);
    }
    progress_clear();
    checkpoint_close(checkpoint);
    const size_t stored = json_array_size(loading->stored);
    if (!status && stored == 0)
        return REFUSE(EXIT_FAILURE, "%s: it holds no tensor that can be stored", path);
    if (status && stored > 0)
        complain("%s: stopped with %zu of %zu tensors stored", path, stored, count);
    if (!status && !loading->arguments->json)
        printf("stored %zu of %zu tensors, %s\n", stored, count, SIZE_TEXT(loading->bytes));
    return status;
}

int command_put(struct link *link, const struct arguments *arguments)
{
    struct loading loading = {link, arguments, json_array(), json_array(), 0};
    int status = arguments->word_count == 2 ? put_one(&loading) : put_all(&loading);
    if (!status && arguments->json)
        status = json_print(
            json_pack("{s:O, s:O}", "tensors", loading.stored, "skipped", loading.skipped));
    json_decref(loading.stored);
    json_decref(loading.skipped);
    return status;
}

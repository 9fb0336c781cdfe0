#include "client/cli/job/operand.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/usage.h"

#define DIGITS "0123456789"

struct gemmd_tensor tensor_like(const struct view *view)
{
    struct gemmd_tensor tensor = GEMMD_INIT(gemmd_tensor);
    tensor.dtype = view->dtype;
    tensor.rank = (uint32_t)view->rank;
    memcpy(tensor.shape, view->shape, sizeof tensor.shape);
    return tensor;
}

struct gemmd_output output_like(const struct view *view, void *data)
{
    struct gemmd_output output = GEMMD_INIT(gemmd_output);
    output.dtype = view->dtype;
    output.rank = (uint32_t)view->rank;
    memcpy(output.shape, view->shape, sizeof output.shape);
    output.data = data;
    return output;
}

/* Where a final "[BEGIN:END]" starts in WORD, or NULL. Either number may be left out. */
static const char *find_range(const char *word)
{
    const char *open = strrchr(word, '['), *colon = open ? open + 1 + strspn(open + 1, DIGITS) : "";
    return *colon == ':' && strcmp(colon + 1 + strspn(colon + 1, DIGITS), "]") == 0 ? open : NULL;
}

static bool take_rows(struct cli_operand *operand)
{
    struct view *view = &operand->view;
    const char *end = strchr(operand->range, ':') + 1;
    operand->rows[0] = strtoll(operand->range + 1, NULL, 10);
    operand->rows[1] = *end == ']' ? view->shape[0] : strtoll(end, NULL, 10);
    if (view->rank == 0 || operand->rows[0] > operand->rows[1] || operand->rows[1] > view->shape[0])
        return false;
    view->shape[0] = operand->rows[1] - operand->rows[0];
    operand->tensor.rows = operand->rows;
    return true;
}

bool operand_is_converted(const struct cli_operand *operand)
{
    const struct gemmd_tensor *tensor = &operand->tensor;
    return tensor->name && operand->view.dtype != (tensor->block[0] ? DTYPE_F32 : tensor->dtype);
}

int operand_describe(struct cli_operand *operand, const struct link *link, char *message,
                     size_t bytes)
{
    const struct gemmd_tensor before = operand->tensor;
    const enum dtype wanted = operand_is_converted(operand) ? operand->view.dtype : DTYPE_NONE;
    struct gemmd_value *reply;
    const int code = gemmd_describe(link->client, before.name, &reply);
    operand->view = view_of_value(value_find(reply, "tensor"));
    operand->version = gemmd_value_int(reply, "version", 0);
    /* With type and shape stated, the daemon refuses a tensor that has others by then. */
    operand->tensor = tensor_like(&operand->view);
    operand->tensor.name = before.name;
    operand->tensor.flags = before.flags;
    operand->tensor.conjugate = before.conjugate;
    block_of_value(value_find(reply, "tensor"), operand->tensor.block);
    gemmd_value_free(reply);
    if (wanted || operand->tensor.block[0])
        operand->view.dtype = wanted ? wanted : DTYPE_F32;
    if (operand->view.dtype == DTYPE_U4) {
        (void)snprintf(message, bytes, "%s is u4 without block scales, so it has no values",
                       operand->label);
        return GEMMD_EUNSUPPORTED;
    }
    if (code == GEMMD_ENOT_FOUND)
        (void)snprintf(message, bytes, "no resident tensor is named '%s'; see 'gemmctl ls'",
                       operand->name);
    else if (code)
        (void)snprintf(message, bytes, "%s", gemmd_error_message(link->client));
    if (code || !operand->range || take_rows(operand))
        return code;
    (void)snprintf(message, bytes, "%s: that is not a range within its %" PRId64 " rows",
                   operand->label, operand->view.shape[0]);
    return GEMMD_EINVALID;
}

int operand_snapshot(struct cli_operand *operand, const struct link *link, const char *source)
{
    const struct gemmd_tensor whole = gemmd_resident(source);
    struct gemmd_output output;
    int code = link_temporary(link, operand->snapshot, &output);
    operand->tensor.name = operand->snapshot;
    /* Only a get takes a lease, and only a put keeps block scales. */
    const struct gemmd_tensor empty = gemmd_matrix(GEMMD_U8, 0, 0, NULL);
    if (!code)
        code = gemmd_get(link->client, &empty, &output);
    return code ? code : gemmd_put(link->client, output.name, &whole);
}

/* "[:]" is all of a tensor, and serves to end a name that itself ends like a range. */
static int parse_resident(struct cli_operand *operand, const char *prefix, const char *word)
{
    const char *range = find_range(word);
    const size_t length = range ? (size_t)(range - word) : strlen(word);
    const size_t whole_length = strlen(prefix) + length;
    if (whole_length == 0 || whole_length >= sizeof operand->name)
        return REFUSE(EXIT_BAD_USAGE, "'%s': a name has 1 to 255 bytes", operand->label);
    *(char *)mempcpy(stpcpy(operand->name, prefix), word, length) = '\0';
    operand->range = range && strcmp(range, "[:]") != 0 ? range : NULL;
    operand->tensor.name = operand->name;
    return 0;
}

static int describe(struct cli_operand *operand, const struct link *link)
{
    char message[1024];
    return link_report(operand_describe(operand, link, message, sizeof message), NULL, message);
}

int operand_open_target(struct cli_operand *operand, const struct link *link, const char *prefix,
                        const char *word)
{
    *operand = (struct cli_operand){.label = word};
    const int status = parse_resident(operand, prefix ? prefix : "", bare_name(word));
    const char *open = strrchr(word, '[');
    if (!status && open && !find_range(word) &&
        (!strchr(open, ']') || strrchr(open, ']')[1] == '\0'))
        return REFUSE(EXIT_BAD_USAGE,
                      "'%s': write rows as NAME[I:J], such as [2:3] for row 2, or add [:] if all "
                      "of this is a name",
                      word);
    return status || !operand->range ? status : describe(operand, link);
}

void operand_borrow(struct cli_operand *operand, const struct file_tensor *tensor)
{
    const enum layout layout = tensor->column_major ? LAYOUT_COL : LAYOUT_ROW;
    operand->view = (struct view){.dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(operand->view.shape, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
    view_pack(&operand->view, layout);
    operand->tensor = tensor_like(&operand->view);
    operand->tensor.layout = layout;
    operand->tensor.data = tensor->data;
}

int operand_convert(struct cli_operand *operand, enum dtype dtype)
{
    if (operand->file) {
        struct file_tensor tensor;
        struct error error;
        if (file_load(operand->file, operand->index, dtype, &tensor, &error))
            return REFUSE(EXIT_FAILURE, "%s: %s", operand->label, error.message);
        operand_borrow(operand, &tensor);
    } else if (dtype != DTYPE_NONE) {
        operand->view.dtype = dtype;
        if (!operand->tensor.name)
            operand->tensor.dtype = dtype;
    }
    return 0;
}

/* Copy WORD's file to PATH and return the tensor's name that follows it, or NULL. Paths and names
 * may both hold colons, so the longest start of WORD that exists is the file. */
static const char *split_path(const char *word, char path[PATH_MAX])
{
    (void)snprintf(path, PATH_MAX, "%s", word);
    while (strcmp(path, "-") != 0 && access(path, F_OK) != 0 && strchr(path, ':'))
        *strrchr(path, ':') = '\0';
    return word[strlen(path)] == ':' ? word + strlen(path) + 1 : NULL;
}

static int choose_tensor(struct cli_operand *operand, const char *path, const char *name)
{
    const size_t count = file_count(operand->file);
    const char *first = file_name(operand->file, 0);
    if (!name && count > 1)
        return REFUSE(EXIT_FAILURE, "%s: it holds %zu tensors; choose one, such as '%s:%s'", path,
                      count, path, first);
    if (!name)
        return 0;
    if (!first)
        return REFUSE(EXIT_FAILURE, "%s: only .safetensors files name their tensors", path);
    for (operand->index = 0; operand->index < count; operand->index++) {
        if (strcmp(file_name(operand->file, operand->index), name) == 0)
            return 0;
    }
    return REFUSE(EXIT_FAILURE, "%s: it has no tensor '%s'; the first of its %zu is '%s'", path,
                  name, count, first);
}

static int open_file(struct cli_operand *operand, const char *word,
                     const struct file_options *reading)
{
    static bool input_taken;
    char path[PATH_MAX];
    const char *name = split_path(word, path);
    const bool input = strcmp(path, "-") == 0;
    if (input && input_taken)
        return REFUSE(EXIT_BAD_USAGE, "only one operand can be standard input");
    input_taken |= input;
    if (strcmp(word, "-") == 0)
        operand->label = "standard input";
    struct error error;
    if (file_open(path, reading, &operand->file, &error))
        return REFUSE(EXIT_FAILURE, "%s: %s", operand->label, error.message);
    return choose_tensor(operand, input ? "-" : path, name);
}

int operand_open(struct cli_operand *operand, const struct link *link, const char *word,
                 const struct operand_options *options)
{
    *operand = (struct cli_operand){.label = word};
    int status = 0;
    if (generator_matches(word)) {
        status = generator_parse(operand, word, options);
    } else if (word[0] == '@' || options->names) {
        status = parse_resident(operand, "", bare_name(word));
        status = status ? status : describe(operand, link);
    } else if (parse_scalar(word, &operand->fill)) {
        operand->view.dtype = operand->fill.im != 0 ? DTYPE_C128 : DTYPE_F64;
        operand->tensor = tensor_like(&operand->view);
        operand->tensor.fill = &operand->fill.re;
        operand->tensor.fill_imag = operand->fill.im;
    } else {
        status = open_file(operand, word, options->reading);
    }
    const enum dtype dtype = operand->file && !options->dtype ? options->implied : options->dtype;
    return status ? status : operand_convert(operand, dtype);
}

void operand_close(struct cli_operand *operand)
{
    file_close(operand->file);
}

#include "client/cli/operand.h"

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

/* Where a final "[BEGIN:END]" starts in WORD, or NULL. Either number may be left out. */
static const char *find_range(const char *word)
{
    const char *open = strrchr(word, '[');
    if (!open)
        return NULL;
    const char *colon = open + 1 + strspn(open + 1, DIGITS);
    return *colon == ':' && strcmp(colon + 1 + strspn(colon + 1, DIGITS), "]") == 0 ? open : NULL;
}

static int take_rows(struct operand *operand, const char *range)
{
    struct view *view = &operand->view;
    const char *end = strchr(range, ':') + 1;
    operand->rows[0] = strtoll(range + 1, NULL, 10);
    operand->rows[1] = *end == ']' ? view->shape[0] : strtoll(end, NULL, 10);
    if (view->rank == 0 || operand->rows[0] > operand->rows[1] || operand->rows[1] > view->shape[0])
        return REFUSE(EXIT_FAILURE, "%s: that is not a range within its %" PRId64 " rows",
                      operand->label, view->shape[0]);
    view->shape[0] = operand->rows[1] - operand->rows[0];
    operand->tensor.rows = operand->rows;
    return 0;
}

static int open_resident(struct operand *operand, const struct link *link, const char *word)
{
    const char *range = find_range(word);
    const size_t length = range ? (size_t)(range - word) : strlen(word);
    if (length == 0 || length >= sizeof operand->name)
        return REFUSE(EXIT_BAD_USAGE, "'%s': a name has 1 to 255 bytes", operand->label);
    memcpy(operand->name, word, length);
    const int status = link_find(link, operand->name, &operand->view);
    if (status)
        return status;
    if (operand->view.dtype == DTYPE_NONE)
        return REFUSE(EXIT_NO_TENSOR, "no resident tensor is named '%s'; see 'gemmctl ls'",
                      operand->name);
    /* With type and shape stated, the daemon refuses a tensor that was replaced meanwhile. */
    operand->tensor = tensor_like(&operand->view);
    operand->tensor.name = operand->name;
    return range ? take_rows(operand, range) : 0;
}

void operand_borrow(struct operand *operand, const struct file_tensor *tensor)
{
    const enum layout layout = tensor->column_major ? LAYOUT_COL : LAYOUT_ROW;
    operand->view = (struct view){.dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(operand->view.shape, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
    view_pack(&operand->view, layout);
    operand->tensor = tensor_like(&operand->view);
    operand->tensor.layout = layout;
    operand->tensor.data = tensor->data;
}

int operand_convert(struct operand *operand, enum dtype dtype)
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

static int choose_tensor(struct operand *operand, const char *path, const char *name)
{
    const size_t count = file_count(operand->file);
    const char *first = count > 0 ? file_name(operand->file, 0) : NULL;
    if (count == 0)
        return REFUSE(EXIT_FAILURE, "%s: it holds no tensors", path);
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

static int open_file(struct operand *operand, const char *word, const struct file_options *reading)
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

int operand_open(struct operand *operand, const struct link *link, const char *word,
                 const struct operand_options *options)
{
    *operand = (struct operand){.label = word};
    int status = 0;
    if (generator_matches(word)) {
        status = generator_parse(operand, word, options->seed);
    } else if (word[0] == '@' || options->names) {
        status = open_resident(operand, link, bare_name(word));
    } else if (parse_real(word, &operand->fill)) {
        operand->view.dtype = DTYPE_F64;
        operand->tensor = tensor_like(&operand->view);
        operand->tensor.fill = &operand->fill;
    } else {
        status = open_file(operand, word, options->reading);
    }
    return status ? status : operand_convert(operand, options->dtype);
}

void operand_close(struct operand *operand)
{
    file_close(operand->file);
}

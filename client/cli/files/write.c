/* Writing a tensor in each format. A failed write stays in the stream, for output_close to find. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/cli/files/output.h"
#include "client/cli/files/table.h"
#include "engine/base/arith.h"
#include "engine/model/convert.h"
#include "proto/safetensors.h"

static int64_t element_count(const struct file_tensor *tensor)
{
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count = saturating_mul(count, tensor->shape[axis]);
    return count;
}

double tensor_value(const struct file_tensor *tensor, int64_t position)
{
    const struct scalar value = element_get(tensor->dtype, tensor->data, position);
    return value.im == 0 ? value.re : NAN;
}

/* In pieces, since a signal that has a handler does not interrupt a write to a file. */
static void write_data(FILE *stream, const struct file_tensor *tensor)
{
    const int64_t piece = 16 << 20, bytes = element_count(tensor) * dtype_bytes(tensor->dtype);
    for (int64_t done = 0; done < bytes && !ferror(stream); done += piece)
        (void)fwrite((const char *)tensor->data + done, 1, (size_t)min_i64(piece, bytes - done),
                     stream);
}

static void write_widened(FILE *stream, const struct file_tensor *tensor)
{
    float piece[4096];
    const int64_t count = element_count(tensor);
    for (int64_t done = 0; done < count && !ferror(stream);) {
        size_t filled = 0;
        while (filled < COUNT_OF(piece) && done < count)
            piece[filled++] = (float)tensor_value(tensor, done++);
        (void)fwrite(piece, sizeof *piece, filled, stream);
    }
}

static void write_npy(FILE *stream, const struct file_tensor *tensor)
{
    const char *descr = dtype_names(tensor->dtype)->npy;
    char header[192];
    int used = snprintf(header, sizeof header, "{'descr': '%s', 'fortran_order': False, 'shape': (",
                        descr ? descr : dtype_names(DTYPE_F32)->npy);
    for (int axis = 0; axis < tensor->rank; axis++)
        used += snprintf(header + used, sizeof header - (size_t)used, "%" PRId64 ", ",
                         tensor->shape[axis]);
    /* Spaces and a newline bring the data to a multiple of 64 bytes. */
    const int prefix = 10, length = (int)round_up(prefix + used + 3, 64) - prefix;
    (void)fprintf(stream, "\x93NUMPY\1%c%c%c%s)}%*s\n", 0, length, 0, header, length - used - 3,
                  "");
    if (descr)
        write_data(stream, tensor);
    else
        write_widened(stream, tensor);
}

static enum status write_safetensors(FILE *stream, const struct file_tensor *tensor,
                                     struct error *error)
{
    const char *name = tensor->name ? tensor->name : SAFETENSORS_UNNAMED;
    if (strcmp(name, SAFETENSORS_METADATA) == 0)
        return INVALID(error, ".safetensors reserves the name " SAFETENSORS_METADATA);
    if (!dtype_names(tensor->dtype)->safetensors)
        return UNSUPPORTED(error, ".safetensors has no type for %s; write .npy, or convert to c64",
                           dtype_name(tensor->dtype));
    struct view view = {.dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(view.shape, tensor->shape, sizeof view.shape);
    size_t bytes;
    char *header = safetensors_header(name, &view, &bytes);
    if (!header)
        return NO_MEMORY(error);
    (void)fwrite(header, 1, bytes, stream);
    free(header);
    write_data(stream, tensor);
    return STATUS_OK;
}

/* Whether the last row has a number that may be written with a point or an exponent. */
static bool ends_in_floats(const struct file_tensor *tensor, int64_t columns, int64_t count)
{
    bool floats = false;
    for (int64_t i = count - columns; i < count; i++)
        floats |= fmod(tensor_value(tensor, i), 1) != 0 || fabs(tensor_value(tensor, i)) >= 1e7;
    return floats;
}

/* Whether a reader could take each pair for one number, as "1,234" or "-0,5". */
static bool resembles_one_column(const struct file_tensor *tensor, int64_t count)
{
    bool thousands = true, minus_zero = false;
    for (int64_t i = 0; i < count; i += 2) {
        const double left = tensor_value(tensor, i), right = tensor_value(tensor, i + 1);
        if (left != floor(left))
            return false;
        thousands &= fabs(left) <= 999 && right == floor(right) && right >= 100 && right <= 999;
        minus_zero |= left == 0 && signbit(left);
    }
    return thousands || minus_zero;
}

/* A vector is one row. */
static void write_text(FILE *stream, const struct file_tensor *tensor, const char *delimiter)
{
    const int64_t count = element_count(tensor);
    const int64_t columns = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    const int64_t matrix =
        tensor->rank > 2 ? saturating_mul(columns, tensor->shape[tensor->rank - 2]) : count;
    if (columns == 0 || matrix == 0)
        return;
    const bool mark_first =
        count > columns && !dtype_is_complex(tensor->dtype) &&
        resembles_header(tensor, columns, ends_in_floats(tensor, columns, count));
    if (delimiter[0] == ',' && columns == 2 && resembles_one_column(tensor, count))
        delimiter = ", ";
    for (int64_t i = 1; i <= count && !ferror(stream); i++) {
        char number[NUMBER_TEXT_BYTES];
        number_format(number, tensor->dtype, element_get(tensor->dtype, tensor->data, i - 1));
        (void)fputs(number, stream);
        if (i == 1 && mark_first && !strchr(number, 'e'))
            (void)fputs(".0", stream);
        (void)fputs(i % columns ? delimiter : (i == count || i % matrix ? "\n" : "\n\n"), stream);
    }
}

enum status file_write(const char *path, enum file_format format, const struct file_tensor *tensor,
                       struct error *error)
{
    if (format == FILE_UNKNOWN)
        return INVALID(error, "the name must end in .npy, .safetensors, .csv, .tsv or .txt");
    struct output output;
    enum status status = output_open(&output, path, error);
    if (status)
        return status;
    if (format == FILE_NPY)
        write_npy(output.stream, tensor);
    else if (format == FILE_SAFETENSORS)
        status = write_safetensors(output.stream, tensor, error);
    else
        write_text(output.stream, tensor,
                   format == FILE_CSV ? "," : (format == FILE_TSV ? "\t" : " "));
    return output_close(&output, status, error);
}

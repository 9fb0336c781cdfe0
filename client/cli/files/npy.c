/* Reading NumPy's .npy: a magic string, a version, a length, a Python dict and the elements. */
#include <inttypes.h>
#include <string.h>

#include "client/cli/files/stored.h"
#include "engine/base/arith.h"
#include "proto/wire/text.h"

struct npy_parser {
    const char *at;
    const char *end;
};

bool npy_matches(struct bytes file)
{
    return file.size >= 6 && memcmp(file.data, "\x93NUMPY", 6) == 0;
}

/* Pass white space, and then WORD if it is next. */
static bool take(struct npy_parser *parser, const char *word)
{
    while (parser->at < parser->end && *parser->at && strchr(" \t\r\n", *parser->at))
        parser->at++;
    const size_t length = strlen(word);
    if ((size_t)(parser->end - parser->at) < length || memcmp(parser->at, word, length) != 0)
        return false;
    parser->at += length;
    return true;
}

/* A quoted string that fits the SIZE bytes at OUT. */
static bool take_string(struct npy_parser *parser, char *out, size_t size)
{
    if (!take(parser, "'") && !take(parser, "\""))
        return false;
    const char *close = memchr(parser->at, parser->at[-1], (size_t)(parser->end - parser->at));
    if (!close || (size_t)(close - parser->at) >= size)
        return false;
    *(char *)mempcpy(out, parser->at, (size_t)(close - parser->at)) = '\0';
    parser->at = close + 1;
    return true;
}

static bool take_shape(struct npy_parser *parser, struct stored *stored)
{
    if (!take(parser, "("))
        return false;
    while (!take(parser, ")")) {
        const char *start = parser->at;
        int64_t length = 0;
        while (parser->at < parser->end && *parser->at >= '0' && *parser->at <= '9')
            length = saturating_add(saturating_mul(length, 10), *parser->at++ - '0');
        if (parser->at == start || length == INT64_MAX)
            return false;
        stored_add_axis(stored, length);
        take(parser, "L"); /* from Python 2 */
        if (!take(parser, ","))
            return take(parser, ")");
    }
    return true;
}

static enum status refuse_type(const char *descr, char kind, struct error *error)
{
    static const char *const reasons[][2] = {
        {"O", "an object array, which is a pickle; save array.astype(float)"},
        {"c", "an array of complex long doubles; save it as complex128"},
        {"SUa", "a string array; save array.astype(float)"},
        {"Mm", "an array of dates or durations; save numbers"},
        {"V", "an array of raw bytes, which is how NumPy saves bf16 and fp8; use .safetensors, or "
              "save array.astype('float32')"},
        {"f", "an array of a float type that .npy does not define portably; save it as float64"},
    };
    const char *reason = "an array of an unknown type";
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (kind && strchr(reasons[i][0], kind))
            reason = reasons[i][1];
    }
    return UNSUPPORTED(error, "dtype '%s': this is %s", QUOTED(descr, 32), reason);
}

static enum status set_type(const char *descr, struct stored *stored, struct error *error)
{
    const char *code = descr + (descr[0] && strchr("<>|=", descr[0]));
    stored->big_endian = descr[0] == '>';
    if (strcmp(code, "b1") == 0 ||
        (strlen(code) == 2 && strchr("iu", code[0]) && strchr("248", code[1])))
        stored->type = (struct element_type){DTYPE_NONE, code[0], code[1] - '0'};
    for (enum dtype dtype = DTYPE_NONE + 1; dtype < DTYPE_COUNT; dtype++) {
        if (dtype_names(dtype)->npy && strcmp(code, dtype_names(dtype)->npy + 1) == 0)
            stored->type = element_type_of(dtype);
    }
    return stored->type.kind ? STATUS_OK : refuse_type(descr, code[0], error);
}

static enum status parse_header(struct npy_parser *parser, struct stored *stored,
                                struct error *error)
{
    char key[16], descr[32] = "";
    bool has_descr = false, has_order = false, has_shape = false;
    bool valid = take(parser, "{");
    while (valid && !take(parser, "}")) {
        if (!take_string(parser, key, sizeof key) || !take(parser, ":"))
            key[0] = '\0';
        if (strcmp(key, "descr") == 0 && !has_descr) {
            if (take(parser, "["))
                return UNSUPPORTED(error, "this is a structured array; save its fields as the "
                                          "columns of a plain one");
            valid = has_descr = take_string(parser, descr, sizeof descr);
        } else if (strcmp(key, "fortran_order") == 0 && !has_order) {
            stored->fortran_order = take(parser, "True");
            valid = has_order = stored->fortran_order || take(parser, "False");
        } else if (strcmp(key, "shape") == 0 && !has_shape) {
            valid = has_shape = take_shape(parser, stored);
        } else {
            valid = false;
        }
        take(parser, ",");
    }
    if (!valid || !has_descr || !has_order || !has_shape)
        return INVALID(error, "the .npy header is damaged: it must give descr, fortran_order and "
                              "shape, once each");
    return set_type(descr, stored, error);
}

enum status npy_read(struct bytes file, struct contents *contents, struct error *error)
{
    if (file.size < 12)
        return INVALID(error, "the file is truncated in its .npy header");
    const unsigned major = (unsigned char)file.data[6], minor = (unsigned char)file.data[7];
    if (major < 1 || major > 3 || minor != 0)
        return UNSUPPORTED(error, ".npy version %u.%u is not one of 1.0, 2.0 and 3.0", major,
                           minor);
    const size_t start = major == 1 ? 10 : 12;
    size_t length = 0;
    memcpy(&length, file.data + 8, start - 8);
    if (length > file.size - start)
        return INVALID(error, "the file is truncated in its .npy header");

    struct stored *stored = &contents->only;
    *stored = (struct stored){.count = 1, .data = file.data + start + length};
    const enum status status =
        parse_header(&(struct npy_parser){file.data + start, stored->data}, stored, error);
    if (status)
        return status;

    const int64_t needed = saturating_mul(stored->count, stored->type.bytes);
    const int64_t present = (int64_t)(file.size - start - length);
    if (present < needed)
        return INVALID(error,
                       "the file is truncated: it has %" PRId64 " of %" PRId64 " bytes of data",
                       present, needed);
    if (present > needed)
        return INVALID(error, "%" PRId64 " bytes follow the array; save one array in each file",
                       present - needed);
    return STATUS_OK;
}

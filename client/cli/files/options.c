/* Formats and options by the names that the command line gives them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/files/stored.h"
#include "engine/base/arith.h"
#include "proto/names.h"

enum file_format file_format_parse(const char *name)
{
    static const char *const names[] = {"npy", "safetensors", "csv", "tsv", "txt", NULL};
    return (enum file_format)(FILE_NPY + names_find(names, name, strlen(name)));
}

enum file_format file_format_of(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot ? file_format_parse(dot + 1) : FILE_UNKNOWN;
}

/* Whether VALUE is one of the ALLOWED characters, or the name of one. */
static bool parse_mark(const char *value, const char *allowed, char *mark)
{
    static const char *const names[][2] = {{"comma", ","}, {"semicolon", ";"}, {"tab", "\t"},
                                           {"\\t", "\t"},  {"space", " "},     {"point", "."}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(value, names[i][0]) == 0)
            value = names[i][1];
    }
    *mark = value[0];
    return strlen(value) == 1 && strchr(allowed, value[0]);
}

bool parse_count(const char *value, int64_t *count)
{
    char *end;
    errno = 0;
    *count = strtoll(value, &end, 10);
    return end != value && !*end && !errno && *count >= 0;
}

enum status file_options_set(struct file_options *options, const char *flag, const char *value,
                             struct error *error)
{
    const char *expected = "a whole number, 0 or more";
    bool valid;
    if (strcmp(flag, "delimiter") == 0) {
        expected = "comma, semicolon, tab, space or '|'";
        valid = parse_mark(value, ",;\t |", &options->delimiter);
    } else if (strcmp(flag, "decimal") == 0) {
        expected = "point or comma";
        valid = parse_mark(value, ".,", &options->decimal);
    } else if (strcmp(flag, "skip-rows") == 0) {
        valid = options->has_skip_rows = parse_count(value, &options->skip_rows);
    } else {
        valid = options->has_skip_columns = parse_count(value, &options->skip_columns);
    }
    return valid ? STATUS_OK : INVALID(error, "--%s takes %s", flag, expected);
}

#include "client/cli/checkpoint/folder.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/base/arith.h"

/* As for the header of a .safetensors file. */
#define MAX_JSON_BYTES 100000000

#define WEIGHTS ".safetensors"
#define INDEX WEIGHTS ".index.json"

bool ends_with(const char *text, const char *end)
{
    const size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

enum status blame_name(const char *name, struct error *error)
{
    return error_set(error, error->status, NULL, "%s: %s", BRIEF(name), error->message);
}

enum status folder_path(const char *folder, const char *name, char path[PATH_MAX],
                        struct error *error)
{
    if (name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../"))
        return INVALID(error, "a shard's name must stay within the model's folder");
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return INVALID(error, "the path is too long");
    struct stat info;
    if (stat(path, &info) != 0)
        return system_failure(error, "open");
    return S_ISREG(info.st_mode) ? STATUS_OK : INVALID(error, "it is not a regular file");
}

/* Count the names in LISTING that have END, and set NAME to the last. Like the shell, this passes
 * over hidden files, such as those that macOS adds to an archive. */
static int count_names(DIR *listing, const char *end, char name[NAME_MAX + 1])
{
    int count = 0;
    rewinddir(listing);
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread */
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] != '.' && ends_with(entry->d_name, end)) {
            (void)snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
            count++;
        }
    }
    return count;
}

static enum status find_sole(DIR *listing, char name[NAME_MAX + 1], struct error *error)
{
    int count = count_names(listing, INDEX, name);
    if (count == 0)
        count = count_names(listing, WEIGHTS, name);
    if (count == 0)
        return INVALID(error, "the folder has no " WEIGHTS " file, nor an index of those");
    if (strstr(name, "-of-0") && !strstr(name, "-of-00001"))
        return INVALID(error, "%s is a shard, but model" INDEX " is missing", BRIEF(name));
    if (count > 1)
        return INVALID(error, "the folder has %d files like %s; name one of them", count,
                       BRIEF(name));
    return STATUS_OK;
}

enum status folder_find_weights(const char *folder, char name[NAME_MAX + 1], struct error *error)
{
    static const char *const usual[] = {"model" WEIGHTS, "model" INDEX};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        char path[PATH_MAX];
        (void)snprintf(name, NAME_MAX + 1, "%s", usual[i]);
        if (folder_path(folder, name, path, error) != STATUS_NOT_FOUND)
            return STATUS_OK;
    }
    DIR *listing = opendir(folder);
    if (!listing)
        return system_failure(error, "open");
    const enum status status = find_sole(listing, name, error);
    closedir(listing);
    return status;
}

/* Python writes NaN and Infinity, which JSON lacks. No key that is read here has them. */
static void zero_non_finite(char *text, size_t bytes)
{
    static const char *const words[] = {"NaN", "Infinity"};
    bool quoted = false;
    for (size_t at = 0; at < bytes; at += 1 + (quoted && text[at] == '\\')) {
        quoted ^= text[at] == '"';
        for (size_t i = 0; i < COUNT_OF(words) && !quoted; i++) {
            const size_t length = strlen(words[i]);
            if (length <= bytes - at && memcmp(text + at, words[i], length) == 0)
                *(char *)memset(text + at, ' ', length) = '0';
        }
    }
}

static enum status parse(struct word text, json_t **object, struct error *error)
{
    char *decoded;
    if (text_decode(&text, &decoded, error)) {
        free(decoded);
        return error->status;
    }
    zero_non_finite((char *)text.text, text.bytes);
    json_error_t why;
    *object = json_loadb(text.text, text.bytes, JSON_DECODE_INT_AS_REAL, &why);
    free(decoded);
    if (json_is_object(*object))
        return STATUS_OK;
    if (!*object)
        return INVALID(error, "it is not JSON: line %d, column %d: %s", why.line, why.column,
                       QUOTED(why.text, sizeof why.text));
    json_decref(*object);
    *object = NULL;
    return INVALID(error, "it is not a JSON object");
}

static enum status read_stream(FILE *stream, json_t **object, struct error *error)
{
    struct stat info;
    if (fstat(fileno(stream), &info) != 0)
        return system_failure(error, "read");
    if (info.st_size > MAX_JSON_BYTES)
        return INVALID(error, "it has more than %d bytes", MAX_JSON_BYTES);
    char *text = malloc((size_t)info.st_size + 1);
    if (!text)
        return NO_MEMORY(error);
    const size_t bytes = fread(text, 1, (size_t)info.st_size, stream);
    const enum status status = ferror(stream) ? system_failure(error, "read")
                                              : parse((struct word){text, bytes}, object, error);
    free(text);
    return status;
}

enum status folder_read_json(const char *folder, const char *name, json_t **object,
                             struct error *error)
{
    *object = NULL;
    char path[PATH_MAX];
    if (folder_path(folder, name, path, error))
        return error->status;
    FILE *stream = fopen(path, "re");
    if (!stream)
        return system_failure(error, "open");
    const enum status status = read_stream(stream, object, error);
    (void)fclose(stream);
    return status;
}

#include "proto/wire/tokenfile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_BYTES (4 << 20)

static enum status fail_errno(struct error *error)
{
    char text[128];
    return error_set(error, errno == ENOMEM ? STATUS_NO_MEMORY : STATUS_INVALID, NULL, "%s",
                     strerror_r(errno, text, sizeof text));
}

static enum status read_text(struct tokenfile *file, int fd, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(error);
    if (!S_ISREG(status.st_mode))
        return error_set(error, STATUS_INVALID, NULL, "it is not a regular file");
    if (status.st_size > MAX_FILE_BYTES)
        return error_set(error, STATUS_INVALID, NULL, "it is larger than %d bytes", MAX_FILE_BYTES);
    file->mode = status.st_mode;
    file->text = calloc((size_t)status.st_size + 1, 1);
    const ssize_t bytes = file->text ? read(fd, file->text, (size_t)status.st_size) : -1;
    if (bytes < 0)
        return fail_errno(error);
    file->bytes = (size_t)bytes;
    if (bytes != status.st_size)
        return error_set(error, STATUS_INVALID, NULL, "it changed while it was read");
    return STATUS_OK;
}

static enum status decode(struct tokenfile *file, struct error *error)
{
    struct word text = {file->text, file->bytes};
    char *copy;
    const enum status status = text_decode(&text, &copy, error);
    if (copy) {
        tokenfile_close(file);
        file->text = copy;
        file->bytes = text.bytes;
    }
    if (!status && memchr(text.text, 0, text.bytes))
        return error_set(error, STATUS_INVALID, NULL, "it has zero bytes: save it as UTF-8");
    return status;
}

enum status tokenfile_open(struct tokenfile *file, const char *path, struct error *error)
{
    *file = (struct tokenfile){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_errno(error);
    enum status status = read_text(file, fd, error);
    close(fd);
    if (!status && file->text)
        status = decode(file, error);
    if (status)
        tokenfile_close(file);
    return status;
}

static void read_line(struct tokenfile *file)
{
    /* Files that were joined have marks in the middle. */
    while (strncmp(file->text + file->position, UTF8_MARK, strlen(UTF8_MARK)) == 0)
        file->position += strlen(UTF8_MARK);
    const char *next = file->text + file->position;
    for (;; file->word_count++) {
        next += strspn(next, " \t");
        const struct word word = {next, strcspn(next, " \t\r\n")};
        if (word.bytes == 0 || *next == '#')
            break;
        if (file->word_count < 2)
            file->words[file->word_count] = word;
        next += word.bytes;
    }
    next += strcspn(next, "\r\n");
    next += *next == '\r';
    next += *next == '\n';
    file->position = (size_t)(next - file->text);
    file->line++;
}

bool tokenfile_next(struct tokenfile *file)
{
    file->word_count = 0;
    while (file->word_count == 0 && file->position < file->bytes)
        read_line(file);
    return file->word_count > 0;
}

void tokenfile_close(struct tokenfile *file)
{
    if (file->text)
        explicit_bzero(file->text, file->bytes);
    free(file->text);
    file->text = NULL;
}

const char *token_spelling_flaw(struct word token)
{
    if (token.bytes == 0 || token.bytes > MAX_TOKEN_BYTES)
        return "must have 1 to 255 bytes";
    for (size_t i = 0; i < token.bytes; i++)
        if ((unsigned char)token.text[i] <= ' ' || (unsigned char)token.text[i] > '~')
            return "must be printable ASCII without spaces";
    if (strchr("\"'", token.text[0]) && token.text[token.bytes - 1] == token.text[0])
        return "may not be in quotes";
    return NULL;
}

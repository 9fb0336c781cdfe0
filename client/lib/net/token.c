#include "client/lib/net/token.h"

#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"
#define FILE_VARIABLE "$GEMMD_TOKEN_FILE"

static int keep(struct token *token, struct word word, const char *source, struct error *error)
{
    const char *flaw = token_spelling_flaw(word);
    if (flaw)
        return FAIL(error, GEMMD_EINVALID, "token", "%s: the token %s", source, flaw);
    memcpy(token->text, word.text, word.bytes);
    token->text[word.bytes] = '\0';
    return GEMMD_OK;
}

static int keep_trimmed(struct token *token, const char *text, const char *source,
                        struct error *error)
{
    text += strspn(text, SPACE);
    size_t bytes = strlen(text);
    while (bytes > 0 && strchr(SPACE, text[bytes - 1]))
        bytes--;
    return bytes ? keep(token, (struct word){text, bytes}, source, error) : GEMMD_OK;
}

int token_init(struct token *token, const char *given, struct error *error)
{
    if (given)
        return keep_trimmed(token, given, "options.token", error);
    const char *text = secure_getenv("GEMMD_TOKEN");
    const int code = text ? keep_trimmed(token, text, "$GEMMD_TOKEN", error) : GEMMD_OK;
    const char *path = secure_getenv("GEMMD_TOKEN_FILE");
    if (code || token->text[0] || !path)
        return code;
    if (strlen(path) >= sizeof token->path)
        return FAIL(error, GEMMD_EINVALID, "token", FILE_VARIABLE " is too long for a path");
    memcpy(token->path, path, strlen(path) + 1);
    return GEMMD_OK;
}

/* The one line is the token, or the daemon's own TENANT TOKEN. */
static int keep_line(struct token *token, struct tokenfile *file, struct error *error)
{
    if (!tokenfile_next(file))
        return FAIL(error, GEMMD_EINVALID, "token", FILE_VARIABLE ": it has no token");
    const struct tokenfile first = *file;
    if (first.word_count > 2 || tokenfile_next(file))
        return FAIL(error, GEMMD_EINVALID, "token",
                    FILE_VARIABLE ": line %d: expected one token and no more", file->line);
    return keep(token, first.words[first.word_count - 1], FILE_VARIABLE, error);
}

int token_refresh(struct token *token, struct error *error)
{
    struct tokenfile file;
    struct error cause;
    if (!token->path[0])
        return GEMMD_OK;
    if (tokenfile_open(&file, token->path, &cause) != STATUS_OK)
        return FAIL(error, cause.status, "token", FILE_VARIABLE ": %s", cause.message);
    const int code = keep_line(token, &file, error);
    tokenfile_close(&file);
    return code;
}

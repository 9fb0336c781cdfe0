#include "daemon/state/tokens.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/arith.h"
#include "engine/base/spelling.h"
#include "proto/wire/text.h"

struct secret secret_of(struct word token)
{
    struct secret secret = {0};
    unsigned char *bytes = (unsigned char *)secret.words;
    if (token.bytes > 0 && token.bytes <= MAX_TOKEN_BYTES) {
        bytes[0] = (unsigned char)token.bytes;
        memcpy(bytes + 1, token.text, token.bytes);
    }
    return secret;
}

bool secrets_equal(const struct secret *a, const struct secret *b)
{
    uint64_t difference = 0;
    for (size_t i = 0; i < COUNT_OF(a->words); i++) {
        difference |= a->words[i] ^ b->words[i];
        __asm__("" : "+r"(difference)); /* so that no compiler leaves the loop early */
    }
    return difference == 0;
}

const struct grant *tokens_find(const struct tokens *tokens, const struct secret *secret)
{
    int number = 0;
    for (int i = 0; i < tokens->count; i++)
        number |= (i + 1) & -(int)secrets_equal(&tokens->grants[i].secret, secret);
    return number ? &tokens->grants[number - 1] : NULL;
}

void tokens_succeed(struct tokens *tokens, const struct tokens *old, uint64_t *last_serial)
{
    for (int i = 0; i < tokens->count; i++) {
        struct grant *grant = &tokens->grants[i];
        const struct grant *same = tokens_find(old, &grant->secret);
        const bool stays = same && strcmp(same->tenant, grant->tenant) == 0;
        grant->serial = stays ? same->serial : ++*last_serial;
    }
}

bool tokens_have(const struct tokens *tokens, uint64_t serial)
{
    for (int i = 0; i < tokens->count; i++)
        if (tokens->grants[i].serial == serial)
            return true;
    return false;
}

const struct grant *grants_find(const struct grant *lines, int count, const char *tenant)
{
    for (int i = 0; i < count; i++)
        if (strcmp(lines[i].tenant, tenant) == 0)
            return &lines[i];
    return NULL;
}

static enum status check_line(const struct tokenfile *file, struct error *error)
{
    const struct word tenant = file->words[0];
    const struct word token = file->words[1];
    if (file->word_count != 2)
        return error_set(error, STATUS_INVALID, NULL,
                         "line %d: expected the two words TENANT TOKEN, but found %d", file->line,
                         file->word_count);
    /* Taken at its word, a heading would admit anyone who tried "token". */
    if (spells(token.text, token.bytes, "token"))
        return error_set(error, STATUS_INVALID, NULL, "line %d: a heading must start with #",
                         file->line);
    if (tenant.bytes > MAX_TENANT_BYTES || !text_is_clean(tenant.text, tenant.bytes))
        return error_set(error, STATUS_INVALID, NULL,
                         "line %d: the tenant must be at most %d bytes of printable UTF-8",
                         file->line, MAX_TENANT_BYTES);
    if (spells(token.text, token.bytes, DROP_WORD))
        return STATUS_OK;
    const char *flaw = token_spelling_flaw(token);
    if (!flaw && token.bytes < MIN_TOKEN_BYTES)
        flaw = "must have at least 16 bytes: it is too easy to guess, or the file was cut off";
    return flaw ? error_set(error, STATUS_INVALID, NULL, "line %d: the token %s", file->line, flaw)
                : STATUS_OK;
}

static enum status add_line(struct tokens *tokens, const struct tokenfile *file,
                            struct error *error)
{
    if (check_line(file, error) != STATUS_OK)
        return error->status;
    struct grant grant = {.secret = secret_of(file->words[1]), .line = file->line};
    memcpy(grant.tenant, file->words[0].text, file->words[0].bytes);
    if (spells(file->words[1].text, file->words[1].bytes, DROP_WORD)) {
        tokens->drops[tokens->drop_count++] = grant;
        return STATUS_OK;
    }
    const struct grant *earlier = tokens_find(tokens, &grant.secret);
    if (earlier && strcmp(earlier->tenant, grant.tenant) != 0)
        return error_set(error, STATUS_INVALID, NULL,
                         "line %d: line %d gives the same token to another tenant", file->line,
                         earlier->line);
    if (!earlier)
        tokens->grants[tokens->count++] = grant;
    return STATUS_OK;
}

/* A line left over from an earlier drop would otherwise lie in wait for the next revocation. */
static enum status check_drops(const struct tokens *tokens, struct error *error)
{
    for (int i = 0; i < tokens->drop_count; i++) {
        const struct grant *grant =
            grants_find(tokens->grants, tokens->count, tokens->drops[i].tenant);
        if (grant)
            return error_set(error, STATUS_INVALID, NULL,
                             "line %d: it drops a tenant to which line %d gives a token",
                             tokens->drops[i].line, grant->line);
    }
    return STATUS_OK;
}

static enum status add_lines(struct tokens *tokens, struct tokenfile *file, struct error *error)
{
    size_t lines = 0;
    for (struct tokenfile ahead = *file; tokenfile_next(&ahead);)
        lines++;
    if (file->mode & S_IWOTH)
        return error_set(error, STATUS_INVALID, NULL, "every user may write it: chmod 600 it");
    if (lines > MAX_TOKENS)
        return error_set(error, STATUS_INVALID, NULL, "it has more than %d tokens", MAX_TOKENS);
    tokens->grants = calloc(lines + 1, sizeof *tokens->grants);
    tokens->drops = calloc(lines + 1, sizeof *tokens->drops);
    if (!tokens->grants || !tokens->drops)
        return error_set(error, STATUS_NO_MEMORY, NULL, "out of memory");
    enum status status = STATUS_OK;
    while (!status && tokenfile_next(file))
        status = add_line(tokens, file, error);
    return status ? status : check_drops(tokens, error);
}

static bool everyone_may_reach(const char *path)
{
    char folder[PATH_MAX];
    if (!realpath(path, folder))
        return true;
    for (char *slash; (slash = strrchr(folder, '/')) != folder;) {
        struct stat status;
        *slash = '\0';
        if (stat(folder, &status) == 0 && !(status.st_mode & S_IXOTH))
            return false;
    }
    return true;
}

enum status tokens_load(struct tokens *tokens, const char *path, struct error *error)
{
    struct tokenfile file;
    *tokens = (struct tokens){0};
    if (tokenfile_open(&file, path, error) != STATUS_OK)
        return error->status;
    tokens->exposed = file.mode & S_IROTH;
    tokens->is_public = tokens->exposed && everyone_may_reach(path);
    const enum status status = add_lines(tokens, &file, error);
    tokenfile_close(&file);
    if (status)
        tokens_fini(tokens);
    return status;
}

void tokens_fini(struct tokens *tokens)
{
    if (tokens->grants)
        explicit_bzero(tokens->grants, (size_t)tokens->count * sizeof *tokens->grants);
    free(tokens->grants);
    free(tokens->drops);
    *tokens = (struct tokens){0};
}

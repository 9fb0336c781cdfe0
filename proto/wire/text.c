#include "proto/wire/text.h"

#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UTF8_MARK_BYTES (sizeof UTF8_MARK - 1)
#define ELLIPSIS "..."
#define ESCAPE_BYTES (sizeof "\\xNN" - 1)

/* ASCII's and Latin-1's controls, and the characters that break or reorder a line. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* The length of the clean character that starts the LENGTH bytes at TEXT; 0 if none does. */
static size_t clean_character(const char *text, size_t length)
{
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint32_t code = (uint8_t)text[0];
    if (code < 0x80)
        return is_control(code) ? 0 : 1;
    const size_t bytes = 2 + (size_t)(code >= 0xe0) + (size_t)(code >= 0xf0);
    if (code < 0xc0 || code >= 0xf8 || bytes > length)
        return 0;
    code &= 0x7fU >> bytes;
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    const bool surrogate = code >= 0xd800 && code < 0xe000;
    return code < lowest[bytes] || code > 0x10ffff || surrogate || is_control(code) ? 0 : bytes;
}

bool text_is_clean(const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        const bool is_plain = text[at] >= ' ' && text[at] <= '~';
        const size_t bytes = is_plain ? 1 : clean_character(text + at, length - at);
        if (bytes == 0)
            return false;
        at += bytes;
    }
    return true;
}

const char *text_quote(char *out, size_t size, const char *text, size_t length)
{
    size_t used = 0;
    size_t cut = 0; /* the last boundary that leaves room for the ellipsis */
    for (size_t at = 0; at < length;) {
        const size_t bytes = clean_character(text + at, length - at);
        const size_t written = bytes ? bytes : ESCAPE_BYTES;
        if (used + written >= size) {
            memcpy(out + cut, ELLIPSIS, sizeof ELLIPSIS);
            return out;
        }
        if (bytes)
            memcpy(out + used, text + at, bytes);
        else
            snprintf(out + used, size - used, "\\x%02x", (uint8_t)text[at]);
        at += bytes ? bytes : 1;
        used += written;
        if (used + sizeof ELLIPSIS <= size)
            cut = used;
    }
    out[used] = '\0';
    return out;
}

static bool starts_with(struct word text, const char *prefix, size_t bytes)
{
    return text.bytes >= bytes && memcmp(text.text, prefix, bytes) == 0;
}

static enum status convert(const char *encoding, struct word *text, char **copy,
                           struct error *error)
{
    size_t left = text->bytes, room = left / 2 * 3;
    const char *start = text->text;
    char *in = (char *)start, *out = *copy = calloc(room + 1, 1);
    if (!out)
        return error_set(error, STATUS_NO_MEMORY, NULL, "out of memory");
    *text = (struct word){out, 0};
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return error_set(error, STATUS_UNSUPPORTED, NULL, "iconv cannot convert from %s", encoding);
    const bool whole = iconv(converter, &in, &left, &out, &room) != (size_t)-1;
    iconv_close(converter);
    text->bytes = (size_t)(out - *copy);
    return whole ? STATUS_OK
                 : error_set(error, STATUS_INVALID, NULL,
                             "it starts as %s, but is damaged or truncated at byte %zu", encoding,
                             (size_t)(in - start));
}

enum status text_decode(struct word *text, char **copy, struct error *error)
{
    *copy = NULL;
    if (starts_with(*text, "\xff\xfe\0\0", 4) || starts_with(*text, "\0\0\xfe\xff", 4))
        return convert("UTF-32", text, copy, error);
    if (starts_with(*text, "\xff\xfe", 2) || starts_with(*text, "\xfe\xff", 2))
        return convert("UTF-16", text, copy, error);
    while (starts_with(*text, UTF8_MARK, UTF8_MARK_BYTES))
        *text = (struct word){text->text + UTF8_MARK_BYTES, text->bytes - UTF8_MARK_BYTES};
    return STATUS_OK;
}

#include "engine/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *status_name(enum status status)
{
    static const char *const names[STATUS_COUNT] = {
        [STATUS_OK] = "ok",
        [STATUS_INVALID] = "invalid",
        [STATUS_UNSUPPORTED] = "unsupported",
        [STATUS_NOT_FOUND] = "not_found",
        [STATUS_TOO_LARGE] = "too_large",
        [STATUS_NO_MEMORY] = "no_memory",
        [STATUS_BUSY] = "busy",
        [STATUS_DEADLINE] = "deadline",
        [STATUS_UNAUTHENTICATED] = "unauthenticated",
        [STATUS_DEVICE_LOST] = "device_lost",
        [STATUS_INTERNAL] = "internal",
        [STATUS_CONFLICT] = "conflict",
        [STATUS_CANCELLED] = "cancelled",
    };
    return names[status];
}

/* Copy as many whole UTF-8 characters of TEXT as fit. */
static void copy_text(char *out, size_t capacity, const char *text)
{
    size_t length = strnlen(text, capacity - 1);
    while (length > 0 && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    memmove(out, text, length);
    out[length] = '\0';
}

enum status error_set(struct error *error, enum status status, const char *field,
                      const char *format, ...)
{
    /* The extra byte shows whether the cut falls inside a character. Formatting apart from ERROR
     * also lets a message quote the one it replaces. */
    char message[sizeof error->message + 1] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    error->status = status;
    copy_text(error->field, sizeof error->field, field ? field : "");
    copy_text(error->message, sizeof error->message, message);
    return status;
}

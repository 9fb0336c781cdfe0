/* Names that may be given in any letter case. */
#ifndef ENGINE_BASE_SPELLING_H
#define ENGINE_BASE_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

/* Whether the LENGTH bytes at TEXT are NAME, which is in lower case. strncasecmp would follow the
 * locale of whatever program links the client. */
static inline bool spells(const char *text, size_t length, const char *name)
{
    for (size_t i = 0; i < length; i++) {
        const int lower = text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i];
        if (name[i] == '\0' || lower != name[i])
            return false;
    }
    return name[length] == '\0';
}

#endif

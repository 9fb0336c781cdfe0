#include "client/cli/progress.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/model/arith.h"
#include "proto/text.h"

#define ERASE_LINE "\r\033[K"

/* On the screen now; negative for no line. */
static int shown_percent = -1;

const char *size_text(int64_t bytes, char text[SIZE_TEXT_BYTES])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    (void)snprintf(text, SIZE_TEXT_BYTES, "%.*f %s", unit > 0, size, units[unit]);
    return text;
}

void progress_show(const char *action, const char *label, int64_t done, int64_t total)
{
    const int percent = (int)(100 * (double)done / (double)max_i64(total, 1));
    if (percent == shown_percent || !isatty(STDERR_FILENO))
        return;
    /* Short enough not to wrap, which would keep the line from being erased. */
    char name[44];
    char size[SIZE_TEXT_BYTES];
    (void)fprintf(stderr, ERASE_LINE "%s %s: %d%% of %s", action,
                  text_quote(name, sizeof name, label, strlen(label)), percent,
                  size_text(total, size));
    shown_percent = percent;
}

void progress_count(size_t index, size_t count)
{
    if (!isatty(STDERR_FILENO))
        return;
    (void)fprintf(stderr, ERASE_LINE "tensor %zu of %zu", index + 1, count);
    shown_percent = INT_MAX;
}

void progress_clear(void)
{
    if (shown_percent >= 0)
        (void)fputs(ERASE_LINE, stderr);
    shown_percent = -1;
}

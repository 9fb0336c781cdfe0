#include "client/cli/progress.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/arith.h"
#include "proto/wire/text.h"

#define ERASE_LINE "\r\033[K"

/* On the screen now; negative for no line. */
static int shown_percent = -1;

static struct meter {
    const char *label;
    int64_t done, total;
} meters[RECEIVING + 1];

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

void progress_expect(enum direction direction, const char *label, int64_t total)
{
    meters[direction] = (struct meter){label, 0, isatty(STDERR_FILENO) ? total : 0};
}

static void advance(enum direction direction, uint64_t bytes)
{
    struct meter *meter = &meters[direction];
    if (meter->done >= meter->total || bytes == 0)
        return;
    meter->done = min_i64(meter->done + (int64_t)bytes, meter->total);
    const int percent = (int)(100 * (double)meter->done / (double)meter->total);
    if (percent == 0 || percent == shown_percent)
        return;
    /* Short enough not to wrap, which would keep the line from being erased. */
    (void)fprintf(stderr, ERASE_LINE "%s %s: %d%% of %s",
                  direction == SENDING ? "sending" : "receiving", QUOTED(meter->label, 44), percent,
                  SIZE_TEXT(meter->total));
    shown_percent = percent;
}

void progress_advance(void *unused, uint64_t sent_bytes, uint64_t received_bytes)
{
    (void)unused;
    advance(SENDING, sent_bytes);
    advance(RECEIVING, received_bytes);
}

void progress_count(size_t index, size_t count, int64_t bytes)
{
    if (!isatty(STDERR_FILENO))
        return;
    (void)fprintf(stderr, ERASE_LINE "tensor %zu of %zu, %s stored", index + 1, count,
                  SIZE_TEXT(bytes));
    shown_percent = INT_MAX;
}

void progress_clear(void)
{
    if (shown_percent >= 0)
        (void)fputs(ERASE_LINE, stderr);
    shown_percent = -1;
    memset(meters, 0, sizeof meters);
}

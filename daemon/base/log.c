#include "daemon/base/log.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "proto/limits.h"
#include "proto/wire/text.h"

#define TEXT_BYTES 1024
#define RATION_LINES 20
#define RATION_NS (INT64_C(60000) * NS_PER_MS)

const char *const log_level_names[LEVEL_COUNT + 1] = {[LEVEL_ERROR] = "error",
                                                      [LEVEL_WARNING] = "warning",
                                                      [LEVEL_INFO] = "info",
                                                      [LEVEL_DEBUG] = "debug"};

static const char *const journal_priorities[LEVEL_COUNT] = {
    [LEVEL_ERROR] = "<3>", [LEVEL_WARNING] = "<4>", [LEVEL_INFO] = "<6>", [LEVEL_DEBUG] = "<7>"};

struct ration {
    int64_t until_ns;
    int64_t asked; /* lines, in the period that ends then */
};

static enum log_level threshold = LEVEL_INFO;
static bool to_journal;
static int64_t dropped_lines;
static struct ration rations[LEVEL_COUNT];

/* The variable is inherited, so it counts only if it names this very stream. */
static bool stream_is_journal(void)
{
    const char *journal = secure_getenv("JOURNAL_STREAM");
    struct stat stream;
    if (!journal || fstat(STDERR_FILENO, &stream) != 0)
        return false;
    char identity[48];
    (void)snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)stream.st_dev,
                   (uintmax_t)stream.st_ino);
    return strcmp(journal, identity) == 0;
}

void log_init(enum log_level most_verbose)
{
    threshold = most_verbose;
    to_journal = stream_is_journal();
}

/* O_NONBLOCK would reach every process that shares the stream, so this asks for room first. */
static bool try_write(enum log_level level, const char *text)
{
    char clean[TEXT_BYTES];
    char line[TEXT_BYTES + 32];
    _Static_assert(sizeof line <= PIPE_BUF, "a pipe with any room takes a whole line");
    text_quote(clean, sizeof clean, text, strlen(text));
    const int bytes =
        to_journal ? snprintf(line, sizeof line, "%s%s\n", journal_priorities[level], clean)
                   : snprintf(line, sizeof line, "gemmd: %s: %s\n", log_level_names[level], clean);
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&stream, 1, 0) == 1 && stream.revents == POLLOUT &&
           write(STDERR_FILENO, line, (size_t)bytes) == bytes;
}

__attribute__((format(printf, 2, 0))) static void write_line(enum log_level level,
                                                             const char *format, va_list arguments)
{
    char text[TEXT_BYTES + 1]; /* longer than a line, so that text_quote marks a cut */
    if (dropped_lines > 0) {
        (void)snprintf(text, sizeof text, "lines lost while the log was full: %" PRId64,
                       dropped_lines);
        if (try_write(LEVEL_WARNING, text))
            dropped_lines = 0;
    }
    (void)vsnprintf(text, sizeof text, format, arguments);
    dropped_lines += !try_write(level, text);
}

void log_line(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}

static bool take_ration(enum log_level level)
{
    struct ration *ration = &rations[level];
    const int64_t now_ns = clock_ns();
    if (now_ns >= ration->until_ns) {
        if (ration->asked > RATION_LINES)
            log_line(level, "lines about clients left out: %" PRId64, ration->asked - RATION_LINES);
        *ration = (struct ration){.until_ns = now_ns + RATION_NS};
    }
    if (++ration->asked == RATION_LINES + 1)
        log_line(level, "leaving out lines about clients for up to a minute");
    return ration->asked <= RATION_LINES;
}

void log_repeatable(enum log_level level, const char *format, ...)
{
    if (level > threshold || !take_ration(level))
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}

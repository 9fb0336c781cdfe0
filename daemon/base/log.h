/* The log, which is standard error: one line for each event, with whatever is not plain text
 * escaped. A line that the stream has no room for is dropped and counted, so no call waits for a
 * reader. Loop thread only. */
#ifndef DAEMON_BASE_LOG_H
#define DAEMON_BASE_LOG_H

enum log_level {
    LEVEL_ERROR,
    LEVEL_WARNING,
    LEVEL_INFO,
    LEVEL_DEBUG,
    LEVEL_COUNT
};

/* Ends with NULL. */
extern const char *const log_level_names[LEVEL_COUNT + 1];

/* Keep the lines up to MOST_VERBOSE, and mark their priority if the stream is systemd's journal. */
void log_init(enum log_level most_verbose);

void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For an event that a client can repeat at will. Each level takes a few such lines a minute, and
 * then says how many it left out. */
void log_repeatable(enum log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif

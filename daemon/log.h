/* The log, which is standard error. Nothing that a client can repeat at will is logged, since a
 * full pipe would block the loop: such events are counted in `stats`. */
#ifndef DAEMON_LOG_H
#define DAEMON_LOG_H

/* Write one line, after "gemmd: ". */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif

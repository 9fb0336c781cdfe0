/* What a daemon answers to a survey of its fleet: one MessagePack map, with a key for each member
 * of struct report. Anyone can ask, and anyone can answer. */
#ifndef PROTO_REPORT_H
#define PROTO_REPORT_H

#include <stdbool.h>

#include "proto/wire/url.h"
#include "proto/wire/writer.h"

/* The largest messages that are received, with their ids. */
#define MAX_SURVEY_BYTES 256
#define MAX_REPORT_BYTES 4096

#define REPORT_TEXT_BYTES URL_TEXT_BYTES

struct report {
    char address[REPORT_TEXT_BYTES], host[REPORT_TEXT_BYTES];
    char instance[REPORT_TEXT_BYTES], version[REPORT_TEXT_BYTES];
    char backend[REPORT_TEXT_BYTES], device_name[REPORT_TEXT_BYTES];
    int64_t device, memory_bytes, free_bytes;
    int64_t pending_requests, connections, uptime_ms;
};

struct report_key {
    const char *name;
    size_t offset; /* in struct report */
    bool is_text;  /* else it is an int64_t */
};

#define REPORT_KEY_COUNT 12
extern const struct report_key report_keys[REPORT_KEY_COUNT];

void report_encode(const struct report *report, struct writer *writer);

/* Read the BYTES at DATA, passing over unknown keys. On success REPORT's address is a URL, its
 * other texts are made clean as by text_quote, and no number is negative. */
enum status report_decode(const char *data, size_t bytes, struct report *report,
                          struct error *error);

/* As url_parse, for where a fleet meets. That is TCP, since an ipc peer can abort libnanomsg. */
enum status fleet_url_parse(const char *text, struct url *url, struct error *error);

#endif

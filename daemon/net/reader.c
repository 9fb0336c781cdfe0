#include "daemon/net/reader.h"

#include <inttypes.h>
#include <string.h>

#include "engine/base/arith.h"

/* What one connection may do before the others have had a turn. */
#define STEPS_PER_TURN 128
#define MAX_READ_BYTES (INT64_C(512) << 10)
/* From this length on, copying a body out of the staging area costs more than a second read. */
#define LONG_BYTES (INT64_C(32) << 10)
#define HEAD_BYTES 1024

void reader_init(struct reader *reader, struct session *session, enum transport transport)
{
    /* Its own staging area takes no memory until it is used. */
    memset(reader, 0, offsetof(struct reader, own_staging));
    reader->staging = reader->own_staging;
    reader->session = session;
    reader->transport = transport;
    session->regions.supported = transport == TRANSPORT_IPC;
}

void reader_end(struct reader *reader)
{
    if (reader->state == READER_BODY) {
        buffer_unref(reader->body);
        session_retract(reader->session, reader->frame.body_bytes);
    }
    session_withdraw(reader->session);
    reader->state = READER_ENDED;
    reader->begin = reader->end = 0;
}

static size_t staged_bytes(const struct reader *reader)
{
    return reader->end - reader->begin;
}

static char *body_position(const struct reader *reader)
{
    return buffer_data(reader->body) + (reader->frame.body_bytes - reader->missing_bytes);
}

/* Move what is staged to the start of the reader's own area. */
static void keep_staged(struct reader *reader)
{
    const size_t bytes = staged_bytes(reader);
    memmove(reader->own_staging, reader->staging + reader->begin, bytes);
    reader->staging = reader->own_staging;
    reader->begin = 0;
    reader->end = bytes;
}

/* Whether the latest frame was long, and one of BYTES is like it. */
static bool expects(const struct reader *reader, int64_t bytes)
{
    return reader->latest_bytes >= LONG_BYTES && bytes <= 2 * reader->latest_bytes;
}

char *reader_space(struct reader *reader, char *lent, size_t *bytes)
{
    if (reader->state == READER_BODY) {
        *bytes = (size_t)min_i64(reader->missing_bytes, MAX_READ_BYTES);
        return body_position(reader);
    }
    if (reader->begin > 0)
        keep_staged(reader);
    if (reader->end == 0)
        reader->staging = lent;
    const bool head_only =
        reader->end == 0 && reader->state == READER_PREFIX && reader->latest_bytes >= LONG_BYTES;
    *bytes = head_only ? HEAD_BYTES : READER_STAGING_BYTES - reader->end;
    return reader->staging + reader->end;
}

void reader_fill(struct reader *reader, size_t bytes)
{
    passed_fds_begin_read(&reader->session->passed_fds);
    reader->total_bytes += (int64_t)bytes;
    if (reader->state == READER_BODY)
        reader->missing_bytes -= (int64_t)bytes;
    else if (reader->state != READER_ENDED)
        reader->end += bytes;
}

/* Each step below answers READER_YIELDED when it has moved on to the next state. */

static enum reader_result read_handshake(struct reader *reader)
{
    const enum frame_result result =
        frame_check_handshake(FRAME_CLIENT, reader->staging + reader->begin, staged_bytes(reader));
    if (result != FRAME_READY)
        return result == FRAME_SHORT ? READER_HUNGRY : READER_BROKEN;
    reader->begin += FRAME_HANDSHAKE_BYTES;
    reader->state = READER_PREFIX;
    return READER_YIELDED;
}

/* A refused frame is drained, since stock clients answer a close by sending it again for ever. */
static enum reader_result refuse(struct reader *reader, int64_t admitted_bytes)
{
    const int64_t bytes = reader->frame.body_bytes;
    const int64_t most = reader->session->service->limits.max_message;
    struct error error;
    if (reader->turned_away)
        error = *reader->turned_away;
    else if (!access_allows_frame(&reader->session->access, &reader->frame))
        access_refuse_frame(&error);
    else if (bytes > most)
        error_set(&error, STATUS_TOO_LARGE, NULL,
                  "the request has %" PRId64 " bytes, but max_message is %" PRId64
                  "; see --max-message",
                  bytes, most);
    else if (admitted_bytes == 0)
        memory_refuse(&reader->session->service->memory, "the request", &error);
    else
        error_set(&error, STATUS_NO_MEMORY, NULL,
                  "the daemon has no memory for a request of %" PRId64 " bytes", bytes);
    reader->state = READER_SKIP;
    return session_refuse(reader->session, &reader->frame.id, admitted_bytes, &error)
               ? READER_YIELDED
               : READER_BROKEN;
}

static enum reader_result read_prefix(struct reader *reader)
{
    const struct service *service = reader->session->service;
    const size_t staged = staged_bytes(reader);
    const enum frame_result result =
        frame_parse(reader->transport, reader->staging + reader->begin, staged, &reader->frame);
    if (result != FRAME_READY)
        return result == FRAME_SHORT ? READER_HUNGRY : READER_BROKEN;

    reader->session->resends.latest = reader->frame;
    const size_t prefix_bytes = frame_prefix_bytes(reader->transport, &reader->frame);
    const int64_t bytes = reader->frame.body_bytes;
    const bool allowed = !reader->turned_away && bytes <= service->limits.max_message &&
                         access_allows_frame(&reader->session->access, &reader->frame) &&
                         session_could_admit(reader->session, bytes);
    const bool is_whole = (int64_t)(staged - prefix_bytes) >= bytes;
    const bool is_earnest =
        is_whole || staged >= (expects(reader, bytes) ? HEAD_BYTES : READER_STAGING_BYTES);
    if (allowed && !is_earnest)
        return READER_HUNGRY;
    const int64_t admitted_bytes = allowed ? bytes : 0;
    const char *body = reader->staging + reader->begin + prefix_bytes;
    if (!session_admit(reader->session, admitted_bytes) &&
        !(allowed && is_whole && session_admit_cancel(reader->session, body, bytes)))
        return READER_FULL;

    reader->begin += prefix_bytes;
    reader->missing_bytes = bytes;
    reader->body = allowed ? buffer_new_host(service->engine, bytes) : NULL;
    if (!reader->body)
        return refuse(reader, admitted_bytes);
    reader->state = READER_BODY;
    return READER_YIELDED;
}

static enum reader_result read_body(struct reader *reader)
{
    const bool kept = reader->state == READER_BODY;
    const int64_t bytes = min_i64((int64_t)staged_bytes(reader), reader->missing_bytes);
    if (kept && bytes > 0)
        memcpy(body_position(reader), reader->staging + reader->begin, (size_t)bytes);
    reader->begin += (size_t)bytes;
    reader->missing_bytes -= bytes;
    if (reader->missing_bytes > 0)
        return READER_HUNGRY;

    const struct frame *frame = &reader->frame;
    reader->state = READER_PREFIX;
    reader->latest_bytes = kept ? frame->body_bytes : 0;
    reader->total_frames++;
    struct passed_fds *passed_fds = &reader->session->passed_fds;
    passed_fds->read_is_spent = staged_bytes(reader) == 0;
    if (!kept) {
        struct fd_list unwanted = passed_fds_take(passed_fds, false);
        fd_list_close(&unwanted);
        if (reader->turned_away)
            reader_end(reader);
        return READER_YIELDED;
    }
    return session_receive(reader->session, &frame->id, reader->body, frame->body_bytes)
               ? READER_YIELDED
               : READER_BROKEN;
}

static enum reader_result step(struct reader *reader)
{
    switch (reader->state) {
    case READER_HANDSHAKE:
        return read_handshake(reader);
    case READER_PREFIX:
        return read_prefix(reader);
    case READER_BODY:
    case READER_SKIP:
        return read_body(reader);
    default:
        return READER_HUNGRY;
    }
}

enum reader_result reader_run(struct reader *reader)
{
    enum reader_result result = READER_YIELDED;
    for (int steps = 0; steps < STEPS_PER_TURN && result == READER_YIELDED; steps++)
        result = step(reader);
    if (reader->staging != reader->own_staging)
        keep_staged(reader);
    return result;
}

bool reader_is_midway(const struct reader *reader)
{
    if (reader->state == READER_PREFIX)
        return staged_bytes(reader) > 0;
    return reader->state != READER_ENDED;
}

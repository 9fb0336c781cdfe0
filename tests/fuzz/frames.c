/* A connection's bytes through the reader and its session, over the fake engine. However the stream
 * is cut, each whole frame gets one well-formed answer with its id, only bad framing breaks the
 * connection, and nothing is left afterwards. The input is a byte of flags, a byte that sets the
 * length of reads, and the stream. */
#include "daemon/net/reader.h"
#include "tests/fuzz/fuzz.h"
#include "tests/lib/fake_engine.h"

#define FLAG_IPC 1
#define FLAG_PADDED 2 /* zeros follow the stream, enough for a frame above max_message */
#define FLAG_EAGER 4  /* tasks end after each read, not only when the reader is full */
#define PADDING_BYTES (3 * (size_t)READER_STAGING_BYTES)
#define MAX_MESSAGE_BYTES (128 << 10) /* as start() says */
#define MAX_FRAMES 1024

static struct engine engine;
static struct service service;
static struct session session;
static struct reader reader;
static bool woken;
static struct frame_id unanswered[MAX_FRAMES];
static size_t unanswered_count;

/* The protocol's framing, said again without proto/wire/frame.c. Lists the ids that are due
 * answers, and returns the length of the stream's start that is certainly good. */
static size_t predict(const uint8_t *stream, size_t size, bool ipc, bool *broken)
{
    size_t good = 8;
    unanswered_count = 0;
    *broken = size >= 8 && memcmp(stream, "\0SP\0\0\x30\0\0", 8) != 0;
    if (size < 8 || *broken)
        return 0;
    while (size - good >= 8U + ipc && unanswered_count < MAX_FRAMES) {
        size_t at = good;
        uint64_t length = 0;
        *broken = ipc && stream[at++] != 1;
        for (int i = 0; i < 8; i++)
            length = length << 8 | stream[at++];
        struct frame_id id = {.bytes = 4};
        const size_t most = length < FRAME_MAX_ID_BYTES ? length : FRAME_MAX_ID_BYTES;
        while (id.bytes <= most && id.bytes <= size - at && stream[at + id.bytes - 4] < 0x80)
            id.bytes += 4;
        *broken = *broken || id.bytes > most || length > INT64_MAX;
        if (*broken || id.bytes > size - at)
            break;
        memcpy(id.words, stream + at, id.bytes);
        /* A frame that is too large is refused before its end. */
        if (length <= size - at || length - id.bytes > MAX_MESSAGE_BYTES)
            unanswered[unanswered_count++] = id;
        if (length > size - at)
            return size;
        good = at + length;
    }
    return good;
}

static void check_answer(const struct answer *answer)
{
    size_t i = 0;
    while (i < unanswered_count &&
           (unanswered[i].bytes != answer->id.bytes ||
            memcmp(unanswered[i].words, answer->id.words, answer->id.bytes) != 0))
        i++;
    assert(i < unanswered_count);
    unanswered[i] = unanswered[--unanswered_count];

    const struct reply *reply = &answer->reply;
    char *body = padded_copy((const uint8_t *)reply->head, reply->head_bytes, reply->payload_bytes);
    if (reply->payload_bytes > 0)
        memcpy(body + reply->head_bytes, reply->payload, reply->payload_bytes);
    check_is_one_map(body, reply->head_bytes + reply->payload_bytes);
    free(body);
}

/* One that is to stop does so half way. */
static void finish_latest(void)
{
    struct task *task = engine.tasks[engine.task_count - 1];
    task->steps_done = task->step_count / 2;
    fake_finish(&engine, engine.task_count - 1, task->stops ? STATUS_CANCELLED : STATUS_OK);
}

/* The latest task ends first, which is the order most likely to upset a session. */
static void settle(void)
{
    while (woken || engine.task_count > 0 || !STAILQ_EMPTY(&session.answers)) {
        if (engine.task_count > 0)
            finish_latest();
        session_collect(&service);
        if (woken) {
            woken = false;
            session_advance(&session);
        }
        for (struct answer *answer; (answer = STAILQ_FIRST(&session.answers));) {
            STAILQ_REMOVE_HEAD(&session.answers, link);
            check_answer(answer);
            session_release(&session, answer);
        }
    }
}

/* Returns how many bytes were read before the connection broke; more than SIZE if it did not. */
static size_t feed(const char *stream, size_t size, size_t read_bytes, bool eager)
{
    static char staging[READER_STAGING_BYTES];
    for (size_t at = 0; at < size;) {
        size_t bytes;
        char *space = reader_space(&reader, staging, &bytes);
        assert(bytes > 0);
        bytes = (size_t)min_i64((int64_t)bytes, (int64_t)(size - at));
        bytes = (size_t)min_i64((int64_t)bytes, (int64_t)(read_bytes + at / 64));
        memcpy(space, stream + at, bytes);
        reader_fill(&reader, bytes);
        at += bytes;
        for (enum reader_result result; (result = reader_run(&reader)) != READER_HUNGRY;) {
            if (result == READER_BROKEN)
                return at;
            settle();
        }
        if (eager)
            settle();
    }
    return size + 1;
}

static void note_wake(void *context)
{
    (void)context;
    woken = true;
}

static void ignore_notice(struct service *notified)
{
    (void)notified;
}

static void start(bool ipc)
{
    static char *arguments[] = {"gemmd",           "--max-message=128K", "--max-reply=16K",
                                "--max-random=1M", "--max-resident=64K", NULL};
    static struct options options;
    struct error error;
    if (options.listen_count == 0 &&
        options_parse(&options, COUNT_OF(arguments) - 1, arguments, &error) != STATUS_OK)
        abort();
    service_init(&service, &engine, &options, ignore_notice);
    session_init(&session, &service, note_wake, NULL);
    reader_init(&reader, &session, ipc ? TRANSPORT_IPC : TRANSPORT_TCP);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const size_t zeros = data[0] & FLAG_PADDED ? PADDING_BYTES : 0;
    const size_t bytes = size - 2 + zeros;
    char *stream = padded_copy(data + 2, size - 2, zeros);
    bool broken;
    const size_t good = predict((const uint8_t *)stream, bytes, data[0] & FLAG_IPC, &broken);
    if (unanswered_count < MAX_FRAMES) {
        start(data[0] & FLAG_IPC);
        const size_t end = feed(stream, bytes, 1U + data[1] * data[1], data[0] & FLAG_EAGER);
        assert(end > good && (!broken || end <= bytes));
        reader_end(&reader);
        settle();
        assert(unanswered_count == 0 && session_is_idle(&session));
        session_abandon(&session);
        session_fini(&session);
        assert(service.decode_cache_bytes == 0);
        service_fini(&service);
        woken = false;
        assert(engine.buffer_count == 0 && service.input.held == 0 && service.output.held == 0);
    }
    free(stream);
    return 0;
}

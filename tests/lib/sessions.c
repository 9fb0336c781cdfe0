#include "tests/lib/sessions.h"

#include <msgpack.h>
#include <stdio.h>
#include <string.h>

struct engine engine;
struct service service;
static struct session sessions[2];
struct session *const one = &sessions[0], *const other = &sessions[1];
static bool woken[2];
static uint32_t sent;

static const char *next_word(const char *word)
{
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

/* The values from WORD to the end of their map or array. */
static size_t count_values(const char *word)
{
    size_t count = 0;
    for (int depth = 0; *word != '\0' && depth >= 0; word = next_word(word)) {
        const bool closes = *word == '}' || *word == ']';
        count += depth == 0 && !closes;
        depth += (*word == '{' || *word == '[') - closes;
    }
    return count;
}

static void pack_words(msgpack_packer *packer, const char *words)
{
    msgpack_pack_map(packer, count_values(words) / 2);
    for (const char *word = words; *word != '\0'; word = next_word(word)) {
        if (*word == '{')
            msgpack_pack_map(packer, count_values(next_word(word)) / 2);
        else if (*word == '[')
            msgpack_pack_array(packer, count_values(next_word(word)));
        else if (*word >= '0' && *word <= '9')
            msgpack_pack_int64(packer, strtoll(word, NULL, 10));
        else if (*word != '}' && *word != ']')
            msgpack_pack_str_with_body(packer, word, strcspn(word, " "));
    }
}

void settle(void)
{
    session_collect(&service);
    while (woken[0] || woken[1]) {
        const int index = woken[0] ? 0 : 1;
        woken[index] = false;
        session_advance(&sessions[index]);
    }
}

void send_failing(struct session *session, const char *words, int fail_in)
{
    msgpack_sbuffer packed;
    msgpack_packer packer;
    msgpack_sbuffer_init(&packed);
    msgpack_packer_init(&packer, &packed, msgpack_sbuffer_write);
    pack_words(&packer, words);
    const int64_t bytes = (int64_t)packed.size;
    struct buffer *body = buffer_new_host(&engine, bytes);
    memcpy(buffer_data(body), packed.data, packed.size);
    msgpack_sbuffer_destroy(&packed);

    const struct frame_id id = frame_id_of(++sent);
    engine.fail_in = fail_in;
    assert_true(session_admit(session, bytes) ||
                session_admit_cancel(session, buffer_data(body), bytes));
    assert_true(session_receive(session, &id, body, bytes));
    settle();
}

void send_request(struct session *session, const char *words)
{
    send_failing(session, words, 0);
}

void send_cancel(struct session *session, int ago)
{
    char words[32];
    (void)snprintf(words, sizeof words, "op cancel id %u", sent + 1 - (uint32_t)ago);
    send_request(session, words);
}

void finish_task(int index, enum status status)
{
    fake_finish(&engine, index, status);
    settle();
}

void expect_answer(struct session *session, enum status status)
{
    struct answer *answer = STAILQ_FIRST(&session->answers);
    assert_non_null(answer);
    STAILQ_REMOVE_HEAD(&session->answers, link);
    const char *text = status == STATUS_OK ? "\xa2ok\xc3" : status_name(status);
    assert_non_null(memmem(answer->reply.head, answer->reply.head_bytes, text, strlen(text)));
    session_release(session, answer);
    settle();
}

void run_request(const char *words)
{
    send_request(one, words);
    finish_task(engine.task_count - 1, STATUS_OK);
    expect_answer(one, STATUS_OK);
}

const struct buffer *task_buffer(int index, enum role role)
{
    assert_in_range(index, 0, engine.task_count - 1);
    return engine.tasks[index]->steps[0].operation.tensors[role].buffer;
}

const struct buffer *named_buffer(const char *name)
{
    return store_find(&one->access.tenant->store, name)->allocation->buffer;
}

static void note_wake(void *context)
{
    *(bool *)context = true;
}

static void ignore_notice(struct service *notified)
{
    (void)notified;
}

int sessions_start(void **state)
{
    (void)state;
    const struct options options = {.limits = LIMITS_DEFAULT,
                                    .max_resident = 3 * SQUARE_BYTES,
                                    .max_shared = 4096,
                                    .tenants = {.max_once = 1 << 20, .once_ms = 600000},
                                    .max_buffered = 1 << 20};
    service_init(&service, &engine, &options, ignore_notice);
    session_init(one, &service, note_wake, &woken[0]);
    session_init(other, &service, note_wake, &woken[1]);
    run_request(PUT("w"));
    return 0;
}

int sessions_end(void **state)
{
    (void)state;
    session_abandon(one);
    session_abandon(other);
    assert_int_equal(service.running_count, engine.task_count);
    while (engine.task_count > 0)
        finish_task(0, STATUS_OK);
    assert_int_equal(service.running_count, 0);
    for (size_t i = 0; i < COUNT_OF(sessions); i++) {
        session_abandon(&sessions[i]);
        session_fini(&sessions[i]);
        woken[i] = false;
    }
    service_fini(&service);
    return engine.buffer_count != 0 || service.input.drawing_count != 0 ||
           service.output.drawing_count != 0;
}

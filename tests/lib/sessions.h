/* Two sessions of one service, over an engine whose tasks end only when a test says so. */
#ifndef TESTS_LIB_SESSIONS_H
#define TESTS_LIB_SESSIONS_H

#include "daemon/request/session.h"
#include "tests/lib/fake_engine.h"
#include "tests/lib/unit.h"

/* Requests are words, with { and } around maps and [ and ] around arrays. */
#define SQUARE "{ dtype f32 shape [ 4 4 ] fill 1 }"
#define SQUARE_BYTES 64
#define PUT(name) "op put name " name " tensor " SQUARE
#define PUT_ROW(name) "op put name " name " row 0 tensor { dtype f32 shape [ 1 4 ] fill 2 }"
#define GET(name) "op get tensor { name " name " }"
#define FREE(name) "op free name " name
#define ADD_TO(name) "op gemm a " SQUARE " b " SQUARE " c { name " name " } out { name " name " }"
#define STEP(words) "{ " words " } "
#define BATCH(steps) "op batch requests [ " steps "]"
#define GET_MIB "op get tensor { dtype u8 shape [ 1048576 ] fill 0 }"

#define TEST(name) cmocka_unit_test_setup_teardown(name, sessions_start, sessions_end)

extern struct engine engine;
extern struct service service;
extern struct session *const one, *const other;

/* Only sessions that were woken advance, so a lost wake-up fails a test. */
void settle(void);

/* Send a request while the engine refuses its FAIL_IN-th buffer, if that is not 0. */
void send_failing(struct session *session, const char *words, int fail_in);

/* Cancel the request that was sent AGO requests before, by any session. */
void send_cancel(struct session *session, int ago);

void send_request(struct session *session, const char *words);
void finish_task(int index, enum status status);

/* Take SESSION's oldest answer, which must have STATUS. */
void expect_answer(struct session *session, enum status status);

void run_request(const char *words);
const struct buffer *task_buffer(int index, enum role role);
const struct buffer *named_buffer(const char *name);

/* Room for three squares, of which "w" is one. */
int sessions_start(void **state);

/* Both clients vanish, whatever is going on, and nothing may be left behind. */
int sessions_end(void **state);

#endif

#include "daemon/state/memory.h"

#include <inttypes.h>

#include "engine/base/arith.h"

/* Up to a power of two, or to a huge page. */
#define MOST_PADDING_BYTES (INT64_C(2) << 20)

int64_t memory_padding(int64_t bytes)
{
    return min_i64(bytes, MOST_PADDING_BYTES);
}

static int64_t padded(int64_t bytes)
{
    return bytes + memory_padding(bytes);
}

static int64_t on_host(const struct memory *memory, int64_t tensor_bytes)
{
    return memory->holds_tensors ? tensor_bytes : 0;
}

static int64_t lasting_bytes(const struct memory *memory)
{
    return on_host(memory, memory->store->bound_bytes) + *memory->region_bytes + memory->once_bytes;
}

/* All but the copies. */
static int64_t used_bytes(const struct memory *memory)
{
    return on_host(memory, memory->store->live_bytes) + *memory->region_bytes + memory->once_bytes +
           memory->input->held + memory->output->held + memory->padding_bytes;
}

/* Copies get what tensors leave of their quota, and what all else and BYTES more leave of memory.
 */
static void set_copy_room(struct memory *memory, int64_t bytes)
{
    int64_t room = memory->store->max_bytes - memory->store->live_bytes;
    if (memory->holds_tensors)
        room = min_i64(room, memory->limit - used_bytes(memory) - bytes);
    if (room != memory->copy_room)
        engine_set_pack_cache_room(memory->store->engine, room);
    memory->copy_room = room;
}

void memory_init(struct memory *memory)
{
    TAILQ_INIT(&memory->jobs);
    TAILQ_INIT(&memory->uploads);
    set_copy_room(memory, 0);
}

static void wake_line(const struct waiters *line)
{
    for (const struct waiter *each = TAILQ_FIRST(line); each; each = TAILQ_NEXT(each, link))
        each->wake(each->context);
}

void memory_update(struct memory *memory)
{
    set_copy_room(memory, 0);
    wake_line(&memory->jobs);
    wake_line(&memory->uploads);
}

void memory_withdraw(struct memory *memory, struct waiter *waiter)
{
    if (!waiter->line)
        return;
    TAILQ_REMOVE(waiter->line, waiter, link);
    waiter->line = NULL;
    waiter->yields = false;
    wake_line(&memory->jobs);
    wake_line(&memory->uploads);
}

/* Evicts copies if that is enough. One that a running step reads stays until the step ends. */
bool memory_make_room(struct memory *memory, int64_t bytes)
{
    const int64_t spare = memory->limit - used_bytes(memory) - bytes;
    if (spare < 0 || !memory->holds_tensors)
        return spare >= 0;
    set_copy_room(memory, bytes);
    return engine_pack_cache_stats(memory->store->engine).bytes <= spare;
}

static bool is_small(const struct memory *memory, int64_t bytes)
{
    return bytes <= memory->input->reserve;
}

/* Small requests overtake the lines and are never refused, so that a full daemon can be emptied.
 * STUCK_BYTES are those that waiting would not free. */
static enum room find_small_room(const struct memory *memory, int64_t bytes, int64_t stuck_bytes)
{
    const int64_t most = memory->limit + memory->headroom - bytes;
    return used_bytes(memory) <= most || stuck_bytes > most ? ROOM_NOW : ROOM_LATER;
}

static enum room find_room(struct memory *memory, int64_t bytes, int64_t stuck_bytes, bool is_next)
{
    if (bytes > memory->limit - stuck_bytes)
        return ROOM_NONE;
    return is_next && memory_make_room(memory, bytes) ? ROOM_NOW : ROOM_LATER;
}

/* Whether none of its tenant's is before WAITER in LINE, other than those that yield if it PASSES
 * them. */
static bool is_first(const struct waiters *line, const struct waiter *waiter, bool passes)
{
    const struct waiter *first = TAILQ_FIRST(line);
    while (first && first != waiter &&
           (first->tenant != waiter->tenant || (passes && first->yields)))
        first = TAILQ_NEXT(first, link);
    return !first || first == waiter;
}

static bool has_another(const struct waiters *line, uint64_t tenant)
{
    const struct waiter *each = TAILQ_FIRST(line);
    while (each && each->tenant == tenant)
        each = TAILQ_NEXT(each, link);
    return each != NULL;
}

bool memory_is_awaited(const struct memory *memory, uint64_t tenant)
{
    return has_another(&memory->jobs, tenant) || has_another(&memory->uploads, tenant);
}

static enum room keep_in_line(struct memory *memory, struct waiters *line, struct waiter *waiter,
                              enum room room)
{
    if (room != ROOM_LATER) {
        memory_withdraw(memory, waiter);
    } else if (!waiter->line) {
        waiter->line = line;
        TAILQ_INSERT_TAIL(line, waiter, link);
    }
    return room;
}

/* Whether work other than WAITER's is under way or about to be, after which fewer requests may
 * wait. */
static bool others_can_go_on(const struct memory *memory, const struct waiter *waiter,
                             int64_t stuck_bytes)
{
    const struct waiter *other = TAILQ_FIRST(&memory->jobs);
    while (other && (other == waiter || other->yields))
        other = TAILQ_NEXT(other, link);
    return other || !is_small(memory, used_bytes(memory) - stuck_bytes);
}

enum room memory_ask_for_job(struct memory *memory, struct waiter *waiter, int64_t tensor_bytes,
                             int64_t answer_bytes)
{
    struct waiters *line = &memory->jobs;
    const int64_t bytes = saturating_add(on_host(memory, tensor_bytes), padded(answer_bytes));
    const int64_t stuck_bytes = lasting_bytes(memory) + memory->waiting_bytes;
    const enum room room =
        on_host(memory, tensor_bytes) == 0 && is_small(memory, answer_bytes)
            ? find_small_room(memory, bytes, stuck_bytes)
            : find_room(memory, bytes, stuck_bytes, is_first(line, waiter, true));
    const bool yields = room == ROOM_NONE && bytes <= memory->limit - lasting_bytes(memory) &&
                        others_can_go_on(memory, waiter, stuck_bytes);
    if (yields && !waiter->yields)
        wake_line(line);
    waiter->yields = yields;
    return keep_in_line(memory, line, waiter, yields ? ROOM_LATER : room);
}

bool memory_could_fit_upload(const struct memory *memory, int64_t bytes)
{
    return is_small(memory, bytes) || padded(bytes) <= memory->limit - lasting_bytes(memory);
}

bool memory_ask_for_upload(struct memory *memory, struct waiter *waiter, int64_t bytes)
{
    const bool is_next =
        is_first(&memory->jobs, waiter, false) && is_first(&memory->uploads, waiter, false);
    const enum room room = is_small(memory, bytes)
                               ? find_small_room(memory, padded(bytes), lasting_bytes(memory))
                               : find_room(memory, padded(bytes), lasting_bytes(memory), is_next);
    return keep_in_line(memory, &memory->uploads, waiter, room) != ROOM_LATER;
}

enum status memory_refuse(const struct memory *memory, const char *what, struct error *error)
{
    return error_set(error, STATUS_NO_MEMORY, NULL,
                     "%s does not fit the daemon's %" PRId64
                     " bytes of host memory, of which tensors, regions and requests hold %" PRId64
                     "; see --max-memory",
                     what, memory->limit, used_bytes(memory));
}

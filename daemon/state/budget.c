#include "daemon/state/budget.h"

#include <assert.h>
#include <stddef.h>

#include "engine/base/arith.h"

void budget_init(struct budget *budget, int64_t limit, int64_t cap, int64_t reserve)
{
    *budget = (struct budget){.limit = limit, .cap = max_i64(cap, reserve), .reserve = reserve};
    TAILQ_INIT(&budget->line);
}

void account_init(struct account *account, struct budget *budget, void (*wake)(void *context),
                  void *context)
{
    *account = (struct account){.budget = budget, .wake = wake, .context = context};
}

/* How much more of the shared part ACCOUNT would use with BYTES more. */
static int64_t shared_growth(const struct account *account, int64_t bytes)
{
    const int64_t reserve = account->budget->reserve;
    return max_i64(account->held + bytes, reserve) - max_i64(account->held, reserve);
}

static void wake_first(const struct budget *budget)
{
    const struct account *first = TAILQ_FIRST(&budget->line);
    if (first)
        first->wake(first->context);
}

static void leave_line(struct account *account)
{
    if (!account->in_line)
        return;
    account->in_line = false;
    TAILQ_REMOVE(&account->budget->line, account, link);
    wake_first(account->budget);
}

static bool may_take(struct account *account, int64_t bytes)
{
    struct budget *budget = account->budget;
    const int64_t growth = shared_growth(account, bytes);
    if (growth == 0)
        return true;
    if (account->held > budget->cap) {
        leave_line(account);
        return false;
    }
    if (!account->in_line)
        TAILQ_INSERT_TAIL(&budget->line, account, link);
    account->in_line = true;
    account->wanted = growth;
    return TAILQ_FIRST(&budget->line) == account &&
           (budget->shared == 0 || growth <= budget->limit - budget->shared);
}

bool account_take(struct account *account, int64_t bytes)
{
    if (!may_take(account, bytes)) {
        account->refused = true;
        return false;
    }
    account_withdraw(account);
    account_charge(account, bytes);
    return true;
}

void account_withdraw(struct account *account)
{
    account->refused = false;
    leave_line(account);
}

void account_charge(struct account *account, int64_t bytes)
{
    account->budget->shared += shared_growth(account, bytes);
    account->budget->held += bytes;
    account->held += bytes;
}

void account_give(struct account *account, int64_t bytes)
{
    assert(bytes <= account->held);
    account_charge(account, -bytes);
    wake_first(account->budget);
    if (account->refused)
        account->wake(account->context);
}

bool account_is_in_the_way(const struct account *account)
{
    const struct account *waiter = TAILQ_FIRST(&account->budget->line);
    if (waiter == account)
        waiter = TAILQ_NEXT(waiter, link);
    return waiter && account->held > account->budget->reserve;
}

int64_t account_shared_bytes(const struct account *account)
{
    return max_i64(account->held - account->budget->reserve, 0);
}

bool budget_is_choked(const struct budget *budget, int64_t bytes)
{
    const struct account *first = TAILQ_FIRST(&budget->line);
    return first && bytes > 0 &&
           (bytes >= budget->limit / 2 || first->wanted > budget->limit - bytes);
}

void budget_reverse_line(struct budget *budget)
{
    const struct account *oldest = TAILQ_FIRST(&budget->line);
    for (struct account *next; oldest && (next = TAILQ_NEXT(oldest, link));) {
        TAILQ_REMOVE(&budget->line, next, link);
        TAILQ_INSERT_HEAD(&budget->line, next, link);
    }
    wake_first(budget);
}

void account_defer(struct account *account)
{
    if (!account->in_line)
        return;
    TAILQ_REMOVE(&account->budget->line, account, link);
    TAILQ_INSERT_TAIL(&account->budget->line, account, link);
    wake_first(account->budget);
}

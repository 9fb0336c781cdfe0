#include "daemon/state/budget.h"

#include <assert.h>
#include <stddef.h>

#include "engine/base/arith.h"

void budget_init(struct budget *budget, int64_t limit, int64_t reserve)
{
    *budget = (struct budget){.limit = limit, .reserve = reserve};
}

void share_init(struct share *share)
{
    *share = (struct share){0};
    TAILQ_INIT(&share->line);
    TAILQ_INIT(&share->overdraft_line);
}

void account_init(struct account *account, struct budget *budget, struct share *share,
                  void (*wake)(void *context), void *context)
{
    *account = (struct account){.budget = budget, .share = share, .wake = wake, .context = context};
}

static int64_t share_limit(const struct account *account)
{
    return account->budget->limit / (account->budget->drawing_count + !account->share->is_drawing);
}

/* What ACCOUNT would hold beyond its reserve with BYTES more. */
static int64_t beyond_reserve(const struct account *account, int64_t bytes)
{
    return max_i64(account->held + bytes - account->budget->reserve, 0);
}

static int64_t drawn_by(const struct account *account)
{
    return account->share->overdrawer == account ? 0 : beyond_reserve(account, 0);
}

/* Take ACCOUNT out of its share's sums with SIGN -1, before it changes, and put it back with 1. */
static void count(const struct account *account, int sign)
{
    account->share->drawn += sign * drawn_by(account);
    account->share->lagging += account->lags ? sign * drawn_by(account) : 0;
}

static void wake_first(const struct accounts *line)
{
    const struct account *first = TAILQ_FIRST(line);
    if (first)
        first->wake(first->context);
}

static void wake_share(const struct share *share)
{
    wake_first(&share->line);
    wake_first(&share->overdraft_line);
}

/* Call it after SHARE has changed. If it begins or ceases to draw, all shares change in size. */
static void divide(struct budget *budget, struct share *share)
{
    const bool draws = share->drawn > 0 || share->overdrawer || !TAILQ_EMPTY(&share->line) ||
                       !TAILQ_EMPTY(&share->overdraft_line);
    if (draws == share->is_drawing)
        return;
    share->is_drawing = draws;
    budget->drawing_count += draws ? 1 : -1;
    if (!draws)
        LIST_REMOVE(share, link);
    for (struct share *each = LIST_FIRST(&budget->drawing); each; each = LIST_NEXT(each, link))
        wake_share(each);
    if (draws)
        LIST_INSERT_HEAD(&budget->drawing, share, link);
}

/* LINE may be NULL. */
static void stand_in(struct account *account, struct accounts *line)
{
    if (account->line == line)
        return;
    if (account->line) {
        TAILQ_REMOVE(account->line, account, link);
        wake_first(account->line);
    }
    account->line = line;
    if (line)
        TAILQ_INSERT_TAIL(line, account, link);
    divide(account->budget, account->share);
}

/* The line in which ACCOUNT asks for BYTES; NULL if it has to give some back first. */
static struct accounts *line_for(const struct account *account, int64_t bytes)
{
    const int64_t limit = share_limit(account);
    if (account->held > max_i64(limit / 4, account->budget->reserve))
        return NULL;
    const int64_t growth = beyond_reserve(account, bytes) - beyond_reserve(account, 0);
    return growth > limit / 2 ? &account->share->overdraft_line : &account->share->line;
}

/* The first in line may be waiting for long work to end. */
static bool is_next(const struct account *account, int64_t growth)
{
    return TAILQ_FIRST(account->line) == account ||
           (drawn_by(account) == 0 && growth <= share_limit(account) / 32);
}

bool account_take(struct account *account, int64_t bytes)
{
    struct share *share = account->share;
    const int64_t growth = beyond_reserve(account, bytes) - beyond_reserve(account, 0);
    if (growth > 0) {
        stand_in(account, line_for(account, bytes));
        const bool overdraws = account->line == &share->overdraft_line;
        account->refused = !account->line || !is_next(account, growth) ||
                           (overdraws ? share->overdrawer && share->overdrawer != account
                                      : growth > share_limit(account) - share->drawn);
        if (account->refused)
            return false;
        if (overdraws) {
            count(account, -1);
            share->overdrawer = account;
        }
    }
    account_charge(account, bytes);
    account_withdraw(account);
    return true;
}

void account_withdraw(struct account *account)
{
    account->refused = false;
    stand_in(account, NULL);
}

void account_charge(struct account *account, int64_t bytes)
{
    struct share *share = account->share;
    count(account, -1);
    account->budget->held += bytes;
    account->held += bytes;
    if (share->overdrawer == account && beyond_reserve(account, 0) <= share_limit(account) / 2)
        share->overdrawer = NULL;
    count(account, 1);
    divide(account->budget, share);
}

void account_give(struct account *account, int64_t bytes)
{
    assert(bytes <= account->held);
    account_charge(account, -bytes);
    wake_share(account->share);
    if (account->refused)
        account->wake(account->context);
}

void account_move(struct account *account, struct share *share)
{
    const int64_t held = account->held;
    stand_in(account, NULL);
    account_give(account, held);
    account->share = share;
    account_charge(account, held);
}

bool account_is_crowded(const struct account *account)
{
    return account->share->drawn - drawn_by(account) > account->budget->limit;
}

void account_set_lags(struct account *account, bool lags)
{
    count(account, -1);
    account->lags = lags;
    count(account, 1);
}

static bool has_another(const struct accounts *line, const struct account *account)
{
    return TAILQ_FIRST(line) && (TAILQ_FIRST(line) != account || TAILQ_NEXT(account, link));
}

bool account_chokes(const struct account *account)
{
    const struct share *share = account->share;
    if (share->overdrawer == account)
        return account->lags && has_another(&share->overdraft_line, account);
    return account->lags && drawn_by(account) > 0 && has_another(&share->line, account) &&
           share->lagging >= share_limit(account) / 2;
}

static void reverse(struct accounts *line)
{
    const struct account *oldest = TAILQ_FIRST(line);
    for (struct account *next; oldest && (next = TAILQ_NEXT(oldest, link));) {
        TAILQ_REMOVE(line, next, link);
        TAILQ_INSERT_HEAD(line, next, link);
    }
    wake_first(line);
}

void budget_reverse_choked(struct budget *budget)
{
    for (struct share *each = LIST_FIRST(&budget->drawing); each; each = LIST_NEXT(each, link)) {
        if (each->was_choked) {
            reverse(&each->line);
            reverse(&each->overdraft_line);
        }
        each->was_choked = false;
    }
}

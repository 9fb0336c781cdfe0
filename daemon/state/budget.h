/* Bytes of memory that tenants share, and then their connections. Loop thread only.
 *
 * Each tenant that draws on a budget, or waits to, has an equal share of its limit, and never waits
 * for another. Each connection draws on one share through an account, which may always hold up to
 * the reserve, so small requests pass whatever others do. Beyond it, accounts are served first
 * come, first served, but a slight amount passes if it fits. One that holds a quarter of the share
 * must give some back first.
 *
 * An amount above half of the share is an overdraft. One account of a share has that at a time, and
 * it is not counted, so the others pass beside it. Every wait ends once the holders let go. */
#ifndef DAEMON_STATE_BUDGET_H
#define DAEMON_STATE_BUDGET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct budget {
    int64_t limit, reserve;
    int64_t held; /* by all accounts */
    LIST_HEAD(, share) drawing;
    int drawing_count;
};

TAILQ_HEAD(accounts, account);

struct share {
    /* What accounts hold beyond their reserves, but for the overdrawer; and the lagging of them. */
    int64_t drawn, lagging;
    const struct account *overdrawer;
    struct accounts line, overdraft_line;
    bool is_drawing;
    bool was_choked; /* see budget_reverse_choked */
    LIST_ENTRY(share) link;
};

struct account {
    struct budget *budget;
    struct share *share;
    int64_t held;
    /* Says that a refused account_take is worth repeating. Must not call back into the budget. */
    void (*wake)(void *context);
    void *context;
    bool refused, lags;
    struct accounts *line; /* NULL while it is in none */
    TAILQ_ENTRY(account) link;
};

void budget_init(struct budget *budget, int64_t limit, int64_t reserve);
/* A share serves one budget, and may end once no account draws on it. */
void share_init(struct share *share);
void account_init(struct account *account, struct budget *budget, struct share *share,
                  void (*wake)(void *context), void *context);
/* Make ACCOUNT, with all that it holds, draw on SHARE. */
void account_move(struct account *account, struct share *share);

/* Take BYTES, or return false. A refused account keeps its place in line, so once woken it must
 * ask again or withdraw. */
bool account_take(struct account *account, int64_t bytes);
void account_withdraw(struct account *account);

/* Record BYTES that are in use already, whatever the limits. */
void account_charge(struct account *account, int64_t bytes);
void account_give(struct account *account, int64_t bytes);

/* Whether such charges to the other accounts of ACCOUNT's share come to more than the budget. */
bool account_is_crowded(const struct account *account);

/* Note whether ACCOUNT's client has stopped moving the bytes that it holds. */
void account_set_lags(struct account *account, bool lags);
/* Whether another of its share waits for the lagging ACCOUNT: for its overdraft, or because such
 * accounts hold half of the share. */
bool account_chokes(const struct account *account);
/* Turn round the lines of the shares that are marked as choked. Clients that stall tend to come in
 * crowds, so those that queued right behind one are the least likely to use their turn. */
void budget_reverse_choked(struct budget *budget);

#endif

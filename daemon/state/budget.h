/* Bytes of memory shared among connections, each of which draws through an account.
 *
 * An account may always hold up to the budget's reserve, so small requests pass whatever others
 * do. Beyond it, accounts are served first come, first served, and one that holds its cap must
 * give some back first. An amount above the limit is granted when nothing else is in use, so every
 * wait ends once the holders let go. Loop thread only. */
#ifndef DAEMON_STATE_BUDGET_H
#define DAEMON_STATE_BUDGET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct budget {
    int64_t limit, cap, reserve;
    int64_t held;   /* by all accounts */
    int64_t shared; /* the part of that beyond their reserves, which LIMIT bounds */
    TAILQ_HEAD(, account) line;
};

struct account {
    struct budget *budget;
    int64_t held;
    int64_t wanted; /* of the shared part, while it is in line */
    /* Says that a refused account_take is worth repeating. Must not call back into the budget. */
    void (*wake)(void *context);
    void *context;
    bool refused, in_line;
    TAILQ_ENTRY(account) link;
};

void budget_init(struct budget *budget, int64_t limit, int64_t cap, int64_t reserve);
void account_init(struct account *account, struct budget *budget, void (*wake)(void *context),
                  void *context);

/* Take BYTES, or return false. A refused account keeps its place in line, so once woken it must
 * ask again or withdraw. */
bool account_take(struct account *account, int64_t bytes);
void account_withdraw(struct account *account);

/* Whether ACCOUNT holds more than its reserve while another waits in line. */
bool account_is_in_the_way(const struct account *account);

/* What ACCOUNT holds beyond its reserve. */
int64_t account_shared_bytes(const struct account *account);
/* Whether BYTES of the shared part that nobody gives back are more than the others can work
 * around: half of the limit, or so much that the first in line could never pass. */
bool budget_is_choked(const struct budget *budget, int64_t bytes);

/* Turn the line round. Clients that stall tend to come in crowds, so once one has been found out,
 * those that queued right behind it are the least likely to use their turn. */
void budget_reverse_line(struct budget *budget);
/* Send ACCOUNT to the back of the line, if it is in it. */
void account_defer(struct account *account);

/* Record BYTES that are in use already, whatever the limits. */
void account_charge(struct account *account, int64_t bytes);
void account_give(struct account *account, int64_t bytes);

#endif

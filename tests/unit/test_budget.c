#include "daemon/state/budget.h"
#include "tests/lib/unit.h"

enum {
    LIMIT = 100,
    CAP = LIMIT / 4,
    RESERVE = 10
};

static struct budget budget;
static struct share shares[2];
/* The last two draw on the second share. */
static struct account accounts[6];
static int wakes[6];

static void count_wake(void *context)
{
    ++*(int *)context;
}

static int start(void **state)
{
    (void)state;
    budget_init(&budget, LIMIT, RESERVE);
    share_init(&shares[0]);
    share_init(&shares[1]);
    for (size_t i = 0; i < COUNT_OF(accounts); i++) {
        wakes[i] = 0;
        account_init(&accounts[i], &budget, &shares[i / 4], count_wake, &wakes[i]);
    }
    return 0;
}

static bool take(int index, int64_t beyond_reserve)
{
    return account_take(&accounts[index], RESERVE + beyond_reserve);
}

static void give_all(int index)
{
    account_give(&accounts[index], accounts[index].held);
}

static void the_reserve_is_there_when_all_else_is_taken(void **state)
{
    (void)state;
    assert_true(take(0, 50) && take(1, 50));
    assert_false(take(2, 1));
    assert_true(take(3, 0));
    assert_false(account_take(&accounts[3], 1));
}

static void overdrafts_go_one_at_a_time_and_others_pass(void **state)
{
    (void)state;
    assert_true(take(0, 5 * LIMIT));
    assert_false(take(1, 51));
    assert_true(take(2, 50) && take(3, 50));
    give_all(0);
    assert_int_equal(wakes[1], 1);
    assert_true(take(1, 51));
}

static void a_full_share_holds_up_no_other(void **state)
{
    (void)state;
    assert_true(take(0, 50) && take(1, 50) && take(2, 5 * LIMIT));
    assert_false(take(3, 20));
    assert_true(take(4, 25) && take(5, 5 * LIMIT));
}

static void a_share_shrinks_while_another_draws(void **state)
{
    (void)state;
    assert_true(take(4, 1) && take(0, 25) && take(1, 25));
    assert_false(take(2, 1));
    give_all(4);
    assert_int_equal(wakes[2], 1);
    assert_true(take(2, 1));
}

static void nobody_passes_the_first_in_line(void **state)
{
    (void)state;
    assert_true(take(0, 40) && take(1, 40));
    assert_false(take(2, 50) || take(3, 10));
    give_all(0);
    assert_int_equal(wakes[3], 0);
    assert_true(take(2, 50));
    assert_int_equal(wakes[3], 1);
    assert_true(take(3, 10));
}

static void withdrawing_lets_the_next_in(void **state)
{
    (void)state;
    assert_true(take(0, 40) && take(1, 40));
    assert_false(take(2, 50) || take(3, 10));
    account_withdraw(&accounts[2]);
    assert_int_equal(wakes[3], 1);
    assert_true(take(3, 10));
}

static void an_account_past_its_cap_holds_up_only_itself(void **state)
{
    (void)state;
    assert_true(account_take(&accounts[0], CAP + 1));
    assert_false(account_take(&accounts[0], 1));
    assert_true(take(1, 30));
    account_give(&accounts[0], 1);
    assert_int_equal(wakes[0], 1);
    assert_true(account_take(&accounts[0], 1));
}

static void an_account_takes_its_bytes_to_another_share(void **state)
{
    (void)state;
    assert_true(take(0, 40));
    account_move(&accounts[0], &shares[1]);
    assert_int_equal(budget.drawing_count, 1);
    assert_true(take(4, 50));
    assert_false(take(5, 11));
}

static void laggards_choke_once_they_hold_half_and_another_waits(void **state)
{
    (void)state;
    assert_true(take(0, 40) && take(1, 40));
    account_set_lags(&accounts[0], true);
    account_set_lags(&accounts[1], true);
    assert_false(account_chokes(&accounts[0]));
    assert_false(take(2, 30));
    assert_true(account_chokes(&accounts[0]));
    account_set_lags(&accounts[1], false);
    assert_false(account_chokes(&accounts[0]));
}

static void a_lagging_overdraft_chokes_only_the_next(void **state)
{
    (void)state;
    assert_true(take(0, LIMIT) && take(4, LIMIT));
    account_set_lags(&accounts[0], true);
    assert_false(take(5, LIMIT) || account_chokes(&accounts[0]));
    assert_false(take(1, LIMIT));
    assert_true(account_chokes(&accounts[0]));
}

static void a_choked_line_turns_round(void **state)
{
    (void)state;
    assert_true(take(0, LIMIT));
    assert_false(take(1, LIMIT) || take(2, LIMIT));
    budget_reverse_choked(&budget);
    assert_int_equal(wakes[2], 0);
    shares[0].was_choked = true;
    budget_reverse_choked(&budget);
    give_all(0);
    assert_false(take(1, LIMIT));
    assert_true(take(2, LIMIT));
}

static void a_slight_amount_passes_the_line(void **state)
{
    (void)state;
    assert_true(take(0, LIMIT / 2) && take(1, LIMIT / 4));
    assert_false(take(2, LIMIT / 2));
    assert_true(take(3, LIMIT / 32));
    assert_false(account_take(&accounts[3], 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_reserve_is_there_when_all_else_is_taken, start),
        cmocka_unit_test_setup(overdrafts_go_one_at_a_time_and_others_pass, start),
        cmocka_unit_test_setup(a_full_share_holds_up_no_other, start),
        cmocka_unit_test_setup(a_share_shrinks_while_another_draws, start),
        cmocka_unit_test_setup(nobody_passes_the_first_in_line, start),
        cmocka_unit_test_setup(withdrawing_lets_the_next_in, start),
        cmocka_unit_test_setup(an_account_past_its_cap_holds_up_only_itself, start),
        cmocka_unit_test_setup(an_account_takes_its_bytes_to_another_share, start),
        cmocka_unit_test_setup(laggards_choke_once_they_hold_half_and_another_waits, start),
        cmocka_unit_test_setup(a_lagging_overdraft_chokes_only_the_next, start),
        cmocka_unit_test_setup(a_choked_line_turns_round, start),
        cmocka_unit_test_setup(a_slight_amount_passes_the_line, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "daemon/state/budget.h"
#include "tests/lib/unit.h"

enum {
    LIMIT = 100,
    CAP = 50,
    RESERVE = 10
};

static struct budget budget;
static struct account accounts[3];
static int wakes[3];

static void count_wake(void *context)
{
    ++*(int *)context;
}

static int start(void **state)
{
    (void)state;
    budget_init(&budget, LIMIT, CAP, RESERVE);
    for (size_t i = 0; i < COUNT_OF(accounts); i++) {
        wakes[i] = 0;
        account_init(&accounts[i], &budget, count_wake, &wakes[i]);
    }
    return 0;
}

static void the_reserve_is_there_when_all_else_is_taken(void **state)
{
    (void)state;
    assert_true(account_take(&accounts[0], RESERVE + LIMIT));
    assert_false(account_take(&accounts[1], RESERVE + 1));
    assert_true(account_take(&accounts[2], RESERVE));
    assert_false(account_take(&accounts[2], 1));
}

static void an_amount_above_the_limit_goes_alone(void **state)
{
    (void)state;
    assert_true(account_take(&accounts[0], 20));
    assert_true(account_take(&accounts[2], RESERVE));
    assert_false(account_take(&accounts[1], 5 * LIMIT));
    account_give(&accounts[0], 20);
    assert_int_equal(wakes[1], 1);
    assert_true(account_take(&accounts[1], 5 * LIMIT));
    assert_int_equal(budget.held, 5 * LIMIT + RESERVE);
}

static void nobody_passes_the_first_in_line(void **state)
{
    (void)state;
    assert_true(account_take(&accounts[0], 60));
    assert_false(account_take(&accounts[1], 90));
    assert_false(account_take(&accounts[2], 20));
    account_give(&accounts[0], 60);
    assert_int_equal(wakes[2], 0);
    assert_true(account_take(&accounts[1], 90));
    assert_int_equal(wakes[2], 1);
    assert_true(account_take(&accounts[2], 20));
}

static void withdrawing_lets_the_next_in(void **state)
{
    (void)state;
    assert_true(account_take(&accounts[0], 60));
    assert_false(account_take(&accounts[1], 90));
    assert_false(account_take(&accounts[2], 20));
    account_withdraw(&accounts[1]);
    assert_int_equal(wakes[2], 1);
    assert_true(account_take(&accounts[2], 20));
}

static void an_account_past_its_cap_holds_up_only_itself(void **state)
{
    (void)state;
    assert_true(account_take(&accounts[0], CAP + 1));
    assert_false(account_take(&accounts[0], 1));
    assert_true(account_take(&accounts[1], 30));
    account_give(&accounts[0], 1);
    assert_int_equal(wakes[0], 1);
    assert_true(account_take(&accounts[0], 1));
}

static void only_a_holder_that_others_wait_for_is_in_the_way(void **state)
{
    (void)state;
    assert_true(account_take(&accounts[0], CAP));
    assert_true(account_take(&accounts[2], RESERVE));
    assert_false(account_take(&accounts[0], LIMIT));
    assert_false(account_is_in_the_way(&accounts[0]));
    assert_false(account_take(&accounts[1], LIMIT));
    assert_true(account_is_in_the_way(&accounts[0]));
    assert_false(account_is_in_the_way(&accounts[2]));
}

static void the_line_can_be_reordered(void **state)
{
    (void)state;
    account_charge(&accounts[0], CAP);
    for (size_t i = 0; i < COUNT_OF(accounts); i++)
        assert_false(account_take(&accounts[i], i == 0 ? LIMIT : 20));
    budget_reverse_line(&budget);
    assert_int_equal(wakes[2], 1);
    account_defer(&accounts[2]);
    assert_int_equal(wakes[1], 1);
    assert_false(account_take(&accounts[2], 20));
    assert_true(account_take(&accounts[1], 20));
    assert_int_equal(wakes[0], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_reserve_is_there_when_all_else_is_taken, start),
        cmocka_unit_test_setup(an_amount_above_the_limit_goes_alone, start),
        cmocka_unit_test_setup(nobody_passes_the_first_in_line, start),
        cmocka_unit_test_setup(withdrawing_lets_the_next_in, start),
        cmocka_unit_test_setup(an_account_past_its_cap_holds_up_only_itself, start),
        cmocka_unit_test_setup(only_a_holder_that_others_wait_for_is_in_the_way, start),
        cmocka_unit_test_setup(the_line_can_be_reordered, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

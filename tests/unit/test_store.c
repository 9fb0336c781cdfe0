#include "daemon/state/store.h"
#include "tests/lib/fake_engine.h"
#include "tests/lib/unit.h"

static struct engine engine;
static struct store store;

static int start(void **state)
{
    (void)state;
    store_init(&store, &engine, 100, 3);
    return 0;
}

static int end(void **state)
{
    (void)state;
    store_fini(&store);
    return store.live_bytes != 0 || engine.buffer_count != 0;
}

static enum status check(const char *name, int64_t bytes)
{
    struct error error;
    const struct resident *old = store_find(&store, name);
    const struct growth growth = {bytes - (old ? view_span_bytes(&old->bundle.view) : 0), !old};
    return store_check(&store, name, bytes, growth, &error);
}

static void bind_name(const char *name, struct resident *resident)
{
    struct store_entry *claim = store_claim(&store, name);
    store_bind(&store, claim, resident);
    store_unclaim(&store, claim);
}

static void put(const char *name, int64_t bytes)
{
    const struct view view = VIEW(DTYPE_U8, bytes);
    assert_int_equal(check(name, bytes), STATUS_OK);
    struct resident *resident = resident_new(&store, &view);
    bind_name(name, resident);
    resident_unref(resident);
}

static void a_replacement_is_charged_only_its_growth(void **state)
{
    (void)state;
    put("a", 70);
    put("b", 20);
    assert_int_equal(check("a", 80), STATUS_OK);
    assert_int_equal(check("a", 81), STATUS_NO_MEMORY);
    assert_int_equal(check("c", 11), STATUS_NO_MEMORY);
    assert_int_equal(check("a", 101), STATUS_TOO_LARGE);
    put("a", 5);
    assert_int_equal(store.bound_bytes, 25);
}

static void an_open_claim_counts_but_does_not_show(void **state)
{
    (void)state;
    put("a", 1);
    put("b", 1);
    struct store_entry *claim = store_claim(&store, "c");
    store_promise(&store, (struct growth){90, 1});
    assert_true(store_is_claimed(&store, "c"));
    assert_null(store_find(&store, "c"));
    assert_int_equal(check("a", 10), STATUS_NO_MEMORY);
    assert_int_equal(check("d", 0), STATUS_TOO_LARGE);
    store_unclaim(&store, claim);
    store_promise(&store, (struct growth){-90, -1});
    assert_false(store_is_claimed(&store, "c"));
    assert_int_equal(check("d", 98), STATUS_OK);
}

static void a_tensor_in_use_outlives_its_name(void **state)
{
    (void)state;
    put("a", 60);
    struct resident *used = resident_ref(store_find(&store, "a"));
    bind_name("a", NULL);
    assert_null(store_find(&store, "a"));
    put("b", 60);
    assert_int_equal(engine.buffer_count, 2);
    assert_true(store_is_overdrawn(&store));
    resident_unref(used);
    assert_false(store_is_overdrawn(&store));
}

static void a_lease_takes_a_claimed_name_when_the_claim_ends(void **state)
{
    (void)state;
    struct lease lease;
    lease_open(&lease, &store);
    const int64_t id = lease.id;
    put("a", 60);
    struct store_entry *claim = store_claim(&store, "a");
    store_tie(claim, lease_find(&store, id));
    lease_end(&lease);
    assert_null(lease_find(&store, id));
    assert_non_null(store_find(&store, "a"));
    store_unclaim(&store, claim);
    assert_null(store_find(&store, "a"));
    assert_int_equal(store.live_bytes, 0);
}

static void only_the_part_that_overdraws_is_held_up(void **state)
{
    (void)state;
    struct store parts[2];
    for (int i = 0; i < 2; i++) {
        store_init(&parts[i], &engine, 50, 3);
        parts[i].whole = &store;
    }
    const struct view view = VIEW(DTYPE_U8, 101);
    struct resident *unnamed = resident_new(&parts[0], &view);
    assert_true(store_is_overdrawn(&parts[0]));
    assert_false(store_is_overdrawn(&parts[1]));
    resident_unref(unnamed);
    assert_false(store_is_overdrawn(&parts[0]));
}

static void the_list_is_sorted_and_leaves_out_claims(void **state)
{
    (void)state;
    put("z", 1);
    put("a", 2);
    struct store_entry *claim = store_claim(&store, "m");
    struct listing tensors[2];
    store_list(&store, tensors);
    assert_string_equal(tensors[0].name, "a");
    assert_int_equal(tensors[0].bundle.view.shape[0], 2);
    assert_string_equal(tensors[1].name, "z");
    store_unclaim(&store, claim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_replacement_is_charged_only_its_growth, start, end),
        cmocka_unit_test_setup_teardown(an_open_claim_counts_but_does_not_show, start, end),
        cmocka_unit_test_setup_teardown(a_tensor_in_use_outlives_its_name, start, end),
        cmocka_unit_test_setup_teardown(a_lease_takes_a_claimed_name_when_the_claim_ends, start,
                                        end),
        cmocka_unit_test_setup_teardown(only_the_part_that_overdraws_is_held_up, start, end),
        cmocka_unit_test_setup_teardown(the_list_is_sorted_and_leaves_out_claims, start, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

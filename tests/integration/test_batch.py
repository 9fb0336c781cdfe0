"""`batch`: chains, temporaries, what stays after a failure, limits and order."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from residents import free, get, names, put, spell
from tenancy import ALICE, BOB, login, write_tokens
from test_regions import Region
from traffic import pipeline
from wire import array, tensor

RNG = np.random.default_rng(9)
EYE = np.eye(4, dtype="f4")
ABSENT = {"op": "get", "tensor": {"name": "$absent"}}


def whole(*shape):
    return RNG.integers(-2, 3, shape).astype("f4")


def batch(*steps, **keys):
    return {"op": "batch", "requests": list(steps), **keys}


def gemm(a, b, out=None, **keys):
    return {"op": "gemm", "a": spell(a), "b": spell(b), "out": out and spell(out), **keys}


def ones(count):
    return {"dtype": "u8", "shape": [count], "fill": 1}


def run(client, *steps, **keys):
    reply = client.call(batch(*steps, **keys))
    assert reply["ok"], reply["error"]
    assert len(reply["replies"]) == len(steps)
    return reply["replies"]


def failure(reply):
    error = reply["error"]
    assert not reply["ok"]
    assert error.get("index", 0) == len(reply.get("replies", []))
    return error["code"], error.get("field"), error.get("index")


def fetch(client, name):
    reply = client.call(get(name))
    return array(reply["tensor"]) if reply["ok"] else None


@pytest.fixture
def name(client):
    """A name of this test's own."""
    unique = uuid.uuid4().hex
    yield unique
    client.call(free(unique))


def test_hello_states_the_features(client):
    hello = client.call({"op": "hello"})
    assert {"batch", "conv2d", "top_k"} <= set(hello["features"])
    assert hello["limits"]["max_batch"] == 1024
    assert run(client) == []


def test_a_chain_of_uneven_layers_leaves_only_its_counts(client):
    sizes = [9, 33, 5, 70, 12, 3]
    x = expected = whole(8, sizes[0])
    steps = [put("$h", x)]
    for k, n in itertools.pairwise(sizes):
        w, bias = whole(k, n), whole(n)
        steps.append(gemm("$h", w, "$h", bias=tensor(bias), activation="relu"))
        expected = np.maximum(expected @ w + bias, 0)
    before = client.call({"op": "stats"})
    reply = client.call(batch(*steps, get("$h")))
    after = client.call({"op": "stats"})
    np.testing.assert_array_equal(array(reply["replies"][-1]["tensor"]), expected)
    assert reply["replies"][1]["d"] == {"dtype": "f32", "shape": [8, 33], "name": "$h"}
    assert reply["replies"][1]["kernel"]
    assert reply["time_us"] == reply["replies"][1]["time_us"]
    assert after["gemms"] - before["gemms"] == 5
    assert after["flops"] - before["flops"] == 16 * np.dot(sizes[:-1], sizes[1:])
    assert after["resident_bytes"] == before["resident_bytes"]
    reply = client.call(batch(get("$h")))
    assert failure(reply) == ("not_found", "tensor.name", 0)
    assert "earlier step" in reply["error"]["message"]


def test_each_step_gets_its_own_data(client):
    x, image = whole(3, 4), whole(1, 2, 2, 4)
    conv = {"op": "conv2d", "x": tensor(image), "w": tensor(EYE.reshape(4, 1, 1, 4))}
    steps = [get(x), gemm(x, EYE, top_k=1), get(-x, out={"as": "list"}), conv]
    first, best, listed, convolved, *_ = run(client, *steps, put("$a", x), free("$a"))
    np.testing.assert_array_equal(array(first["tensor"]), x)
    np.testing.assert_array_equal(array(best["indices"])[:, 0], x.argmax(1))
    np.testing.assert_array_equal(array(listed["tensor"]), -x)
    np.testing.assert_array_equal(array(convolved["d"]), image)


def random_step(rng, pool, model):
    """A step over the names of POOL, applied to MODEL, and what it gets, if anything."""
    target = pool[rng.integers(len(pool))]
    source = sorted(model)[rng.integers(len(model))] if model else None
    kind = rng.integers(6) if model else 0
    if kind == 0:
        model[target] = whole(rng.integers(2, 6), 4)
        return put(target, model[target]), None
    if kind == 1:
        model[target] = model[source] @ EYE[::-1] + 1
        return gemm(source, EYE[::-1], target, uniform=1), None
    if kind == 2:
        del model[source]
        return free(source), None
    if kind == 3 and target in model:
        model[target] = np.vstack([model[target][:1], model[source][:1], model[target][2:]])
        return put(target, {"name": source, "rows": [0, 1]}, row=1), None
    return get(source), model[source]


@pytest.mark.parametrize("seed", range(4))
def test_random_scripts_match_a_model(client, name, seed):
    rng, stored, model = np.random.default_rng(seed), [name, name + "2"], {}
    for _ in range(10):
        pairs = [random_step(rng, [*stored, "$a", "$b", "$c"], model) for _ in range(40)]
        replies = run(client, *(step for step, _ in pairs))
        for reply, (_, expected) in zip(replies, pairs, strict=True):
            if expected is not None:
                np.testing.assert_array_equal(array(reply["tensor"]), expected)
        model = {key: model[key] for key in stored if key in model}
        for key in stored:
            np.testing.assert_array_equal(fetch(client, key), model.get(key))
    client.call(free(stored[1]))


def test_random_scripts_that_fail_leave_the_names_of_their_first_part(client, name):
    rng, stored, model = np.random.default_rng(4), [name, name + "2"], {}
    for count in range(40):
        pool = [*stored, "$a", "$b"]
        done = [random_step(rng, pool, model)[0] for _ in range(count)]
        unreached = dict(model)
        rest = [random_step(rng, pool, unreached)[0] for _ in range(10)]
        assert failure(client.call(batch(*done, ABSENT, *rest)))[2] == count
        model = {key: model[key] for key in stored if key in model}
        for key in stored:
            np.testing.assert_array_equal(fetch(client, key), model.get(key))
    client.call(free(stored[1]))


@pytest.mark.parametrize(
    ("step", "code", "field"),
    [
        (ABSENT, "not_found", "tensor.name"),
        (gemm(EYE, whole(3, 3)), "invalid", "b.shape"),
        (gemm(EYE, EYE, typo=1), "invalid", "typo"),
        (gemm(EYE, EYE, {"region": 7}), "not_found", "out.region"),
        (get(EYE, deadline_ms=5), "invalid", "deadline_ms"),
        (put("$a", EYE, once="key"), "invalid", "once"),
        (get(EYE, token="secret"), "invalid", "token"),
        (batch(), "invalid", "op"),
        ({"op": "stats"}, "invalid", "op"),
        (7, "invalid", None),
    ],
)
def test_steps_before_a_failure_stay(client, name, step, code, field):
    reply = client.call(batch(put(name, EYE), get(name), step, free(name)))
    assert failure(reply) == (code, field, 2)
    np.testing.assert_array_equal(array(reply["replies"][1]["tensor"]), EYE)
    np.testing.assert_array_equal(fetch(client, name), EYE)


def test_a_late_batch_does_nothing(client, name):
    assert failure(client.call(batch(put(name, EYE), deadline_ms=0)))[::2] == ("deadline", None)
    assert fetch(client, name) is None


def test_the_longest_batch_runs(client, name):
    add = gemm(EYE, EYE, name, c={"name": name})
    replies = run(client, put(name, 0 * EYE), *[add] * 1022, get(name))
    np.testing.assert_array_equal(array(replies[-1]["tensor"]), 1022 * EYE)
    assert failure(client.call(batch(*[add] * 1025))) == ("too_large", "requests", None)


def test_once_covers_a_batch_that_fails_midway(client, name):
    client.call(put(name, 0 * EYE))
    steps = [put("$a", EYE), gemm("$a", EYE, name, c={"name": name}), free("$absent")]
    first = client.call(batch(*steps, once=name))
    assert failure(first) == ("not_found", "name", 2)
    assert client.call(batch(*steps, once=name)) == first
    assert failure(client.call(batch(*steps, get(name), once="other"))) == ("invalid", "once", None)
    np.testing.assert_array_equal(fetch(client, name), EYE)


def test_pipelined_batches_see_names_in_order(client, name):
    add = batch(gemm(name, EYE, "$t", uniform=1), put(name, "$t", row=0), get(name))
    replies = pipeline(client, [put(name, 0 * EYE), *[add, get(name)] * 20])
    assert [array(each["replies"][2]["tensor"])[0, 0] for each in replies[1::2]] == [*range(1, 21)]
    assert [array(each["tensor"])[0, 0] for each in replies[2::2]] == [*range(1, 21)]


@pytest.mark.parametrize("keys", [{}, {"row": 0}])
def test_connections_that_write_the_same_names_in_either_order(daemon, client, name, keys):
    pair = [name, name + "2"]
    run(client, *(put(key, 0 * EYE) for key in pair))

    def count_up(order):
        steps = [[gemm(key, EYE, "$t", uniform=1), put(key, "$t", **keys)] for key in order]
        requests = [batch(*itertools.chain(*steps)), batch(*map(get, order))] * 50
        with daemon.connect() as own:
            return [reply["replies"] for reply in pipeline(own, requests)][1::2]

    with ThreadPoolExecutor(4) as pool:
        for first, second in itertools.chain(*pool.map(count_up, [pair, pair[::-1]] * 2)):
            assert first["tensor"] == second["tensor"]
    np.testing.assert_array_equal(fetch(client, name), np.full((4, 4), 200))
    client.call(free(pair[1]))


@pytest.mark.parametrize("side", [4, 64, 512])
def test_steps_and_batches_see_region_bytes_in_order(daemon, side):
    with daemon.connect(daemon.ipc_url) as client:
        region = Region(client, 3 * 4 * side * side)
        eye, a, b = (region.matrix(i * side * side, side, side) for i in range(3))
        eye[:] = np.eye(side)
        expected = a + 2 * 6 * 3
        steps = [{**region.gemm(d, a=x, b=eye), "uniform": 1} for d, x in [(b, a), (a, b)]]
        assert all(reply["ok"] for reply in pipeline(client, [batch(*steps * 6)] * 3))
        np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize(
    ("flag", "limit", "step"),
    [
        ("flops", 300, gemm(EYE, EYE)),
        ("reply", 10000, get(ones(4000))),
        ("elements", 10000, put("$a", ones(4000))),
        ("list", 100, get(ones(40), out={"as": "list"})),
        ("random", 10000, put("$a", {"dtype": "f32", "shape": [1000], "random": {"seed": 1}})),
        ("batch", 3, get(EYE)),
    ],
)
def test_limits_are_summed_before_anything_runs(start_daemon, flag, limit, step):
    with start_daemon(f"--max-{flag}", str(limit)).connect() as client:
        reply = client.call(batch(put("w", EYE), step, step, step))
        assert failure(reply) == ("too_large", "requests", None)
        assert f"--max-{flag}" in reply["error"]["message"]
        assert names(client) == []
        run(client, put("w", EYE), step, step)


def test_the_quota_bounds_live_temporaries_not_their_sum(start_daemon):
    with start_daemon("--max-resident", "10000").connect() as client:
        chain = [put(f"${i + 1}", f"${i}") for i in range(50)]
        run(client, put("$0", ones(5000)), *chain)
        run(client, *(put("$a", ones(size)) for size in range(1000, 10001, 1000)))
        crowd = [put(key, ones(4000)) for key in ["w", "$a", "$b"]]
        reply = client.call(batch(*crowd, get("$a"), get("$b")))
        assert failure(reply) == ("no_memory", None, 2)
        assert names(client) == ["w"]
        run(client, free("w"), put("v", ones(10000)))
        assert client.call({"op": "stats"})["resident_bytes"] == 10000


def test_a_batch_has_its_tenant_s_names_and_quota(start_daemon, tmp_path):
    daemon = start_daemon("--token-file", write_tokens(tmp_path), "--max-resident", "10000")
    with daemon.connect() as alice, login(daemon, BOB) as bob:
        assert failure(alice.call(batch(put("w", EYE)))) == ("unauthenticated", "token", None)
        run(alice, put("w", EYE), token=ALICE)
        assert failure(bob.call(batch(get("w")))) == ("not_found", "tensor.name", 0)
        assert failure(bob.call(batch(put("$a", ones(5001))))) == ("too_large", None, 0)

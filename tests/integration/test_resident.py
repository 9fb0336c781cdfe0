"""Resident tensors: put, get, list and free, their quota, and the order in which names change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wire
from residents import free, names, put
from traffic import MIB, await_stats, filled, pipeline

LIST = {"op": "list"}
TRIO = ("t0", "t1", "t2")
GRID = np.arange(24, dtype="f4").reshape(6, 4)


@pytest.fixture
def client(daemon):
    """A connection to the shared daemon that leaves no tensors behind."""
    with daemon.connect() as connection:
        before = names(connection)
        yield connection
        run(connection, *map(free, set(names(connection)) - set(before)))


def get(name, **fields):
    return {"op": "get", "tensor": {"name": name, **fields}}


def add_one(name, rows, columns):
    ones = {"a": filled(1, rows, 1), "b": filled(1, 1, columns)}
    return {"op": "gemm", **ones, "c": {"name": name}, "out": {"name": name}}


def read(client, name, **fields):
    return wire.array(client.call(get(name, **fields))["tensor"])


def codes(replies):
    return ["ok" if reply["ok"] else reply["error"]["code"] for reply in replies]


def run(client, *requests):
    replies = pipeline(client, requests)
    assert [reply for reply in replies if not reply["ok"]] == []
    return replies


def test_a_tensor_outlives_its_connection_until_freed(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as first:
        run(first, put("wé", GRID), put("empty", GRID[:0]), put("scalar", np.float64(7)))
    with daemon.connect() as second:
        listed = [(t["name"], t["dtype"], t["shape"]) for t in second.call(LIST)["tensors"]]
        assert listed == [("empty", "f32", [0, 4]), ("scalar", "f64", []), ("wé", "f32", [6, 4])]
        assert_array_equal(read(second, "wé"), GRID)
        await_stats(second, resident_bytes=104, resident_tensors=3)
        replies = pipeline(second, [free("wé"), free("wé"), get("wé"), {"op": "stats"}])
    assert codes(replies) == ["ok", "not_found", "not_found", "ok"]
    assert replies[3]["resident_bytes"] == 8


@pytest.mark.parametrize("layout", ["row", "col"])
def test_rows_are_written_and_read(client, layout):
    expected = GRID.copy()
    expected[2:5] = -GRID[:3]
    data = GRID.tobytes("F" if layout == "col" else "C")
    run(client, put("w", wire.tensor(GRID, layout=layout, data=data)), put("w", -GRID[:3], row=2))
    assert_array_equal(read(client, "w"), expected)
    assert_array_equal(read(client, "w", rows=[1, 4], transpose=True), expected[1:4].T)
    product = {"op": "gemm", "a": {"name": "w", "rows": [4, 6]}, "b": wire.tensor(GRID[:4])}
    assert_array_equal(wire.array(client.call(product)["d"]), expected[4:] @ GRID[:4])


@pytest.mark.parametrize(("source", "row"), [(0, 1), (1, 0)])
def test_rows_may_move_within_their_own_tensor(client, source, row):
    values = np.arange(600 * 500, dtype="f4").reshape(600, 500)
    run(client, put("w", values), put("w", {"name": "w", "rows": [source, source + 599]}, row=row))
    values[row : row + 599] = values[source : source + 599].copy()
    assert_array_equal(read(client, "w"), values)


def test_a_tensor_larger_than_a_message_loads_by_rows(start_daemon):
    values = np.arange(256 * 64, dtype="f4").reshape(256, 64)
    with start_daemon("--max-message", "8K", "--max-reply", "8K").connect() as client:
        pieces = [put("w", values[row : row + 16], row=row) for row in range(0, 256, 16)]
        run(client, put("w", filled(0, 256, 64)), *pieces)
        assert codes(pipeline(client, [put("w", values), get("w")])) == ["too_large"] * 2
        parts = [read(client, "w", rows=[row, row + 32]) for row in range(0, 256, 32)]
    assert_array_equal(np.concatenate(parts), values)


def test_a_result_may_replace_its_own_inputs(client):
    square = GRID[:4]
    w = {"name": "w"}
    product = {"op": "gemm", "a": w, "b": {**w, "transpose": True}, "c": w, "out": w}
    replies = run(client, put("w", square), product, put("copy", w), free("w"))
    assert "data" not in replies[1]["d"]
    assert_array_equal(read(client, "copy"), square @ square.T + square)


def test_errors_leave_tensors_as_they_were(client):
    run(client, put("w", GRID))
    mistakes = [
        put("w", GRID, row=1),
        put("w", GRID.astype("f8"), row=0),
        put("w", GRID.T, row=0),
        add_one("w", 5, 4),
        put("w", {"name": "missing"}),
        put("missing", GRID, row=0),
    ]
    assert codes(pipeline(client, mistakes)) == ["invalid"] * 4 + ["not_found"] * 2
    assert_array_equal(read(client, "w"), GRID)
    assert "missing" not in names(client)


def test_the_quota(start_daemon):
    with start_daemon("--max-resident", "1M").connect() as client:
        steps = [
            (put("huge", filled(0, 513, 512)), "too_large"),
            (put("c", filled(5, 512, 512)), "ok"),
            (put("extra", filled(0, 1)), "no_memory"),
            *[(add_one("c", 512, 512), "ok")] * 5,
            (get("c"), "ok"),
            (free("c"), "ok"),
            (put("extra", filled(0, 512, 512)), "ok"),
        ]
        replies = pipeline(client, [request for request, _ in steps])
        assert codes(replies) == [code for _, code in steps]
        assert (wire.array(replies[8]["tensor"]) == 10).all()
        await_stats(client, resident_bytes=MIB)


def random_step(generator, model):
    """A request, and the value of its reply if it ran now on MODEL, which it updates."""
    name, source = (TRIO[number] for number in generator.integers(3, size=2))
    values = generator.integers(-3, 4, (8, 8)).astype("f4")
    kind = generator.choice(["put", "rows", "copy", "add", "get", "free", "list"])
    if kind == "list":
        return LIST, sorted(model)
    if kind == "put":
        model[name] = values
        return put(name, values), "ok"
    if kind in ("copy", "add"):
        request = {"op": "gemm", "a": wire.tensor(values), "b": wire.tensor(values)}
        request |= {"c": {"name": source}, "out": {"name": name}}
        if source in model:
            model[name] = model[source] + (values @ values if kind == "add" else 0)
        request = request if kind == "add" else put(name, {"name": source})
        return request, "ok" if source in model else "not_found"
    request = {"rows": put(name, values[:3], row=2), "get": get(name), "free": free(name)}[kind]
    if name not in model:
        return request, "not_found"
    if kind == "rows":
        model[name][2:5] = values[:3]
    if kind == "free":
        del model[name]
    return request, model[name].tolist() if kind == "get" else "ok"


def reply_value(reply):
    if "tensors" in reply:
        return [tensor["name"] for tensor in reply["tensors"] if tensor["name"] in TRIO]
    if "data" in reply.get("tensor", {}):
        return wire.array(reply["tensor"]).tolist()
    return codes([reply])[0]


def test_a_random_pipeline_behaves_as_if_run_in_order(client):
    generator, model = np.random.default_rng(3), {}
    requests, expected = zip(*(random_step(generator, model) for _ in range(1500)), strict=True)
    assert tuple(map(reply_value, pipeline(client, requests))) == expected


def test_concurrent_sums_lose_no_update(daemon, client):
    def accumulate(_):
        with daemon.connect() as connection:
            run(connection, *[add_one("c", 16, 16)] * 50)

    run(client, put("c", filled(0, 16, 16)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(accumulate, range(4)))
    assert (read(client, "c") == 200).all()


def test_rows_never_tear_another_connections_read(daemon, client):
    run(client, put("w", filled(0, 512, 512)))
    with daemon.connect() as writer, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(
            run, writer, *(put("w", filled(i, 512, 512), row=0) for i in range(40))
        )
        reads = [wire.array(reply["tensor"]) for reply in run(client, *[get("w")] * 40)]
        writing.result()
    assert all(values.min() == values.max() for values in reads)


def test_freeing_and_leaving_during_a_product_are_safe(daemon, client):
    w = {"name": "w"}
    product = {"op": "gemm", "a": w, "b": w}
    run(client, put("w", filled(1, 256, 256)))
    with daemon.connect() as leaver:
        for _ in range(8):
            leaver.send(product)
    replies = run(client, product, free("w"), put("other", filled(9, 256, 256)))
    assert (wire.array(replies[0]["d"]) == 256).all()
    await_stats(client, pending_requests=0, input_bytes=0, reply_bytes=0)


def test_recycled_memory_never_shows(client):
    secret = np.full((64, 64), 1234.5, "f4")
    no_sum = {"op": "gemm", "a": filled(1, 64, 0), "b": filled(1, 0, 64)}
    no_alpha = {"op": "gemm", "a": filled(1, 64, 8), "b": filled(1, 8, 64), "alpha": 0}
    for product in (no_sum, no_alpha):
        run(client, put("secret", secret), get("secret"), free("secret"))
        inline, _, kept = run(client, product, {**product, "out": {"name": "d"}}, get("d"))
        assert inline["d"]["data"] == kept["tensor"]["data"] == bytes(secret.nbytes)

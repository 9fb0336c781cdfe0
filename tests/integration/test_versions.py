"""Versions of resident tensors, names that share one, and leases."""

import numpy as np
import pytest

from residents import free, get, names, put
from traffic import await_stats, filled, pipeline
from wire import array

X = np.arange(12, dtype=np.float32).reshape(4, 3)
ONE = filled(1, 1, 1)


@pytest.fixture
def client(daemon):
    with daemon.connect() as connection:
        yield connection
        for name in names(connection):
            connection.call(free(name))


def value(client, name):
    return array(client.call(get(name))["tensor"]).tolist()


def version(client, name):
    return client.call({"op": "describe", "name": name})["version"]


def fault(reply):
    return reply["error"]["code"], reply["error"].get("field")


def add_one(name, **out):
    return {"op": "gemm", "a": ONE, "b": ONE, "c": {"name": name}, "out": {"name": name, **out}}


def batch(*steps):
    return {"op": "batch", "requests": list(steps)}


def test_every_write_makes_a_version(client):
    writes = [put("x", X), put("x", X[:1], row=1), put("x", ONE), add_one("x")]
    seen = []
    for request in writes:
        seen.append(client.call(request)["version"])
        assert version(client, "x") == seen[-1]
    seen += [reply["version"] for reply in client.call(batch(*writes))["replies"]]
    assert version(client, "x") == seen[-1]
    assert len(set(seen)) == 8
    assert all(0 < each < 2**53 for each in seen)


def test_describe(client):
    stored, described, _, missing = pipeline(
        client,
        [put("x", X), {"op": "describe", "name": "x"}, free("x"), {"op": "describe", "name": "x"}],
    )
    assert described == stored
    assert described["tensor"] == {"dtype": "f32", "shape": [4, 3], "name": "x"}
    assert fault(missing) == ("not_found", "name")


def test_two_daemons_give_different_versions(start_daemon):
    with start_daemon().connect() as one, start_daemon().connect() as other:
        assert one.call(put("x", X))["version"] != other.call(put("x", X))["version"]


CONDITIONAL = {
    "tensor.if_version": lambda v: get({"name": "x", "if_version": v}),
    "out.if_version": lambda v: add_one("x", if_version=v),
    "b.if_version": lambda v: {"op": "gemm", "a": ONE, "b": {"name": "x", "if_version": v}},
    "if_version": lambda v: put("x", filled(7, 1, 1), if_version=v),
    "if_version row": lambda v: put("x", filled(7, 1, 1), row=0, if_version=v),
    "if_version free": lambda v: {**free("x"), "if_version": v},
}


@pytest.mark.parametrize("case", CONDITIONAL)
def test_a_stale_version_changes_nothing(client, case):
    stale = client.call(put("x", ONE))["version"]
    current = client.call(put("x", filled(2, 1, 1)))["version"]
    for request in (CONDITIONAL[case](stale), batch(put("y", X), CONDITIONAL[case](stale))):
        reply = client.call(request)
        assert fault(reply) == ("conflict", case.split()[0])
        assert (names(client), value(client, "x"), version(client, "x")) == (["x"], [[2]], current)
    assert client.call(CONDITIONAL[case](current))["ok"]


def test_version_zero_is_no_tensor(client):
    assert fault(client.call(put("x", X, if_version=5))) == ("conflict", "if_version")
    assert fault(client.call(get({"name": "x", "if_version": 5}))) == ("not_found", "tensor.name")
    assert client.call(put("x", X, if_version=0))["ok"]
    assert fault(client.call(put("x", X, if_version=0))) == ("conflict", "if_version")


def test_a_conflict_leaves_a_once_key_unused(client):
    current = client.call(put("x", ONE))["version"]
    replies = [
        client.call({**add_one("x", if_version=each), "once": "versions"})
        for each in (current + 1, current, current)
    ]
    assert [reply["ok"] for reply in replies] == [False, True, True]
    assert value(client, "x") == [[2]]


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        (get({**ONE, "if_version": 1}), "tensor.if_version"),
        (get(ONE, out={"if_version": 1}), "out.if_version"),
        (get(ONE, out={"lease": 1}), "out.lease"),
        (put("x", ONE, lease=0), "lease"),
        (batch(put("$x", ONE, lease=1)), "lease"),
        (batch(get({"name": "$x", "if_version": 1})), "tensor.if_version"),
        (batch({"op": "describe", "name": "x"}), "op"),
    ],
)
def test_misuse_is_refused(client, request_, field):
    assert fault(client.call(request_)) == ("invalid", field)


@pytest.mark.parametrize("snapshot", [put("y", "x"), get("x", out={"name": "y", "dtype": "f32"})])
@pytest.mark.parametrize("written", ["x", "y"])
@pytest.mark.parametrize("row", [None, 0])
def test_a_snapshot_shares_memory_until_it_differs(client, snapshot, written, row):
    stored = client.call(put("x", X))["version"]
    assert client.call(snapshot)["version"] == stored
    await_stats(client, resident_tensors=2, resident_bytes=X.nbytes)
    rows = 4 if row is None else 1
    assert client.call(put(written, -X[:rows] - 1, row=row))["version"] != stored
    await_stats(client, resident_tensors=2, resident_bytes=2 * X.nbytes)
    kept = "y" if written == "x" else "x"
    assert (value(client, kept), version(client, kept)) == (X.tolist(), stored)
    assert value(client, written) == np.vstack([-X[:rows] - 1, X[rows:]]).tolist()


def test_a_batch_writes_rows_of_a_shared_tensor(client):
    pipeline(client, [put("x", X), put("y", "x")])
    rows = {"name": "x", "rows": [0, 2]}
    steps = [put("x", rows, row=1), put("x", X[3:], row=0), get("y"), get("x")]
    replies = client.call(batch(*steps))["replies"]
    assert array(replies[2]["tensor"]).tolist() == value(client, "y") == X.tolist()
    assert array(replies[3]["tensor"]).tolist() == value(client, "x") == X[[3, 0, 1, 3]].tolist()


def test_the_quota_counts_shared_bytes_once(start_daemon):
    with start_daemon("--max-resident", "1K").connect() as client:
        full = filled(1, 16, 16)
        assert all(each["ok"] for each in pipeline(client, [put("x", full), put("y", "x")]))
        for request in (put("x", full), put("x", filled(2, 1, 16), row=0)):
            assert fault(client.call(request))[0] == "no_memory"
        assert all(each["ok"] for each in pipeline(client, [free("y"), put("x", full)]))


@pytest.mark.parametrize("row", [None, 0])
def test_a_reader_s_snapshot_leaves_room_for_writers(start_daemon, row):
    daemon = start_daemon("--max-resident", "1K")
    with daemon.connect() as reader, daemon.connect() as writer:
        lease = reader.call({"op": "lease"})["lease"]
        assert writer.call(put("x", filled(1, 12, 16)))["ok"]
        assert reader.call(put("seen", "x", lease=lease))["ok"]
        for number in 2, 3:
            assert writer.call(put("x", filled(number, 12, 16), row=row))["ok"]
        assert reader.call(put("sum", filled(0, 4, 16), lease=lease))["ok"]
        assert (value(reader, "seen"), value(reader, "x")) == ([[1] * 16] * 12, [[3] * 16] * 12)
        assert fault(reader.call(put("kept", "seen")))[0] == "no_memory"
        assert writer.call(put("x", "seen"))["ok"]
        assert fault(writer.call(put("more", ONE)))[0] == "no_memory"


@pytest.mark.parametrize("frees", [False, True])
def test_snapshots_hold_one_further_quota_at_most(start_daemon, frees):
    with start_daemon("--max-resident", "1K").connect() as client:
        lease = client.call({"op": "lease"})["lease"]
        outcomes = []
        for name in "abc":
            outcomes.append(client.call(put("x", filled(1, 16, 16)))["ok"])
            client.call(put(name, "x", lease=lease))
            if frees:
                client.call(free("x"))
        assert outcomes == [True, True, False]
        await_stats(client, resident_bytes=2048)


def test_leased_names_end_with_the_connection(daemon, client):
    with daemon.connect() as holder:
        lease = holder.call({"op": "lease"})["lease"]
        assert holder.call({"op": "lease"})["lease"] == lease
        requests = [
            put("put", X, lease=lease),
            get(X, out={"name": "rebound", "lease": lease}),
            put("rebound", ONE),
            put("published", "put"),
            batch(put("freed", X, lease=lease), free("freed"), put("freed", X)),
        ]
        assert all(reply["ok"] for reply in pipeline(client, requests))
    await_stats(client, resident_tensors=2)
    assert names(client) == ["freed", "published"]
    assert value(client, "published") == X.tolist()
    assert fault(client.call(put("late", X, lease=lease))) == ("not_found", "lease")

"""A request that repeats the id and the bytes of an unanswered one."""

import numpy as np
import pytest

from residents import free, get, put
from traffic import MIB, await_stats, filled, framed
from wire import LAST_WORD, array, tensor

SIDE = 512


def add(a):
    total = {"name": "total"}
    return {"op": "gemm", "a": a, "b": filled(1, a["shape"][1], SIDE), "c": total, "out": total}


ADD = add(filled(1, SIDE, SIDE))


def start_total(client):
    assert client.call(put("total", filled(0, SIDE, SIDE)))["ok"]


def total(client):
    (only,) = np.unique(array(client.call(get("total"))["tensor"]))
    return only


def exchange(daemon, client, *numbered):
    """The daemon finds all the requests at once, so none is answered before the last is read."""
    with daemon.frozen():
        client.sock.sendall(b"".join(framed(client, request, n) for n, request in numbered))
    return [client.receive() for _ in numbered]


def test_a_resend_runs_once_and_gets_the_reply(daemon, client):
    start_total(client)
    repeats = client.call({"op": "stats"})["repeats"]
    replies = exchange(daemon, client, (70, ADD), (71, {"op": "hello"}), (70, ADD), (70, ADD))
    same = [reply for number, reply in replies if number == LAST_WORD | 70]
    assert same[0]["ok"]
    assert same == same[:1] * 3
    assert total(client) == SIDE
    await_stats(client, repeats=repeats + 2, input_bytes=0, reply_bytes=0)
    assert client.call({"op": "free", "name": "total"})["ok"]


def test_the_next_reply_passes_no_copy_of_the_last(start_daemon):
    daemon = start_daemon()
    copies = 150
    with daemon.connect() as client:
        start_total(client)
        with daemon.frozen():
            client.sock.sendall(framed(client, ADD, 70) * copies)
        numbers = [client.receive()[0]]
        client.sock.sendall(framed(client, {"op": "hello"}, 71))
        numbers += [client.receive()[0] for _ in range(copies)]
        assert numbers == [LAST_WORD | 70] * copies + [LAST_WORD | 71]


def test_other_requests_are_no_resends(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client:
        start_total(client)
        exchange(daemon, client, (70, ADD), (71, ADD))
        exchange(daemon, client, (70, ADD))
        exchange(daemon, client, (70, ADD), (70, add(filled(2, SIDE, SIDE))), (70, ADD))
        assert total(client) == 7 * SIDE


def test_a_resend_that_is_still_arriving_when_the_reply_goes(start_daemon):
    """Here it has to wait for the budget that its original holds."""
    daemon = start_daemon("--max-buffered", "1M")
    depth = 2 * MIB // (4 * SIDE)
    with daemon.connect() as client:
        start_total(client)
        for second, sum_so_far in ((1, depth), (2, 4 * depth)):
            frames = [
                framed(client, add(tensor(np.full((SIDE, depth), x, np.float32))), 70)
                for x in (1, second)
            ]
            # The end of one frame and the start of the next come in one piece.
            client.sock.sendall(frames[0][:-10])
            client.sock.sendall(frames[0][-10:] + frames[1][:100])
            first = client.receive()
            client.sock.sendall(frames[1][100:])
            assert (client.receive() == first) == (second == 1)
            assert total(client) == sum_so_far


def test_every_copy_behind_a_resend_gets_the_reply(start_daemon):
    """The daemon cannot see those that still wait in the client's socket, or on a slow link."""
    with start_daemon().connect() as client:
        start_total(client)
        frame = framed(client, add(tensor(np.ones((SIDE, SIDE), np.float32))), 70)
        client.sock.sendall(frame[:-10])
        client.sock.sendall(frame[-10:] + frame[:5])
        first = client.receive()
        client.sock.sendall(frame[5:] + frame * 2 + frame[:5])
        assert [client.receive() for _ in range(3)] == [first] * 3
        client.sock.sendall(frame[5:])
        assert client.receive() == first
        assert total(client) == SIDE
        await_stats(client, repeats=4, input_bytes=0, reply_bytes=0)


def test_a_resend_that_lies_unread_in_the_socket(start_daemon):
    """The daemon reads 64 KiB at once, and `free` ends before it reads again."""
    daemon = start_daemon()
    with daemon.connect(daemon.ipc_url) as client:
        start_total(client)
        frame = framed(client, free("total"), 70)
        padding = bytes((64 << 10) - len(frame) - len(framed(client, b"")))
        with daemon.frozen():
            client.sock.sendall(framed(client, padding, 69) + frame * 2)
        assert [client.receive()[1]["ok"] for _ in range(3)] == [False, True, True]


def test_a_client_that_awaits_each_reply_may_keep_one_id(start_daemon):
    with start_daemon().connect() as client:
        start_total(client)
        for _ in range(3):
            client.sock.sendall(framed(client, ADD, 70))
            client.receive()
        assert total(client) == 3 * SIDE


@pytest.mark.parametrize("late", [False, True])
def test_a_request_that_follows_the_last_reply_is_no_resend(start_daemon, late):
    daemon = start_daemon()
    with daemon.connect() as client:
        start_total(client)
        frame = framed(client, ADD, 70)
        if late:
            client.sock.sendall(frame + frame[:-1])
            client.receive()
            client.sock.sendall(frame[-1:])
            client.receive()
        else:
            exchange(daemon, client, (70, ADD), (70, ADD))
        for _ in range(3):
            client.sock.sendall(frame)
            assert client.receive()[1]["ok"]
        assert total(client) == 4 * SIDE


def test_a_client_may_leave_with_resends_unanswered(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client:
        client.sock.sendall(framed(client, get(filled(1, 4 * MIB)), 70) * 50)
        client.read(100)
    with daemon.connect() as other:
        await_stats(other, connections=1, reply_bytes=0)

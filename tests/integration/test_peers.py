"""Who is served over loopback TCP, and whether a peer is still there."""

import contextlib
import os
import socket
from pathlib import Path

import pytest

import wire
from tenancy import ALICE, code, put, read, write_tokens
from traffic import HELLO, await_stats, drain, framed

NOBODY = 65534
# The daemon's host, and the client's.
HOSTS = [
    ("127.0.0.1", "127.0.0.1"),
    ("127.0.0.9", "127.0.0.9"),
    ("[::1]", "[::1]"),
    ("[::ffff:127.0.0.1]", "127.0.0.1"),
    ("127.0.0.1", "[::ffff:127.0.0.1]"),
]


def connect_as_another_user(url):
    """A socket belongs to the effective user that made it."""
    if os.geteuid() != 0:
        pytest.skip("only root can be another user")
    socket.getaddrinfo("127.0.0.1", 0)  # imports a codec, which that user may be unable to read
    os.seteuid(NOBODY)
    try:
        return wire.Client(url)
    finally:
        os.seteuid(0)


@pytest.mark.parametrize(("served", "dialled"), HOSTS)
def test_only_the_daemons_own_user_is_served(start_daemon, served, dialled):
    if "[" in served + dialled and "lo" not in Path("/proc/net/if_inet6").read_text().split():
        pytest.skip("needs IPv6")
    daemon = start_daemon(listen=[f"tcp://{served}:0"])
    url = f"tcp://{dialled}:{daemon.url.rsplit(':', 1)[1]}"
    with wire.Client(url) as owner:
        assert owner.call(put("w", 3))["ok"]
        with connect_as_another_user(url) as other:
            error = other.call({"op": "free", "name": "w"})["error"]
            assert drain(other.sock) == b""
        assert error["code"] == "unauthenticated"
        assert "--no-auth" in error["message"]
        assert "--token-file" in error["message"]
        assert read(owner, "w") == [3]


def test_a_flag_admits_other_users(start_daemon, tmp_path):
    for flags in ["--no-auth"], ["--token-file", write_tokens(tmp_path)]:
        with connect_as_another_user(start_daemon(*flags).tcp_url) as other:
            assert other.call(put("w", token=ALICE))["ok"]


def test_other_users_take_no_seats(start_daemon):
    daemon = start_daemon("--max-connections=1", "--crowded-timeout=600")
    with contextlib.ExitStack() as crowd:
        for _ in range(100):
            with contextlib.suppress(EOFError, ConnectionError):
                crowd.enter_context(connect_as_another_user(daemon.tcp_url))
        with daemon.connect(daemon.tcp_url) as owner:
            await_stats(owner, connections=65, connections_total=101, connections_refused=0)


def send_early(daemon, watcher, request):
    """A socket that has sent REQUEST and shut its side, whether or not it has been accepted."""
    sock = wire.open_socket(daemon.tcp_url)
    sock.sendall(wire.REQ_HANDSHAKE + framed(watcher, request))
    sock.shutdown(socket.SHUT_WR)
    return sock


def test_a_peer_that_has_closed_is_nobodys(start_daemon):
    """The kernel reports such a socket as root's, whoever made it."""
    daemon = start_daemon()
    with daemon.connect(daemon.tcp_url) as watcher:
        with daemon.frozen():
            send_early(daemon, watcher, put("closed")).close()
            half_closed = send_early(daemon, watcher, put("half closed"))
        with half_closed:
            assert b"unauthenticated" not in drain(half_closed)
        await_stats(watcher, connections=1, connections_total=3)
        assert [each["name"] for each in watcher.call({"op": "list"})["tensors"]] == ["half closed"]


def test_an_idle_peer_is_probed(start_daemon):
    daemon = start_daemon()
    with daemon.connect(daemon.tcp_url) as client:
        assert code(client.call(HELLO)) == "ok"
        client.sock.sendall(b"\0")  # acknowledges the reply
        ports = [f"{end[1]:04X}" for end in (client.sock.getpeername(), client.sock.getsockname())]
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        [timer] = [row[5] for row in rows if [end[-4:] for end in row[1:3]] == ports]
    kind, ticks = (int(number, 16) for number in timer.split(":"))
    keepalive = 2
    assert kind == keepalive
    assert ticks <= 30 * os.sysconf("SC_CLK_TCK")

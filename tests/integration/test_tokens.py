"""Tokens: binding, reloading and quotas."""

import contextlib
import tempfile
from pathlib import Path

import msgpack
import pytest

from conftest import StartError
from tenancy import ALICE, BOB, TWO_TENANTS, code, login, put, read, reload, write_tokens
from test_regions import try_attach
from traffic import HELLO, MIB, PATIENCE_S, await_stats, drain, framed, pipeline

LIST = {"op": "list"}
ROTATED = "the-new-s3cret-of-alice"


@pytest.fixture
def guarded(start_daemon, tmp_path):
    return lambda *flags, text=TWO_TENANTS, **options: start_daemon(
        "--token-file", write_tokens(tmp_path, text), *flags, **options
    )


def test_the_first_valid_token_binds(guarded):
    daemon = guarded("--log-level", "debug")
    with daemon.connect() as client:
        for token in [None, "", 7, ALICE[:-1], ALICE + "\0", ALICE.upper(), ALICE * 99, "alice"]:
            reply = client.call(put("x", token=token))
            assert code(reply) == "unauthenticated"
            assert "s3cret" not in str(reply)
        assert code(client.call(b"\xc1")) == "unauthenticated"
        assert code(client.call({"op": "typo", "token": ALICE.encode()})) == "invalid"
        assert client.call(LIST)["tensors"] == []
        assert client.call(put("x", token=ALICE))["ok"]
        assert code(client.call(put("x", 2, token=BOB))) == "unauthenticated"
        assert read(client, "x") == [1]
    assert "s3cret" not in daemon.log()


def padded(size):
    """A put with a valid token and a body of SIZE bytes."""

    def request(padding):
        tensor = {"dtype": "u8", "shape": [1], "strides": [1], "data": bytes(padding)}
        return {"op": "put", "name": "x", "token": ALICE, "tensor": tensor}

    return request(2 * size - len(msgpack.packb(request(size - 8))) - 8)


def test_large_frames_need_a_bound_connection(guarded):
    daemon = guarded()
    assert [len(msgpack.packb(padded(size))) for size in (65536, 65537)] == [65536, 65537]
    with daemon.connect() as client, login(daemon, BOB) as watcher:
        assert code(client.call(padded(65537))) == "unauthenticated"
        client.sock.sendall(framed(client, padded(8 * MIB))[:-1])
        await_stats(watcher, input_bytes=0, errors=2)
        client.sock.sendall(b"\0")
        assert code(client.receive()[1]) == "unauthenticated"
        replies = pipeline(client, [padded(65536), padded(8 * MIB)])
        assert [code(reply) for reply in replies] == ["ok", "ok"]


def test_strangers_give_up_their_seats(guarded):
    daemon = guarded("--max-connections=3", "--crowded-timeout=0.5")
    with login(daemon, ALICE) as alice, daemon.connect() as idle, daemon.connect() as guesser:
        assert code(guesser.call({**HELLO, "token": "guess"})) == "unauthenticated"
        assert drain(idle.sock) == b""
        with login(daemon, BOB) as bob:
            assert drain(guesser.sock) == b""
            assert alice.call(LIST)["ok"]
            assert bob.call(LIST)["ok"]


def test_a_stranger_that_never_reads_draws_on_no_budget(guarded):
    daemon = guarded()
    with login(daemon, ALICE) as alice, daemon.connect(daemon.ipc_url) as stranger:
        stranger.sock.settimeout(0.3)
        with contextlib.suppress(TimeoutError):
            for _ in range(300):
                stranger.sock.sendall(framed(stranger, LIST) * 1000)
        stats = alice.call({"op": "stats"})
        assert max(stats["input_bytes"], stats["reply_bytes"]) <= 256 << 10
        stranger.sock.settimeout(PATIENCE_S)
        while alice.call({"op": "stats"})["errors"] == stats["errors"]:
            assert stranger.sock.recv(MIB)


def test_tenants_have_their_own_names_and_keys(guarded):
    daemon = guarded()
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
        assert alice.call(put("w", 1, once="k"))["ok"]
        assert alice.call(put("hidden", 1, 100))["ok"]
        assert bob.call(put("w", 2, once="k"))["ok"]
        assert (read(alice, "w"), read(bob, "w")) == ([1], [2])
        assert code(bob.call({"op": "free", "name": "hidden"})) == "not_found"
        assert [entry["name"] for entry in bob.call(LIST)["tensors"]] == ["w"]
        await_stats(bob, resident_tensors=1, resident_bytes=4)


def test_each_tenant_gets_an_equal_share(guarded):
    daemon = guarded("--max-resident=800", "--max-tensors=4", "--max-shared=2M")
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
        for client in alice, bob:
            limits = client.call(HELLO)["limits"]
            stated = [limits[f"tenant_{key}"] for key in ("resident", "tensors", "shared")]
            assert stated == [400, 2, MIB]
            requests = [put("a", 1, 101), put("a", 1, 99), put("b", 1, 2), put("b"), put("c", 1, 0)]
            codes = [code(client.call(request)) for request in requests]
            assert codes == ["too_large", "ok", "no_memory", "ok", "too_large"]
            codes = [code(try_attach(client, size)) for size in (MIB + 1, MIB, 1)]
            assert codes == ["too_large", "ok", "no_memory"]


def test_a_reload_revokes_and_keeps(guarded, tmp_path):
    daemon = guarded("--max-resident=800", "--tenant-resident=600")
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
        assert alice.call(put("w", 3))["ok"]
        assert try_attach(alice, MIB)["ok"]
        assert bob.call(put("w", 1, 150))["ok"]
        assert "max_resident" in alice.call(put("big", 1, 100))["error"]["message"]

        write_tokens(tmp_path, f"alice {ROTATED}\ns3cret\n")
        assert "line 2" in reload(daemon)
        assert read(alice, "w") == [3]
        assert code(bob.call(LIST)) == "ok"

        write_tokens(tmp_path, f"alice {ROTATED}\nbob drop-tensors\n")
        assert "revoked 2" in reload(daemon)
        for client, token in (alice, ALICE), (bob, BOB):
            assert code(client.call(LIST)) == "unauthenticated"
            assert code(client.call({**LIST, "token": token})) == "unauthenticated"
        assert alice.call(put("big", 1, 100, token=ROTATED))["ok"]
        assert read(alice, "w") == [3]
        await_stats(alice, regions=0)

        write_tokens(tmp_path, f"alice {ROTATED}\nbob {BOB}\n")
        assert "revoked 0" in reload(daemon)
        assert bob.call({**LIST, "token": BOB})["tensors"] == []
        assert read(alice, "w") == [3]
    assert "s3cret" not in daemon.log()


@pytest.mark.parametrize("rest", ["", "# all revoked\n", f"bob {BOB}\n"])
def test_a_tenant_without_tokens_keeps_its_tensors_and_keys(guarded, tmp_path, rest):
    daemon = guarded()
    with login(daemon, ALICE) as alice:
        assert alice.call(put("w", 3, once="k"))["ok"]
        write_tokens(tmp_path, rest)
        for _ in range(2):
            assert "kept without a token: tenants 1, tensors 1, bytes 4;" in reload(daemon)
        assert code(alice.call({**LIST, "token": ALICE})) == "unauthenticated"
    write_tokens(tmp_path, f"alice {ROTATED}\n")
    assert "without a token" not in reload(daemon)
    with login(daemon, ROTATED) as alice:
        assert alice.call(put("w", 5, once="k"))["ok"]
        assert read(alice, "w") == [3]
    assert "alice" not in daemon.log()


def test_kept_tensors_count_until_they_are_dropped(guarded, tmp_path):
    daemon = guarded("--max-resident=800", "--tenant-resident=800", "--max-tensors=4")
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
        assert alice.call(put("w", 1, 150))["ok"]
        for text, news in [
            ("", "kept without a token"),
            ("alise drop-tensors\n", "kept without a token"),
            ("alice drop\n", "line 2: the token must have"),
            (f"alice drop-tensors\nalice {ALICE}\n", "line 2: it drops a tenant to which line 3"),
        ]:
            write_tokens(tmp_path, f"bob {BOB}\n{text}")
            assert news in reload(daemon)
            assert code(bob.call(put("w", 1, 100))) == "no_memory"
            assert bob.call(HELLO)["limits"]["tenant_tensors"] == 2

        write_tokens(tmp_path, f"bob {BOB}\nalice drop-tensors\n")
        assert "dropped: tenants 1, tensors 1, bytes 600\n" in reload(daemon)
        assert bob.call(put("w", 1, 200))["ok"]
        assert bob.call(HELLO)["limits"]["tenant_tensors"] == 4
    assert "alice" not in daemon.log()


def test_a_revoked_connection_cannot_hold_dropped_tensors(guarded, tmp_path):
    daemon = guarded("--max-resident=800", "--tenant-resident=800")
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
        assert alice.call({"op": "lease"})["ok"]
        assert alice.call(put("w", 1, 150))["ok"]
        write_tokens(tmp_path, f"bob {BOB}\nalice drop-tensors\n")
        reload(daemon)
        assert bob.call(put("w", 1, 200))["ok"]


def test_a_shrunken_quota_leaves_tensors_usable(guarded, tmp_path):
    daemon = guarded("--max-resident=800", text=f"alice {ALICE}")
    with login(daemon, ALICE) as alice:
        assert alice.call(put("w", 1, 150))["ok"]
        write_tokens(tmp_path)
        reload(daemon)
        assert alice.call(put("w", 2, 150))["ok"]
        assert code(alice.call(put("more"))) == "no_memory"


def test_a_public_file_stops_a_start_but_no_revocation(start_daemon):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        path = write_tokens(Path(folder))
        daemon = start_daemon("--token-file", path)
        with login(daemon, ALICE) as alice:
            write_tokens(Path(folder), f"bob {BOB}\n").chmod(0o644)
            assert "chmod 600" in reload(daemon)
            assert code(alice.call(LIST)) == "unauthenticated"
        with pytest.raises(StartError, match="every user could take its tokens"):
            start_daemon("--token-file", path)


def test_sighup_without_a_file_is_harmless(start_daemon):
    daemon = start_daemon()
    assert "nothing to reload" in reload(daemon)
    with daemon.connect() as client:
        assert client.call(HELLO)["ok"]

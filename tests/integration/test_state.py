"""Tensors that survive in --state-dir, whatever happens to the daemon or the disk."""

import contextlib
import itertools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

import gemmd
from conftest import PATIENCE_S, StartError
from ctl import Ctl
from growing import ROWS, append, held, put, run, values
from tenancy import ALICE, BOB, code, login, reload, write_tokens
from wire import array, tensor

SAVE = {"op": "save"}
MANIFEST = "manifest.jsonl"
# Written by the first release that saved. Never change it.
FORMAT_1 = Path(__file__).with_name("state-1")
DTYPE_BYTES = {"f64": 8, "f32": 4, "i32": 4, "f16": 2, "bf16": 2}
DTYPE_BYTES.update(dict.fromkeys(["e4m3", "e5m2", "i8", "u8"], 1))


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def start(start_daemon, state, program):
    """Start a daemon on STATE. FAULTS are variables of tests/lib/bad_disk.c."""

    def start(*flags, faults=None, **options):
        if faults is not None:
            options["executable"] = program("test_bad_disk_gemmd")
            options["env"] = os.environ | {f"BAD_DISK_{k}": str(v) for k, v in faults.items()}
        return start_daemon("--state-dir", state, *flags, **options)

    return start


def contents(client):
    """Every tensor's type, shape and bytes."""
    names = [each["name"] for each in run(client, {"op": "list"})["tensors"]]
    return {name: run(client, {"op": "get", "tensor": {"name": name}})["tensor"] for name in names}


def loaded(daemon):
    with daemon.connect() as client:
        found = contents(client)
    daemon.stop()
    return found


def fill(daemon, *requests):
    """Run REQUESTS and stop. Returns the contents before that."""
    with daemon.connect() as client:
        run(client, *requests)
    return loaded(daemon)


def files(state):
    return {str(p.relative_to(state)): p.read_bytes() for p in state.rglob("*") if p.is_file()}


def records(folder):
    return [json.loads(line) for line in (folder / MANIFEST).read_bytes().splitlines()[2:]]


def unlisted(folder):
    listed = {part["file"] for record in records(folder) for part in record["parts"]}
    return {path.name for path in folder.iterdir()} - listed - {MANIFEST}


def disk_calls(daemon):
    return re.findall(r"disk: (.*)", daemon.log())


def await_true(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def refusal(start, *flags):
    with pytest.raises(StartError) as failure:
        start(*flags)
    assert failure.value.status == 1
    return failure.value.log


def test_every_type_shape_and_name_survives_a_stop(daemon, start, state):
    requests = [
        put(dtype, {"dtype": dtype, "shape": [256 // size], "data": bytes(range(256))})
        for dtype, size in DTYPE_BYTES.items()
    ]
    for shape in [(), (0,), (3, 0), (0, 3), (2, 3, 4, 5)]:
        requests.append(put(str(shape), np.arange(np.prod(shape), dtype="f4").reshape(shape)))
    names = ["../../x", "/", ".", "__metadata__", MANIFEST, 'a"\\b %s', "ü🙂", "n" * 255]
    requests += [put(name, ROWS[i : i + 2]) for i, name in enumerate(names)]
    requests.append(put("columns", tensor(ROWS, layout="col")))
    before = fill(start(backend=daemon.backend), *requests)
    assert len(before) == len(requests)
    assert loaded(start(backend=daemon.backend)) == before
    assert all(re.fullmatch(rf"tenant-1/(\d+\.safetensors|{MANIFEST})", f) for f in files(state))
    assert [path for path in (state, *state.rglob("*")) if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(("shape", "layout"), [([2_500_000], "row"), ([2, 3, 400_001], "col")])
def test_tensors_of_several_chunks_survive(daemon, start, shape, layout):
    drawn = {"dtype": "f32", "shape": shape, "random": {"seed": 1}, "layout": layout}
    before = fill(start(backend=daemon.backend), put("large", drawn))
    assert loaded(start(backend=daemon.backend)) == before


def test_checksums_are_zlibs_at_every_length(start, state):
    data = np.random.default_rng(0).integers(0, 256, 5_000_001, "u1")
    sizes = [*range(1, 260, 7), 127, 128, 129, 192, len(data)]
    before = fill(start(), *(put(str(size), data[:size]) for size in sizes))
    for record in records(state / "tenant-1"):
        (part,) = record["parts"]
        assert part["crc32"] == zlib.crc32((state / "tenant-1" / part["file"]).read_bytes())
    assert loaded(start()) == before


def test_a_save_follows_earlier_requests_and_leaves_out_leased_names(start):
    daemon = start()
    with daemon.connect() as client:
        assert "save" in run(client, {"op": "hello"})["features"]
        lease = run(client, {"op": "lease"})["lease"]
        requests = [put("leased", ROWS, lease=lease), put("kept", ROWS), put("gone", ROWS), SAVE]
        requests += [{"op": "free", "name": "gone"}, put("kept", -ROWS[:1], row=0), SAVE]
        for request in requests:
            client.send(request)
        assert all(client.receive()[1]["ok"] for _ in requests)
        daemon.kill()
    assert loaded(start()) == {"kept": tensor(np.concatenate([-ROWS[:1], ROWS[1:]]))}


def test_changes_are_saved_in_the_background(start, state):
    daemon = start("--save-interval", "0.01")
    folder = state / "tenant-1"
    with daemon.connect() as client:
        run(client, put("w", ROWS))
        await_true(lambda: (folder / MANIFEST).exists() and records(folder))
    daemon.kill()
    assert loaded(start()) == {"w": tensor(ROWS)}


def test_appended_rows_are_saved_alone_and_in_few_files(daemon, start, state):
    fill(start(backend=daemon.backend), put("corpus", ROWS))
    corpus = files(state)["tenant-1/1.safetensors"]
    steps = itertools.chain(*([append("corpus", row[None]), SAVE] for row in ROWS[:100]))
    renaming = put("renamed", {"name": "corpus"}), {"op": "free", "name": "corpus"}
    fill(start(backend=daemon.backend), *steps, *renaming)
    assert files(state)["tenant-1/1.safetensors"] == corpus
    assert len(files(state)) < 10
    assert unlisted(state / "tenant-1") == set()
    with start(backend=daemon.backend).connect() as client:
        assert values(client, "renamed") == [*ROWS.tolist(), *ROWS[:100].tolist()]
        assert values(client, "renamed", shape=[1000, 4]) == ROWS.tolist()


def test_a_tensor_that_has_grown_comes_back_with_spare_room(daemon, start):
    requests = put("a", ROWS[:1]), append("a", ROWS[1:]), put("b", ROWS)
    fill(start(backend=daemon.backend), *requests)
    with start(backend=daemon.backend).connect() as client:
        assert held(client) == ROWS.nbytes * 9 // 4
        run(client, append("a", ROWS[:1]))
        assert held(client) == ROWS.nbytes * 9 // 4
        assert values(client, "a") == [*ROWS.tolist(), ROWS[0].tolist()]


def test_spare_room_keeps_no_other_tenant_from_loading(start, tmp_path):
    flags = "--token-file", write_tokens(tmp_path)
    daemon = start(*flags)
    for token in (ALICE, BOB):
        with login(daemon, token) as client:
            run(client, put("w", ROWS[:1]), append("w", ROWS[1:]))
    daemon.stop()
    with login(start(*flags, "--max-resident", str(2 * ROWS.nbytes)), BOB) as bob:
        assert contents(bob) == {"w": tensor(ROWS)}


def test_names_that_shared_memory_do_so_again(daemon, start):
    requests = [put("a", ROWS[:500]), append("a", ROWS[500:]), put("b", {"name": "a"})]
    requests.append(put("c", {"name": "a", "shape": [500, 4]}))
    before = fill(start(backend=daemon.backend), *requests)
    with start("--max-resident", str(ROWS.nbytes), backend=daemon.backend).connect() as client:
        assert (contents(client), held(client)) == (before, ROWS.nbytes)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_comes_back(start, seed):
    rng, before = np.random.default_rng(seed), {}
    for _ in range(6):
        daemon = start("--save-interval", "0.001")
        with daemon.connect() as client:
            assert contents(client) == before
            for _ in range(150):
                name, other = rng.choice(list("abc"), 2).tolist()
                rows = rng.integers(0, 99, (rng.integers(1, 4), 2)).astype("i1")
                older = {"name": other, "shape": [int(rng.integers(1, 9)), 2]}
                requests = [append(name, rows)] * 4 + [put(name, rows, row=0), SAVE]
                requests += [put(name, {"name": other}), put(name, older)]
                client.call([*requests, {"op": "free", "name": name}][rng.integers(9)])
            run(client, SAVE)
            before = contents(client)
        daemon.kill()
    assert loaded(start()) == before


def test_other_tools_can_read_what_is_saved(start, state, program, source_dir):
    pytest.importorskip("safetensors.numpy")
    if not (source_dir / "docs").exists():
        pytest.skip("this tree has no docs")
    fill(start(), put("corpus", ROWS[:990]), SAVE, append("corpus", ROWS[990:]))
    (record,) = records(state / "tenant-1")
    paths = [state / "tenant-1" / part["file"] for part in record["parts"]]
    assert [zlib.crc32(path.read_bytes()) for path in paths] == [
        p["crc32"] for p in record["parts"]
    ]
    found = {"folder": state / "tenant-1", "tensors": {}, "json": json, "np": np}
    recipe = re.search(r"(?s)```python\n(.*?)```", (source_dir / "docs/state.md").read_text())[1]
    exec(f"import safetensors.numpy\n{recipe}", found)
    assert np.array_equal(found["tensors"]["corpus"], ROWS)
    ctl = Ctl(program("gemmctl"), start().url)
    assert ctl.json("put", paths[1], "--prefix", "last-")["tensors"][0]["shape"] == [10, 4]


def test_the_first_format_still_opens(start, state, tmp_path):
    shutil.copytree(FORMAT_1, state)
    state.chmod(0o700)
    daemon = start("--token-file", write_tokens(tmp_path))
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
        assert contents(alice) == {
            "corpus": tensor(ROWS[:9]),
            "before": tensor(ROWS[:8]),
            "../ü": tensor(np.int32(7)),
            "empty": tensor(ROWS[:0], "f16"),
        }
        assert values(alice, "corpus", shape=[8, 4]) == ROWS[:8].tolist()
        assert contents(bob) == {"corpus": tensor(ROWS[:2], "bf16")}
    daemon.stop()
    assert loaded(start()) == {"w": tensor(ROWS[:1], "u8")}


OLD = [put("corpus", ROWS[:900]), put("replaced", ROWS[:3]), put("freed", ROWS[:2])]
CHANGES = [append("corpus", ROWS[900:]), put("replaced", -ROWS[:5]), put("new", ROWS[:1])]


@pytest.fixture(params=["first", "later"])
def attempts(request, start, state, tmp_path):
    """For each call that a save makes: a daemon that meets FAULT there, a client that is about to
    save, and the tensors before and after."""

    def prepare(faults):
        shutil.rmtree(state, ignore_errors=True)
        if old:
            shutil.copytree(tmp_path / "old", state)
        daemon = start(faults=faults)
        client = daemon.connect()
        run(client, *CHANGES, *([{"op": "free", "name": "freed"}] if old else []))
        return daemon, client

    def attempts(fault):
        daemon, client = prepare({})
        with client:
            run(client, SAVE)
        new, calls = loaded(daemon), disk_calls(daemon)
        assert len(calls) > 12
        for number, call in enumerate(calls, 1):
            daemon, client = prepare({fault: number})
            is_committed = f"rename {MANIFEST}.new" not in calls[number - 1 :]
            with client:
                yield daemon, client, call, new if is_committed else old, new

    old = fill(start(), *OLD) if request.param == "later" else {}
    if old:
        shutil.copytree(state, tmp_path / "old")
    return attempts


def test_a_kill_at_any_call_leaves_a_whole_state(attempts, start, state):
    for daemon, client, call, saved, new in attempts("KILL"):
        with pytest.raises((EOFError, ConnectionError)):
            client.call(SAVE)
        daemon.kill()
        assert loaded(start()) == saved, call
        assert fill(start(), put("after", ROWS)) == loaded(start()) != new
        assert unlisted(max(state.iterdir())) == set()


def test_a_full_disk_at_any_call_loses_nothing(attempts, start, start_daemon, state, tmp_path):
    for daemon, client, call, saved, new in attempts("FULL"):
        reply = client.call(SAVE)
        if not call.startswith("unlink"):
            assert code(reply) == "no_memory", call
            assert "No space left on device" in reply["error"]["message"]
            assert str(state) not in reply["error"]["message"]
            shutil.copytree(state, tmp_path / "copy")
            assert loaded(start_daemon("--state-dir", tmp_path / "copy")) == saved, call
            shutil.rmtree(tmp_path / "copy")
        run(client, SAVE)
        daemon.kill()
        assert loaded(start()) == new, call


def test_all_is_synced_before_the_rename_and_removed_after_it(start):
    fill(start(), put("w", ROWS))
    daemon = start(faults={})
    fill(daemon, put("w", -ROWS), SAVE, SAVE)
    assert [call for call in disk_calls(daemon) if not call.startswith("write")] == [
        "sync 2.safetensors",
        f"unlink {MANIFEST}.new",
        f"sync {MANIFEST}.new",
        "sync tenant-1",
        f"rename {MANIFEST}.new",
        "sync tenant-1",
        "unlink 1.safetensors",
    ]


def test_a_stop_that_cannot_save_says_so(start, state):
    before = fill(start(), put("w", ROWS[:1]))
    daemon = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)))
    with daemon.connect() as client:
        run(client, put("w", ROWS))
    daemon.process.terminate()
    assert daemon.process.wait(PATIENCE_S) == 4
    daemon.kill()
    assert f"changes are lost: {state}/tenant-1/2.safetensors: cannot write" in daemon.log()
    assert unlisted(state / "tenant-1") == set()
    assert loaded(start()) == before


def test_a_stalled_disk_holds_up_only_saves_and_overwrites(start):
    fill(start(), put("other", ROWS))
    daemon = start(faults={"STALL": 1}, stdin=subprocess.PIPE)
    with daemon.connect() as saver, daemon.connect() as writer, daemon.connect() as client:
        run(saver, put("corpus", ROWS[:500]))
        saver.send(SAVE)
        await_true(lambda: disk_calls(daemon))
        writer.send(put("corpus", -ROWS[:1], row=0))
        await_true(lambda: run(client, {"op": "stats"})["pending_requests"] == 2)
        run(client, append("corpus", ROWS[500:]), put("other", -ROWS[:1], row=0))
        assert values(client, "corpus", rows=[1, 1000]) == ROWS[1:].tolist()
        daemon.process.stdin.close()
        assert saver.receive()[1]["ok"]
        assert writer.receive()[1]["ok"]
    daemon.kill()
    assert loaded(start()) == {"corpus": tensor(ROWS[:500]), "other": tensor(ROWS)}


@pytest.mark.parametrize("changes", [[], [put("later", ROWS)]])
def test_a_save_that_outlasts_the_interval_is_repeated_only_for_changes(start, changes):
    fill(start(), put("other", ROWS))
    daemon = start("--save-interval", "0.01", faults={"STALL": 1}, stdin=subprocess.PIPE)
    with daemon.connect() as client:
        run(client, put("w", ROWS))
        await_true(lambda: disk_calls(daemon))
        run(client, *changes, {"op": "list"})
        time.sleep(0.1)
        daemon.process.stdin.close()
    assert loaded(daemon) == loaded(start())
    assert disk_calls(daemon).count(f"rename {MANIFEST}.new") == 1 + len(changes)


def test_a_save_that_waits_for_rows_lets_other_tenants_pass(start, tmp_path):
    def ones(rows):
        return {"dtype": "f32", "shape": [rows, 4000], "fill": 1}

    def send(client, request, pending):
        client.send(request)
        await_true(lambda: run(watcher, {"op": "stats"})["pending_requests"] == pending)

    daemon = start("--token-file", write_tokens(tmp_path), "--threads", "1")
    with login(daemon, BOB) as bob:
        run(bob, put("w", ROWS))
    with contextlib.ExitStack() as stack:
        watcher, reader, writer, saver, bob = (
            stack.enter_context(login(daemon, token)) for token in [ALICE] * 4 + [BOB]
        )
        run(writer, put("w", ones(4000)))
        send(reader, {"op": "gemm", "a": ones(200_000), "b": {"name": "w"}, "top_k": 1}, 1)
        send(writer, put("w", ones(1), row=0), 2)
        send(saver, SAVE, 3)
        run(bob, {"op": "free", "name": "w"}, SAVE)
        assert run(watcher, {"op": "stats"})["pending_requests"] == 3
        daemon.kill()


def test_a_stop_that_abandons_work_still_saves(start):
    daemon = start("--stop-timeout", "0.01", "--threads", "1")
    square = {"dtype": "f32", "shape": [12000, 12000], "fill": 1}
    with daemon.connect() as client:
        run(client, put("w", ROWS))
        client.send({"op": "gemm", "a": square, "b": square, "top_k": 1})
        await_true(lambda: run(client, {"op": "stats"})["pending_requests"] == 1)
        daemon.process.send_signal(signal.SIGINT)
        assert daemon.process.wait(PATIENCE_S) == 0
    assert loaded(start()) == {"w": tensor(ROWS)}


def flip(offset):
    return lambda data: data[:offset] + bytes([data[offset] ^ 1]) + data[offset:][1:]


DAMAGES = {
    "start": flip(0),
    "header": flip(20),
    "end": flip(-3),
    "cut": lambda data: data[:-1],
    "longer": lambda data: data + b"\n",
    "empty": lambda _: b"",
    "wide": lambda data: b"\xff\xfe" + data + b"\0\xdc\xdc",
    "missing": lambda _: None,
}


@pytest.mark.parametrize("name", ["1.safetensors", MANIFEST])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_named_and_left_alone(start, state, name, damage):
    before = fill(start(), *OLD)
    path = state / "tenant-1" / name
    sound = path.read_bytes()
    path.unlink()
    if (data := DAMAGES[damage](sound)) is not None:
        path.write_bytes(data)
    damaged = files(state)
    assert f"cannot start: {path}" in refusal(start)
    assert files(state) == damaged
    path.write_bytes(sound)
    assert loaded(start()) == before


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2', "has format 2, which needs a newer gemmd"),
        ('"format": 1', '"format": "1"', "its first line states no format as an integer"),
        ("{", "// note\n{", "line 1: it is not one JSON object"),
        ("\n", "\r", "line 1: it is not one JSON object: end of file expected"),
        ('""}', '"",}', "line 2: it is not one JSON object: string or '}' expected"),
        ('"tenant": ""', '"tenant": 1', "line 2: it states no valid tenant"),
        ('{"tenant": ""', '\n \r\n{"tenant": 1', "line 4: it states no valid tenant"),
        ('"1.safetensors"', '"../1.safetensors"', "line 3: a part needs a file such as"),
        ("[900, 4]", "[901, 4]", "line 3: the parts' rows"),
        ("[900, 4]", "[900, -4]", "line 3: its dtype or shape"),
        ("[900, 4]", "[900, 5]", "1.safetensors is damaged: its size"),
        ("[900, 4]", "[900, 4000000000000]", "see --max-resident"),
        ('"rows": 900', '"rows": 901', "line 3: a name's rows"),
        ('"replaced"', '"corpus"', "line 4: a name is not valid, or comes twice"),
        ('"replaced"', '"$x"', "line 4: a name is not valid"),
    ],
)
def test_an_edited_manifest_is_checked(start, state, old, new, cause):
    fill(start(), *OLD)
    path = state / "tenant-1" / MANIFEST
    path.write_text(re.sub(r', "crc32": \d+', "", path.read_text(), count=1).replace(old, new, 1))
    assert cause in refusal(start)


@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("utf-8", "\r\n"), ("utf-8", "\n \n\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")],
)
def test_a_manifest_loads_as_editors_save_it(start, state, encoding, line_end):
    before = fill(start(), *OLD, put("ü🙂", ROWS))
    path = state / "tenant-1" / MANIFEST
    header, body = path.read_text("utf-8").split("\n", 1)
    path.write_bytes(f"{header}\n{body}".encode(encoding))
    assert loaded(start()) == before
    path.write_bytes(f"{header}\n{body}".replace("\n", "\r\n").encode(encoding))
    assert re.search(r'line ends have changed.*first line \{"format": 1}', refusal(start))
    path.write_bytes(f'{{"format": 1}}\n{body}'.replace("\n", line_end).encode(encoding))
    saved = files(state)
    assert loaded(start()) == before
    assert files(state) == saved


def test_a_damaged_tensor_can_be_given_up(start, state):
    before = fill(start(), *OLD)
    (state / "tenant-1/1.safetensors").unlink()
    path = state / "tenant-1" / MANIFEST
    kept = [line for line in path.read_text().splitlines()[1:] if '"1.safetensors"' not in line]
    path.write_text("\r\n".join(['{"format": 1}', *kept]))
    del before["corpus"]
    assert loaded(start()) == before


def test_an_unfit_directory_stops_the_start(start, state):
    daemon = start()
    assert "another daemon is using it" in refusal(start)
    fill(daemon, put("w", ROWS))
    assert "see --max-resident" in refusal(start, "--max-resident", "1K")
    shutil.copytree(state / "tenant-1", state / "tenant-2")
    assert f"tenant-2/{MANIFEST} has the same tenant as that in tenant-1" in refusal(start)
    state.chmod(0o777)
    assert "chmod 700" in refusal(start)
    shutil.rmtree(state)
    state.touch()
    assert "Not a directory" in refusal(start)


def test_tenants_keep_their_own_until_they_are_dropped(start, state, tmp_path):
    def serve(text):
        return start("--token-file", write_tokens(tmp_path, text))

    def tensors(daemon):
        with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
            return contents(alice), contents(bob)

    both = f"../alice {ALICE}\nbob {BOB}\n"
    daemon = serve(both)
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob, daemon.connect() as stranger:
        run(alice, put("w", ROWS))
        run(bob, put("w", -ROWS))
        assert code(stranger.call(SAVE)) == "unauthenticated"
    daemon.stop()
    saved = files(state)
    assert loaded(start()) == {}
    serve(f"bob {BOB}\n").stop()
    assert files(state) == saved

    daemon = serve(both)
    assert tensors(daemon) == ({"w": tensor(ROWS)}, {"w": tensor(-ROWS)})
    write_tokens(tmp_path, f"../alice drop-tensors\nbob {BOB}\n")
    reload(daemon)
    await_true(lambda: len(os.listdir(state)) == 1)
    daemon.kill()
    daemon = serve(both)
    assert tensors(daemon) == ({}, {"w": tensor(-ROWS)})
    daemon.stop()
    assert "alice" not in daemon.log()

    serve(f"../alice {ALICE}\nbob drop-tensors\n").stop()
    assert tensors(serve(both)) == ({}, {})


def test_a_drop_needs_no_room_on_the_disk(start, state, tmp_path):
    flags = "--token-file", write_tokens(tmp_path)
    daemon = start(*flags, faults={})
    with login(daemon, ALICE) as alice:
        run(alice, put("w", ROWS), SAVE)
    before = len(disk_calls(daemon))
    write_tokens(tmp_path, f"alice drop-tensors\nbob {BOB}\n")
    reload(daemon)
    await_true(lambda: os.listdir(state) == [])
    assert {call.split()[0] for call in disk_calls(daemon)[before:]} <= {"sync", "rename", "unlink"}
    write_tokens(tmp_path)
    reload(daemon)
    with login(daemon, ALICE) as alice:
        run(alice, put("new", ROWS), SAVE)
    daemon.kill()
    with login(start(*flags), ALICE) as alice:
        assert contents(alice) == {"new": tensor(ROWS)}


def test_a_drop_outlasts_a_kill_during_another_save(start, state, tmp_path):
    flags = "--token-file", write_tokens(tmp_path)
    daemon = start(*flags)
    with login(daemon, ALICE) as alice:
        run(alice, put("w", ROWS))
    daemon.stop()
    daemon = start(*flags, faults={"STALL": 1}, stdin=subprocess.PIPE)
    with login(daemon, BOB) as bob:
        run(bob, put("w", ROWS))
        bob.send(SAVE)
        await_true(lambda: disk_calls(daemon))
        write_tokens(tmp_path, f"alice drop-tensors\nbob {BOB}\n")
        reload(daemon)
        await_true(lambda: os.listdir(state) == ["dropped-1"])
        daemon.kill()
    daemon.process.stdin.close()
    with login(start("--token-file", write_tokens(tmp_path)), ALICE) as alice:
        assert (contents(alice), os.listdir(state)) == ({}, [])


def test_python_and_gemmctl_save(start, program):
    daemon = start()
    with gemmd.connect(daemon.url) as g:
        unnamed, corpus = g.put(ROWS), g.put(ROWS[:2], "corpus")
        g.append(corpus, unnamed[2:4])
        g.save()
        daemon.kill()
    daemon = start()
    ctl = Ctl(program("gemmctl"), daemon.url)
    ctl("put", "--append", "corpus", "fill:1x4,value=7")
    assert ctl("save") == ""
    daemon.kill()
    ((name, found),) = loaded(start()).items()
    assert (name, array(found).tolist()) == ("corpus", [*ROWS[:4].tolist(), [7] * 4])


def test_without_a_directory_nothing_is_saved(client):
    assert "save" not in run(client, {"op": "hello"})["features"]
    error = client.call(SAVE)["error"]
    assert error["code"] == "unsupported"
    assert "--state-dir" in error["message"]

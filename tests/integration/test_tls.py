"""The TLS set-up of docs/operations.md, run from its text with other addresses and paths."""

import contextlib
import re
import shlex
import shutil
import socket
import subprocess
import time

import pytest

import wire
from traffic import PATIENCE_S, filled

TOKEN = "0123456789abcdef0123456789abcdef"
PRODUCT = {"op": "gemm", "a": filled(2, 300, 5), "b": filled(3, 5, 300)}


@pytest.fixture
def block(source_dir):
    """Find the one block of code in the section that holds some words."""
    manual = source_dir / "docs/operations.md"
    if not (manual.exists() and shutil.which("stunnel") and shutil.which("openssl")):
        pytest.skip("needs the docs, stunnel and openssl")
    section = manual.read_text().split("\n## TLS\n")[1].split("\n## ")[0]

    def find(words):
        (found,) = (text for text in re.findall(r"(?s)```\w+\n(.*?)```", section) if words in text)
        return found

    return find


def setting(text, name):
    return re.search(rf"(?m)^{name} = (.*)", text)[1]


def make_keys(block, folder):
    folder.mkdir()
    subprocess.run(["sh", "-ec", block("openssl")], cwd=folder, check=True, capture_output=True)
    return folder


@contextlib.contextmanager
def stunnel(text, keys, target):
    """Run the configuration TEXT from a loopback port to TARGET, and give that port's address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    text = re.sub(r"(?m)^accept = .*", f"accept = {address}", text)
    text = re.sub(r"(?m)^connect = .*", f"connect = {target}", text)
    config = keys / f"{address}.conf"
    config.write_text("foreground = yes\nsyslog = no\n" + text.replace("/etc/stunnel", str(keys)))
    with subprocess.Popen(["stunnel", config]) as process:
        try:
            deadline = time.monotonic() + PATIENCE_S
            while True:
                with contextlib.suppress(ConnectionRefusedError):
                    wire.open_socket(f"tcp://{address}").close()
                    break
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            yield address
        finally:
            process.kill()


@pytest.fixture
def tunnel(block, start_daemon, tmp_path):
    """A context with the client's URL. STRANGER is a side whose key the other does not know."""

    @contextlib.contextmanager
    def run(stranger=None):
        keys = make_keys(block, tmp_path / "keys")
        folders = {"server": keys, "client": keys}
        if stranger:
            folders[stranger] = make_keys(block, tmp_path / "strange")
            (other,) = set(folders) - {stranger}
            shutil.copy(keys / f"gemmd-{other}.crt", folders[stranger])

        tokens = tmp_path / "tokens"
        tokens.touch(0o600)
        tokens.write_text(f"remote {TOKEN}\n")
        command = re.sub(r":\d+", ":0", block("gemmd --listen"))
        flags = shlex.split(command.replace("/etc/gemmd/tokens", str(tokens)))[1:]
        target = start_daemon(*flags, listen=[]).url.removeprefix("tcp://")
        with (
            stunnel(block("server.conf"), folders["server"], target) as server,
            stunnel(block("client.conf"), folders["client"], server) as client,
        ):
            yield f"tcp://{client}"

    return run


def test_the_addresses_in_the_text_join_up(block):
    server, client = block("server.conf"), block("client.conf")
    assert f"tcp://{setting(server, 'connect')} " in block("gemmd --listen")
    assert setting(client, "connect").split(":")[1] == setting(server, "accept").split(":")[1]


def test_a_product_passes_with_a_token(tunnel):
    with tunnel() as url:
        with wire.Client(url) as client:
            assert client.call(PRODUCT)["error"]["code"] == "unauthenticated"
        with wire.Client(url) as client:
            reply = client.call({**PRODUCT, "token": TOKEN})
    assert reply["ok"], reply
    result = wire.array(reply["d"])
    assert result.shape == (300, 300)
    assert (result == 30).all()


@pytest.mark.parametrize("stranger", ["server", "client"])
def test_an_unknown_certificate_is_refused(tunnel, capfd, stranger):
    with tunnel(stranger) as url, pytest.raises((EOFError, ConnectionError)):
        wire.Client(url)
    assert "Rejected by CERT" in capfd.readouterr().err

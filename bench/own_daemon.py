"""Starting a gemmd, by default the one in PATH, for as long as a benchmark runs."""

import contextlib
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def own_daemon(
    *flags: str, program: str = "gemmd", stop: int = signal.SIGTERM
) -> Iterator[dict[str, str]]:
    """Its URL for each transport."""
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "--listen", f"ipc://{folder}/socket", "--listen", "tcp://127.0.0.1:0"]
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                urls = re.findall(r"\w+://\S+", process.stdout.readline())
                urls += re.findall(r"\w+://\S+", process.stdout.readline())
                if len(urls) != 2:
                    sys.exit("gemmd did not start")
                yield {url[:3]: url for url in urls}
            finally:
                process.send_signal(stop)

"""Running gemmctl in a test's own folder."""

import json
import struct
import subprocess

PATIENCE_S = 60


class Ctl:
    def __init__(self, program, url):
        self.command = [program, "--url", url]

    def run(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": PATIENCE_S}
        return subprocess.run([*self.command, *arguments], check=False, **{**pipes, **options})

    def __call__(self, *arguments, **options):
        """The output of a run that succeeds without complaint."""
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout.decode()

    def json(self, *arguments, **options):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self(*arguments, "--json", **options), parse_constant=refuse)

    def fails(self, status, *arguments, **options):
        """The one line of complaint."""
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stderr.count(b"\n")) == (status, 1), result.stderr
        return result.stderr.decode()

    def names(self):
        return [tensor["name"] for tensor in self.json("ls")["tensors"]]


def save_safetensors(path, tensors):
    """A tensor is an array or, for a type that NumPy lacks, that type's name and an array."""
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        dtype, array = tensor if isinstance(tensor, tuple) else (None, tensor)
        dtype = dtype or f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)

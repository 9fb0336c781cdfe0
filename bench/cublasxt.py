"""cuBLASXt, NVIDIA's own way to multiply matrices that are in host memory."""

import ctypes
from ctypes import byref, c_double, c_int, c_size_t, c_void_p

from blas_worker import Array


class CublasXt:
    """A handle on the first GPU. Every failure is an OSError."""

    def __init__(self) -> None:
        try:
            self.library = ctypes.CDLL("libcublas.so.13")
        except OSError:
            self.library = ctypes.CDLL("libcublas.so.12")
        self.handle = c_void_p()
        self.call("Create", byref(self.handle))
        self.call("DeviceSelect", self.handle, 1, byref(c_int(0)))

    def call(self, name: str, *arguments: object) -> None:
        if status := self.library[f"cublasXt{name}"](*arguments):
            raise OSError(f"cublasXt{name} gave status {status}")

    def configure(self, block: int, pinning: bool) -> None:
        self.call("SetBlockDim", self.handle, block)
        self.call("SetPinningMemMode", self.handle, int(pinning))

    def square_dgemm(self, a: Array, b: Array, d: Array) -> None:
        """D = A B in row-major order, which is B A in cuBLAS's."""
        n = c_size_t(len(a))
        pa, pb, pd = (c_void_p(x.ctypes.data) for x in (a, b, d))
        one, zero = byref(c_double(1)), byref(c_double(0))
        self.call("Dgemm", self.handle, 0, 0, n, n, n, one, pb, n, pa, n, zero, pd, n)

    def close(self) -> None:
        self.call("Destroy", self.handle)

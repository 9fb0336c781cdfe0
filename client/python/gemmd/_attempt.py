"""Reading resident tensors, and bounds on their integers, while other clients write them.

A call's first attempt relies on what the client knows, and its requests demand the versions for
which that holds. After a conflict, an attempt reads snapshots and measures them. Only one that also
writes what it has read can then conflict again, and only because another client's write succeeded.
"""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Collection
from typing import Callable, TypeVar

from ._arrays import I32, I64, magnitude
from ._errors import ConflictError
from ._exchange import Exchange
from ._promotion import needs_bound
from ._tensor import Known, Tensor, amend, first_row, source_of
from ._transfer import get, pin

T = TypeVar("T")

_MAX_ATTEMPTS = 64


class Attempt:
    def __init__(self, exchange: Exchange, measuring: bool) -> None:
        self.exchange = exchange
        self.measuring = measuring
        self.written: dict[str, int | None] = {}  # The bounds of a batch's results so far.
        self._assumed = False

    def read(self, tensor: Tensor, bounded: bool) -> Tensor:
        """TENSOR as this attempt's requests name it, with a magnitude if it must be BOUNDED."""
        if tensor.name in self.written:
            return amend(tensor, magnitude=self.written[tensor.name])
        if self.measuring:
            tensor = pin(self.exchange, tensor)
        if not bounded or not needs_bound(tensor):
            return tensor
        if self.measuring:
            return amend(tensor, magnitude=self._measure(tensor))
        known, self._assumed = source_of(tensor).bound.known, True
        if not known:
            raise ConflictError("the tensor has not been measured")
        return amend(tensor, version=known.version, magnitude=known.magnitude)

    def demand_measuring(self) -> None:
        """Before refusing for a bound: start again, if measuring could lower it."""
        if self._assumed:
            raise ConflictError("a bound may be too high")

    def _measure(self, snapshot: Tensor) -> int:
        source = source_of(snapshot)
        known = source.bound.known
        if known and known.measured and known.version == source.version:
            return known.magnitude
        # Another client may have stored what the handle's own type cannot hold.
        largest = magnitude(
            get(self.exchange, amend(snapshot, dtype=I32 if source.dtype == I32 else I64))
        )
        if source.version and first_row(snapshot) is None:
            source.bound.known = Known(source.version, largest, True)
        return largest


def retry(exchange: Exchange, work: Callable[[Attempt], T], writes: Collection[str] = ()) -> T:
    """Attempt WORK, which WRITES those names, until nothing conflicts."""
    for count in range(_MAX_ATTEMPTS):
        scratch, began = set(exchange.scratch), time.monotonic()
        with contextlib.suppress(ConflictError):
            return work(Attempt(exchange, count > 0))
        exchange.snapshots = {k: v for k, v in exchange.snapshots.items() if k not in writes}
        still_pinned = {snapshot.name for snapshot in exchange.snapshots.values()}
        exchange.free_scratch(exchange.scratch - scratch - still_pinned)
        # Rivals' attempts take about as long as ours, so that is the unit of the back-off.
        longest_s = (time.monotonic() - began) * min(2**count - 1, 16)
        time.sleep(random.SystemRandom().uniform(0, min(longest_s, 1)))
    raise ConflictError(f"other clients wrote it in all {_MAX_ATTEMPTS} attempts: nothing was done")

"""The requests of an offloaded model. They demand the versions of its weights that it found."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Callable

import numpy as np
import torch

from .._arrays import Array, as_array, to_torch
from .._client import Client
from .._connection import Message
from .._errors import ConflictError, TooLargeError
from .._exchange import Exchange, Step, Upload
from .._tensor import Tensor


@dataclass(eq=False)
class Resident:
    tensor: Tensor
    version: int

    def __deepcopy__(self, _: object) -> Resident:
        return self

    def operand(self) -> Message:
        return {"name": self.tensor.name, "if_version": self.version}


class Link:
    """What the layers of one model share."""

    def __init__(self, client: Client) -> None:
        self.thread = threading.local()
        self._client = client
        self.max_steps: int = client.info()["limits"]["max_batch"]

    def __deepcopy__(self, _: object) -> Link:
        return self

    def compute(
        self, x: torch.Tensor, widths: list[int], plan: Callable[[Upload, list[Array]], list[Step]]
    ) -> list[torch.Tensor]:
        """Results of those WIDTHS, for which PLAN has steps from rows of X to the same rows."""
        count = x.shape[:-1].numel()
        rows = as_array(x, "input").reshape(count, x.shape[-1])
        results = [np.empty((*x.shape[:-1], width), rows.dtype) for width in widths]
        flat = [y.reshape(count, y.shape[-1]) for y in results]
        self.send_rows(count, lambda at: plan(Upload(rows[at], rows.dtype), [y[at] for y in flat]))
        return [to_torch(y) for y in results]

    def send_rows(self, count: int, plan: Callable[[slice], list[Step]]) -> None:
        """Send the steps that PLAN has for COUNT rows: for all at once, unless that is too much."""
        parts = [slice(0, count)] if count else []
        while parts:
            part = parts.pop()
            try:
                self._send(plan(part))
            except TooLargeError:
                if (middle := (part.start + part.stop) // 2) == part.start:
                    raise
                parts += slice(middle, part.stop), slice(part.start, middle)

    def _send(self, steps: list[Step]) -> None:
        def work(exchange: Exchange) -> None:
            first = steps[0]
            # A lone step is no batch, so that it can merge with other workers'.
            if len(steps) == 1 and exchange.fits(first.sent_bytes(), first.result_bytes()):
                exchange.call_step(first)
            else:
                exchange.call_batch(steps, {})

        if len(steps) > self.max_steps:
            raise TooLargeError(f"a layer takes {len(steps)} steps; see --max-batch")
        try:
            self._client._call(work)
        except ConflictError as error:
            raise ConflictError(
                "a weight was replaced, or the daemon restarted: build the model and offload it "
                f"again ({error})"
            ) from None

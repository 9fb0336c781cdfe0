"""A grouped product: `select` says which of b's matrices each row of a meets."""

from __future__ import annotations

from ._arrays import I32
from ._errors import InvalidError
from ._exchange import Exchange, Upload
from ._product import COLUMNS, K, Product, check_terms
from ._tensor import Tensor

_MATRICES = 1  # The label of b's first axis, which is never split.


class Grouped(Product):
    def shape(self) -> tuple[int, ...]:
        a, b, select = (self.values[key].shape for key in ("a", "b", "select"))
        if (dtype := self.values["select"].dtype).kind not in "iu" and 0 not in select:
            raise InvalidError(f"expected integers, not {dtype.name}", "select.dtype")
        if len(select) not in (1, 2):
            raise InvalidError(f"expected [m] or [m, t], not {select}", "select.shape")
        if len(b) != 3:
            raise InvalidError(f"with select, expected [e, k, n], not {b}", "b.shape")
        if a[:-1] not in (select, select[:1], (select[0], 1)[: len(select)]):
            wanted = "[m, k]" if len(select) == 1 else "[m, k] or [m, t, k]"
            raise InvalidError(f"select is {select}, so expected {wanted}, not {a}", "a.shape")
        if a[-1] != b[1]:
            raise InvalidError(f"a is {a} but b is {b}: inner sizes differ", "b.shape")
        return check_terms(self.values, (*select, b[2]))

    def check_elements(self) -> None:
        """Before the indices are narrowed to int32, and before any part of a split has run."""
        select, count = self.values["select"], self.values["b"].shape[0]
        if not isinstance(select, Tensor) and select.size:
            for index in (int(select.min()), int(select.max())):
                if not 0 <= index < count:
                    raise InvalidError(f"it has {index}, but b has {count} matrices", "select")
        super().check_elements()

    def labels(self, key: str) -> tuple[int, ...]:
        rows = tuple(range(COLUMNS - self.values["select"].ndim, COLUMNS))
        if key == "a":
            return (*rows[: self.values[key].ndim - 1], K)
        return {"b": (_MATRICES, K, COLUMNS), "select": rows}.get(key) or super().labels(key)

    def misread(self) -> list[str]:
        select = self.values["select"]
        return super().misread() + ["select"] * (isinstance(select, Tensor) and select.dtype != I32)

    def uploads(self) -> dict[str, Upload]:
        uploads = super().uploads()
        if "select" in uploads:
            uploads["select"].dtype = I32
        return uploads

    def too_deep(self, exchange: Exchange) -> bool:
        return False

"""deadline_ms: work that has not started in time is refused, and has no effect."""

import pytest

from traffic import filled, pipeline
from wire import array


@pytest.mark.parametrize("deadline_ms", [60_000, 2**64 - 1])
def test_a_distant_deadline_changes_nothing(client, deadline_ms):
    request = {"op": "gemm", "a": filled(2, 3), "b": filled(1, 3), "deadline_ms": deadline_ms}
    assert array(client.call(request)["d"]) == 6


def test_late_work_is_refused_and_later_work_goes_on(client):
    name = {"name": "deadline"}
    first, late, read, _ = pipeline(
        client,
        [
            {"op": "put", "tensor": filled(1), **name},
            {"op": "put", "tensor": filled(2), "deadline_ms": 0, **name},
            {"op": "get", "tensor": name},
            {"op": "free", **name},
        ],
    )
    assert first["ok"]
    assert (late["error"]["code"], late["error"]["field"]) == ("deadline", "deadline_ms")
    assert array(read["tensor"]) == 1

"""A two-layer network whose weights stay in the daemon. Usage: numpy_layers.py [URL]"""

import sys

import numpy as np

import gemmd

rng = np.random.default_rng(0)
w1, w2 = rng.standard_normal((256, 512)), rng.standard_normal((512, 10))
bias = rng.standard_normal(512)
batches = rng.standard_normal((8, 64, 256))

with gemmd.connect(sys.argv[1] if len(sys.argv) > 1 else None) as g:
    first, second = g.put(w1), g.put(w2)

    # All batches are in flight at once, and the hidden layer never leaves the daemon.
    hidden = [g.submit(x, first, bias=bias, activation="relu", keep=True) for x in batches]
    scores = np.stack([future.result() @ second for future in hidden])

np.testing.assert_allclose(scores, np.maximum(batches @ w1 + bias, 0) @ w2, atol=1e-8)
print(f"verified {scores.shape}")

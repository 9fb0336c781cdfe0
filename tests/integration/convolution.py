"""What conv2d should give, in NumPy alone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def convolve(x, w, stride=1, padding=0, dilation=1):
    (down, across), pad, gap = (np.broadcast_to(v, 2) for v in (stride, padding, dilation))
    padded = np.pad(x.astype("f8"), [(0, 0), (pad[0], pad[0]), (pad[1], pad[1]), (0, 0)])
    windows = sliding_window_view(padded, (np.array(w.shape[1:3]) - 1) * gap + 1, (1, 2))
    taps = windows[:, ::down, ::across, :, :: gap[0], :: gap[1]]
    return np.einsum("npqcrs,krsc->npqk", taps, w.astype("f8"))

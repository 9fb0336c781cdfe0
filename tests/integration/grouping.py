"""A grouped product in NumPy."""


def grouped(a, b, select):
    rows = a[:, None] if a.ndim == select.ndim else a
    return (rows[..., None, :] @ b[select])[..., 0, :]

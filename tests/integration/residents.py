"""Requests about resident tensors. A value is a name, an array or a tensor's description."""

from wire import tensor


def spell(value):
    if isinstance(value, str):
        return {"name": value}
    return value if isinstance(value, dict) else tensor(value)


def put(name, value, **keys):
    return {"op": "put", "name": name, "tensor": spell(value), **keys}


def get(value, **keys):
    return {"op": "get", "tensor": spell(value), **keys}


def free(name):
    return {"op": "free", "name": name}


def names(client):
    return [each["name"] for each in client.call({"op": "list"})["tensors"]]

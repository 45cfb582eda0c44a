"""Calls lovely on Python tensors."""

import ctypes
import json
import os

import torch

library = ctypes.PyDLL(os.environ["LOVELY_BRIDGE"])


def call(name, tensor, *arguments):
    function = getattr(library, "bridge_" + name)
    function.restype = ctypes.c_char_p
    return function(ctypes.c_void_p(tensor._cdata), *arguments).decode()


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def line(tensor, depth=0, color=False, precision=3):
    return call("line", tensor, depth, int(color), precision)


def summary(tensor):
    return strict_json(call("json", tensor))


def copy(tensor):
    library.bridge_copy.restype = ctypes.c_void_p
    return torch._C._wrap_tensor_impl(library.bridge_copy(ctypes.c_void_p(tensor._cdata)))


def describe(tensor):
    return strict_json(call("describe", tensor))


def values(tensor, precision=4, threshold=1000, edgeitems=3, linewidth=80, sci_mode=None):
    forced = -1 if sci_mode is None else int(sci_mode)
    return call("repr", tensor, precision, threshold, edgeitems, linewidth, forced)

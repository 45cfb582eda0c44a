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


def wrapped(impl):
    capsule = ctypes.pythonapi.PyCapsule_New
    capsule.restype = ctypes.py_object
    return torch._C._wrap_tensor_impl(capsule(ctypes.c_void_p(impl), None, None))


def line(tensor, depth=0, color=False, precision=3):
    return call("line", tensor, depth, int(color), precision)


def summary(tensor):
    return strict_json(call("json", tensor))


def copy(tensor):
    library.bridge_copy.restype = ctypes.c_void_p
    return wrapped(library.bridge_copy(ctypes.c_void_p(tensor._cdata)))


class RefusalError(Exception):
    pass


def load(path):
    """The tensors, the metadata, and the reasons for what was skipped."""
    library.bridge_loaded.restype = ctypes.c_void_p
    file = on_paths("open", path) or on_paths("read_all")
    if isinstance(file, str):
        raise RefusalError(file)
    tensors = {
        # Unlike `wrapped`, this takes sparse tensors.
        entry["name"]: torch.Tensor(cdata=library.bridge_loaded(index))
        for index, entry in enumerate(file["tensors"])
    }
    return tensors, file["metadata"], {item["name"]: item["reason"] for item in file["skipped"]}


def on_paths(name, *paths):
    function = getattr(library, "bridge_" + name)
    function.restype = ctypes.c_char_p
    text = function(*map(os.fsencode, paths)).decode()
    return strict_json(text) if text.startswith("{") else text


def as_arguments(tensors):
    names = (ctypes.c_char_p * len(tensors))(*(name.encode() for name in tensors))
    impls = (ctypes.c_void_p * len(tensors))(*(t._cdata for t in tensors.values()))
    return len(tensors), names, impls


def save(tensors, path):
    library.bridge_save(os.fsencode(path), *as_arguments(tensors))


def describe(tensor):
    return strict_json(call("describe", tensor))


def values(tensor, precision=4, threshold=1000, edgeitems=3, linewidth=80, sci_mode=None):
    forced = -1 if sci_mode is None else int(sci_mode)
    return call("repr", tensor, precision, threshold, edgeitems, linewidth, forced)


def trace(path, run, as_json=True):
    """The report of a DivergenceTracer, for which Python's own operators stand in for a port."""
    library.bridge_stop_tracing.restype = ctypes.c_char_p
    library.bridge_start_tracing(os.fsencode(path))
    try:
        run()
    finally:
        text = library.bridge_stop_tracing(int(as_json)).decode()
    return strict_json(text) if as_json else text


def record(model, path, run):
    """Writes the file of a Recorder that has the model's tensors under their names."""
    library.bridge_start_recording(*as_arguments(dict(model.named_parameters())))
    try:
        run()
    finally:
        library.bridge_stop_recording(os.fsencode(path))


def start_watching(tensorboard="", json_lines=""):
    library.bridge_start_watching(os.fsencode(tensorboard), os.fsencode(json_lines))


def watch(step, name, tensor):
    return strict_json(call("watch", tensor, step, os.fsencode(name)))


def layers(model, run, every_operator=False):
    """The report of a LayerTracer that has the model's tensors under their names."""
    library.bridge_stop_layers.restype = ctypes.c_char_p
    library.bridge_start_layers(*as_arguments(dict(model.named_parameters())), int(every_operator))
    try:
        run()
    finally:
        text = library.bridge_stop_layers().decode()
    return strict_json(text)


def load_llama(path, sizes, dtype):
    """Loads the port of examples/llama.hpp. `sizes` are the first fields of its Config."""
    numbers = (ctypes.c_int * 6)(*sizes)
    library.bridge_load_llama(os.fsencode(path), numbers, int(dtype == torch.bfloat16))


def check_llama(path, way, bug="", block=0, token=0, has_model=True):
    """The report on that port, with its "text"."""
    library.bridge_check_llama.restype = ctypes.c_char_p
    arguments = os.fsencode(path), way.encode(), bug.encode(), block, token, int(has_model)
    report, text = library.bridge_check_llama(*arguments).decode().split("\n", 1)
    return {**strict_json(report), "text": text}

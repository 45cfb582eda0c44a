"""Records a model's inputs and the output of each of its modules, for lovely::DivergenceTracer.

    with lovely_record.record(model, "reference.safetensors"):
        model(x)

It needs only torch and safetensors, so copy it wherever it is handy.
"""

from __future__ import annotations

import dataclasses
import fnmatch
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Union

import safetensors.torch
import torch

__all__ = ["record"]

Filter = Union[str, Iterable[str], Callable[[str], bool]]


@contextmanager
def record(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    include: Filter = "*",
    exclude: Filter = (),
) -> Iterator[None]:
    """Records what runs inside the block, and writes the file when the block ends without error.

    `include` and `exclude` choose modules by name. Each is a pattern such as "h.*.mlp", several of
    those, or a function. The model's own inputs and output are recorded too, but for parts of
    the output that `exclude` names, such as "output.1".

    Raises TypeError for a TorchScript module, which has no hooks, and RuntimeError if nothing ran.
    """
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("lovely_record.record: the model must be eager, but got TorchScript")
    # The wrapper that torch.compile returns would not run new hooks.
    if hasattr(model, "_orig_mod"):
        raise TypeError("lovely_record.record: the model must be eager, but got a compiled one")
    is_included, is_excluded = _predicate(include), _predicate(exclude)
    chosen = {
        name: module
        for name, module in model.named_modules()
        if name and is_included(name) and not is_excluded(name)
    }
    if not chosen and include != "*":
        raise ValueError(f"lovely_record.record: include must name a module, but got {include!r}")

    recording = _Recording(model)
    with ExitStack() as hooks:
        hooks.enter_context(model.register_forward_pre_hook(recording.add_inputs, with_kwargs=True))
        for name, module in [*chosen.items(), ("", model)]:
            # A scripted part shows in the output of the module around it.
            if not isinstance(module, torch.jit.ScriptModule):
                hook = partial(recording.add_output, _layer_name(name))
                hooks.enter_context(module.register_forward_hook(hook))
        hooks.enter_context(_without_fast_attention())
        yield
    if not recording.tensors:
        raise RuntimeError("lovely_record.record: the model must run in the block, but did not")
    if not recording.has_begun:
        message = "lovely_record: the inputs and the output are missing; call model(x), not forward"
        warnings.warn(message, stacklevel=3)
    tensors = {
        name: tensor
        for name, tensor in recording.tensors.items()
        if not (name.startswith("output.") and is_excluded(name) and not is_excluded("output"))
    }
    weights = [
        _weight_line(f"{_layer_name(name)}.{key}", weight)
        for name, module in chosen.items()
        for key, weight in [*module.named_parameters("", False), *_statistics(module)]
        if weight.is_floating_point() and _is_plain(weight) and weight.numel() > 0
    ]
    _save(tensors, "\n".join(weights), Path(path))


@contextmanager
def _without_fast_attention() -> Iterator[None]:
    """The fast path of nn.Transformer leaves zeros in padding, where a port computes values."""
    mha = getattr(torch.backends, "mha", None)
    with ExitStack() as undo:
        if mha is not None:
            undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            mha.set_fastpath_enabled(False)
        yield


class _Recording:
    def __init__(self, model: torch.nn.Module) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.has_begun = False
        self._calls: Counter[str] = Counter()
        dropouts = [m for m in model.modules() if "Dropout" in type(m).__name__]
        if any(dropout.training and getattr(dropout, "p", 0) for dropout in dropouts):
            warnings.warn("lovely_record: a dropout is active; call model.eval()", stacklevel=4)

    def add_inputs(self, _: object, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self.has_begun = True
        self._add("input", args)
        self._add("input", kwargs)

    def add_output(self, name: str, _module: object, _args: object, output: object) -> None:
        self._add(name, output)

    def _add(self, name: str, value: object) -> None:
        for path, tensor in _tensors_in(value, name):
            key = path
            while key in self.tensors:
                self._calls[path] += 1
                key = f"{path}#{self._calls[path] + 1}"
            self.tensors[key] = _copy(tensor)


def _predicate(choice: Filter) -> Callable[[str], bool]:
    if callable(choice):
        return choice
    patterns = [choice] if isinstance(choice, str) else list(choice)
    return lambda name: any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _layer_name(name: str) -> str:
    """Keeps a module apart from the names of the model's own inputs and output."""
    if not name:
        return "output"
    is_reserved = name.split(".")[0] in ("input", "__metadata__") or name == "output"
    return f"model.{name}" if is_reserved else name


def _tensors_in(value: object, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    items: Iterable[tuple[object, object]] = ()
    if isinstance(value, torch.Tensor):
        if not value.is_meta:
            yield path, value
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, (tuple, list)):
        items = zip(getattr(value, "_fields", range(len(value))), value)
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    for key, item in items:
        yield from _tensors_in(item, f"{path}.{key}")


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_meta and not tensor.is_nested


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """A dense copy on the host, which later in-place operators cannot change."""
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = torch.nested.to_padded_tensor(tensor, 0.0)
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    # The format has no complex128.
    dtype = torch.complex64 if tensor.is_complex() else tensor.dtype
    plain = tensor.to_dense().resolve_conj().resolve_neg()
    return plain.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def _statistics(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """The buffers that a port must load. It computes most others, such as masks, for itself."""
    return [item for item in module.named_buffers("", False) if item[0].startswith("running_")]


def _sample(tensor: torch.Tensor) -> str:
    """The first 16 values of the sample that detail/divergence/sample.hpp takes."""
    count = tensor.numel()
    spread = [((i + 1) * 2654435769 % 2**32) * count >> 32 for i in range(16)]
    places = torch.tensor(spread if count > 64 else range(min(count, 16)), device=tensor.device)
    values = tensor.detach().reshape(-1)[places].cpu().double().tolist()
    return " ".join([str(len(values)), *(f"{value:.9g}" for value in values)])


def _weight_line(name: str, weight: torch.Tensor) -> str:
    transposed = _sample(weight.t()) if weight.dim() == 2 else "0"
    epsilon = torch.finfo(weight.dtype).eps
    return f"{weight.numel()} {epsilon} {_sample(weight)} {transposed} {' '.join(name.split())}"


def _save(tensors: dict[str, torch.Tensor], weights: str, path: Path) -> None:
    # The header has no order, so each tensor's rank among the sorted names is written down.
    ranks = {name: rank for rank, name in enumerate(sorted(tensors))}
    order = " ".join(str(ranks[name]) for name in tensors)
    metadata = {"format": "pt", "lovely.order": order, "lovely.weights": weights}
    # A program that has the old file mapped keeps it, and a failure leaves it whole.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / "draft"
        draft.touch()
        usual_mode = draft.stat().st_mode
        safetensors.torch.save_file(tensors, draft, metadata)
        draft.chmod(usual_mode)
        draft.replace(path)

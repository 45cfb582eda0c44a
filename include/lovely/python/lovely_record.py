"""Records what a model computes, for lovely::DivergenceTracer.

    with lovely_record.record(model, "reference.safetensors"):
        model(x)

It needs only torch and safetensors. lovely's docs/porting.md describes the file.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import fnmatch
import inspect
import itertools
import math
import numbers
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial, wraps
from pathlib import Path
from typing import Any, Union

import safetensors.torch
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional

__all__ = ["record"]

Filter = Union[str, Iterable[str], Callable[[str], bool]]
Named = list[tuple[str, torch.Tensor]]

_PLAIN = (type(None), numbers.Number, str, bytes, enum.Enum, type, torch.dtype, torch.device)
# These are the kDepths of detail/divergence/masks.hpp.
_DEPTHS = (20, 40, 60, 80, 200, 400, 800, 4e3, 8e3, 3e4, 6e4, 1e8)
# These are the constants of detail/divergence/fingerprints.hpp and scores.hpp.
_PRIME, _BASE, _DEGREE = 2**31 - 1, 48271, 101
_LEAST_FILL, _UNKNOWN_FILL = 80, 100
# PyTorch has this from 2.3.
_is_compiling = getattr(torch.compiler, "is_compiling", lambda: False)


@contextmanager
def record(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    include: Filter = "*",
    exclude: Filter = (),
    noise: torch.dtype | None = None,
) -> Iterator[None]:
    """Records what runs inside the block, and writes the file when the block ends without error.

    `include` and `exclude` choose modules by name. Each is a pattern such as "h.*.mlp", several of
    those, or a function. The model's own inputs and output are recorded too, but for parts of
    the output that `exclude` names, such as "output.1". So are the gradients and the updates of
    its parameters, and what `generate` returns.

    With `noise`, torch.bfloat16 or torch.float16, a copy of the model repeats each pass in that
    dtype, which tells the tracer how large each layer's rounding is.

    Raises TypeError for a TorchScript module, which has no hooks, and RuntimeError if nothing ran.
    """
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("lovely_record.record: the model must be eager, but got TorchScript")
    # The wrapper that torch.compile returns would not run new hooks.
    if hasattr(model, "_orig_mod"):
        raise TypeError("lovely_record.record: the model must be eager, but got a compiled one")
    if noise not in (None, torch.bfloat16, torch.float16):
        rule = "noise must be torch.bfloat16 or torch.float16"
        raise ValueError(f"lovely_record.record: {rule}, but got {noise!r}")
    is_included, is_excluded = _predicate(include), _predicate(exclude)
    chosen = {
        name: module
        for name, module in model.named_modules()
        if name and is_included(name) and not is_excluded(name)
    }
    if not chosen and include != "*":
        raise ValueError(f"lovely_record.record: include must name a module, but got {include!r}")

    recording = _Recording(model, chosen, noise)
    with ExitStack() as undo:
        recording.start(undo)
        _compute_plainly(undo)
        yield
    recording.end_step()
    if not recording.tape.items:
        raise RuntimeError("lovely_record.record: the model must run in the block, but did not")
    for message in recording.warnings():
        warnings.warn(f"lovely_record: {message}", stacklevel=3)
    tensors = {
        name: tensor
        for name, tensor in recording.tensors()
        if not (name.startswith("output.") and not is_excluded("output"))
        or not (is_excluded(name) or is_excluded(name.split("#")[0]))
    }
    metadata = {"lovely.weights": recording.weights, "lovely.masks": recording.masks.text()}
    if recording.tape.unrecorded:
        metadata["lovely.unrecorded"] = "\n".join(recording.tape.unrecorded)
    _save(tensors, metadata, Path(path))


def _compute_plainly(undo: ExitStack) -> None:
    """Switches off TF32, and the fast path of nn.Transformer, which leaves zeros in padding."""
    backends = torch.backends

    def change(owner: object, name: str, value: object) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    # These refuse to answer once the program has used the settings for each operator.
    with suppress(RuntimeError):
        if backends.cudnn.allow_tf32:
            change(backends.cudnn, "allow_tf32", False)
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            undo.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    for backend in (backends.cuda, backends.cudnn, backends.mkldnn):
        for operator in (getattr(backend, name, None) for name in ("matmul", "conv", "rnn")):
            if getattr(operator, "fp32_precision", "") in ("tf32", "bf16"):
                change(operator, "fp32_precision", "ieee")
    if (mha := getattr(backends, "mha", None)) is not None:
        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)


class _Tape:
    """Copies of tensors in their order. A name that is taken gets a number."""

    def __init__(self) -> None:
        self.items: Named = []
        self.unrecorded: dict[str, None] = {}
        self._counts: Counter[str] = Counter()

    def copies(self, name: str, value: object, *, with_caches: bool = False) -> Named:
        found = []
        for path, leaf in _leaves_in(value, name, with_caches):
            if not isinstance(leaf, torch.Tensor) or leaf.is_meta:
                self.unrecorded[f"{path}, of type {type(leaf).__name__}"] = None
                continue
            self._counts[path] += 1
            count = self._counts[path]
            found.append((path if count == 1 else f"{path}#{count}", _copy(leaf)))
        return found

    def add(self, name: str, value: object, *, with_caches: bool = False) -> None:
        self.items += self.copies(name, value, with_caches=with_caches)

    def hook_outputs(self, model: torch.nn.Module, names: Iterable[str], undo: ExitStack) -> None:
        for name in [*names, ""]:
            module = model.get_submodule(name)
            # A scripted part shows in the output of the module around it.
            if not isinstance(module, torch.jit.ScriptModule):
                undo.enter_context(module.register_forward_hook(partial(self._add_output, name)))

    def _add_output(self, name: str, _module: object, _args: object, output: object) -> None:
        # Checkpointing repeats a part of the pass inside the backward pass.
        if not _is_in_backward():
            self.add(_layer_name(name), output)


class _Kind(enum.IntEnum):
    """What a tensor is to an attention. detail/divergence/attention.hpp explains each."""

    ALLOCATED, OTHER, ACTIVATION, SHARES, SCORES = range(5)


@dataclasses.dataclass
class _Step:
    """What an operator is to an attention. The kind and the fill are those of its results."""

    kind: _Kind
    fill: float = math.inf
    is_attention: bool = False
    may_hide_one: bool = False


class _Finder:
    """Finds the attentions by the rules of detail/divergence/attention.hpp."""

    def __init__(self) -> None:
        self._makers: dict[StorageWeakRef, _Step] = {}
        self._latest = "layer"
        self._layer_width = self._shares_size = -1

    def note(self, tensors: Iterable[torch.Tensor], step: _Step) -> None:
        self._makers.update((_memory_of(t), step) for t in tensors if _is_plain(t))

    def forget_freed(self) -> None:
        self._makers = {key: step for key, step in self._makers.items() if not key.expired()}

    def maker_of(self, t: torch.Tensor) -> _Step:
        maker = self._makers.get(_memory_of(t)) if _is_plain(t) and t.is_floating_point() else None
        return maker or _Step(_Kind.OTHER)

    def step_of(self, name: str, given: list[Any], result: object, is_kernel: bool) -> _Step:
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        if "empty" in name:
            return _Step(_Kind.ALLOCATED)
        if not tensors or name.endswith("_like") or name.startswith("new_"):
            return _Step(_Kind.OTHER)
        # These take only the dtype or the shape of their second tensor.
        tensors = tensors[:1] if name == "to" or name.endswith("_as") else tensors
        makers = [self.maker_of(t) for t in tensors]
        step = _Step(max(each.kind for each in makers), min(each.fill for each in makers))
        is_product = name.strip("_").endswith(("mm", "matmul", "einsum"))
        if name in ("softmax", "special_softmax"):
            return self._of_softmax(step, tensors[0])
        if _has_any(name, "attention", "attn"):
            return _Step(_Kind.ACTIVATION, is_attention=True)
        if name.startswith(("linear", "conv", "lstm", "gru", "rnn")):
            return self._of_layer(step, tensors[0], result, name.startswith("conv"))
        if is_kernel:
            is_active = step.kind >= _Kind.ACTIVATION
            return _Step(_Kind.ACTIVATION if is_active else _Kind.OTHER, may_hide_one=is_active)
        if is_product and any(map(_is_matrix_of_weights, tensors[-2:])):
            taken = tensors[-2:][0 if _is_matrix_of_weights(tensors[-1]) else -1]
            return self._of_layer(step, taken, result, False)
        kinds = [each.kind for each in makers]
        if is_product:
            return self._of_product(step, tensors, kinds)
        return self._of_other(step, name, given, tensors, kinds)

    def _of_softmax(self, step: _Step, scores: torch.Tensor) -> _Step:
        is_of_layer = self._latest == "conv" or scores.shape[-1:] == (self._layer_width,)
        is_additive = self._latest == "layer" and self._layer_width == 1
        is_wide = scores.dim() >= 3 and (step.kind == _Kind.SCORES or not is_of_layer)
        if self._latest != "product" and not is_additive and not is_wide:
            return _Step(_Kind.ACTIVATION)
        self._shares_size = scores.numel()
        return _Step(_Kind.SHARES, is_attention=True)

    def _of_layer(self, step: _Step, taken: torch.Tensor, result: object, is_conv: bool) -> _Step:
        self._latest, self._shares_size = "conv" if is_conv else "layer", -1
        if not is_conv and (results := _tensors_in([result])):
            self._layer_width = results[0].size(-1) if results[0].dim() else 1
        if self.maker_of(taken).kind > _Kind.ACTIVATION:
            self.note([taken], _Step(_Kind.ACTIVATION))
        return _Step(_Kind.ACTIVATION, may_hide_one=step.kind < _Kind.ACTIVATION)

    def _of_product(self, step: _Step, tensors: list[torch.Tensor], kinds: list[_Kind]) -> _Step:
        self._latest, self._shares_size = "product", -1
        if min(kinds[-2:]) < _Kind.ACTIVATION:
            return _Step(min(step.kind, _Kind.ACTIVATION))
        if max(kinds[-2:]) > _Kind.ACTIVATION:
            return _Step(_Kind.ACTIVATION, is_attention=max(kinds[-2:]) == _Kind.SCORES)
        has_bias = len(kinds) > 2 and kinds[0] != _Kind.ALLOCATED
        return _Step(_Kind.SCORES, min(step.fill, _fill_in(tensors[0]) if has_bias else math.inf))

    def _of_other(
        self,
        step: _Step,
        name: str,
        given: list[Any],
        tensors: list[torch.Tensor],
        kinds: list[_Kind],
    ) -> _Step:
        step.is_attention = name == "sum" and tensors[0].numel() == self._shares_size
        step.may_hide_one = _Kind.ALLOCATED in kinds and _has_any(name, "add", "mul")
        selects = _has_any(name, "fill", "where", "put", "setitem")
        if name.startswith("embedding"):
            return _Step(_Kind.ACTIVATION)
        if step.kind == _Kind.SHARES:
            has_mask = sum(t.numel() > 1 for t in tensors) > 1 and (selects or "mul" in name)
            if has_mask or name.startswith("tri"):
                return _Step(_Kind.SCORES)
        elif step.kind == _Kind.SCORES and (selects or _has_any(name, "add", "sub")):
            scores = [t for t, kind in zip(tensors, kinds) if kind == _Kind.SCORES]
            # Only the last argument of an assignment is a value.
            values = given[-1:] if "setitem" in name else given
            biases = (each for each in values if not any(each is t for t in scores))
            step.fill = min([step.fill, *map(_fill_in, biases)])
        return step


class _Masks(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Counts the keys that each query of an attention sees, as detail/divergence/masks.hpp does."""

    def __init__(self, tape: _Tape) -> None:
        super().__init__()
        self.finder = _Finder()
        self._tape = tape
        # The counts of each attention, and the place on the tape of the tensor after it.
        self._found: list[tuple[str, int]] = []

    def text(self) -> str:
        names = [name for name, _ in self._tape.items]
        return "\n".join(f"{counts}\t{names[at]}" for counts, at in self._found if at < len(names))

    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        result = function(*args, **(kwargs or {}))
        if not _is_compiling() and result is not NotImplemented:
            # A nested tensor may have no sizes, and a wrapper no storage.
            with suppress(RuntimeError), torch.no_grad():
                self._follow(function, args, kwargs or {}, result)
        return result

    def _follow(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: object,
    ) -> None:
        name = getattr(function, "__name__", "")
        library = str(getattr(function, "__module__", ""))
        is_kernel = library.startswith("torch._ops.") and library != "torch._ops.aten"
        given = _flat([*args, *(value for key, value in kwargs.items() if key != "out")])
        results = _tensors_in(args[:1] if name == "__setitem__" else [result])
        if not results and not is_kernel:
            return
        step = self.finder.step_of(name, given, result, is_kernel)
        tensors = _tensors_in(given)
        if step.is_attention and all(each.numel() > 0 for each in tensors[:2]):
            self._add(function, args, kwargs)
        elif step.may_hide_one:
            self._found.append(("?", len(self._tape.items)))
        # A view leaves its memory as it was.
        writes = name.startswith(("__setitem", "__i")) if name[:2] == "__" else name[-1:] == "_"
        kept = set() if writes else {_memory_of(t) for t in tensors if _is_plain(t)}
        self.finder.note((t for t in results if _is_plain(t) and _memory_of(t) not in kept), step)

    def _add(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        # No counts stand for an attention that cannot be read, as a kernel's or a nested one.
        counts = ""
        with suppress(RuntimeError, TypeError, LookupError, ArithmeticError):
            if function.__name__ == "scaled_dot_product_attention":
                counts = _counts_of_fused(*args, **kwargs)
            elif function is functional.multi_head_attention_forward:
                given = inspect.signature(function).bind(*args, **kwargs)
                given.apply_defaults()
                counts = _counts_of_multi_head(given.arguments)
            elif function.__name__.endswith("softmax"):
                named = {**dict(zip(("input", "dim"), args)), **kwargs}
                scores = named["input"].movedim(named.get("axis", named.get("dim")), -1)[None]
                maker = self.finder.maker_of(named["input"])
                fill = maker.fill if maker.kind == _Kind.SCORES else _UNKNOWN_FILL
                counts = _count_keys(scores.split(_queries_at_once(scores.shape), -2), fill)
        self._found.append((counts, len(self._tape.items)))


def _has_any(name: str, *parts: str) -> bool:
    return any(part in name for part in parts)


def _flat(values: Iterable[object]) -> list[Any]:
    return [t for each in values for t in (each if isinstance(each, (list, tuple)) else [each])]


def _tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    return [each for each in _flat(values) if isinstance(each, torch.Tensor)]


def _memory_of(t: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(t.untyped_storage())


def _fill_in(value: object) -> float:
    """The least by which it may mask some scores, as in detail/divergence/scores.hpp."""
    if not isinstance(value, (torch.Tensor, int, float)):
        return math.inf
    bias = torch.atleast_2d(torch.as_tensor(value))
    if bias.dtype == torch.bool or bias.numel() == 0:
        return math.inf
    bias = bias.float()
    constant = bias.max() * (bias.max() == bias.min())
    steps = [each.abs() for each in (bias.diff(), bias[..., 0].diff(), constant) if each.numel()]
    return float(min(each.where(each >= _LEAST_FILL, math.inf).min() for each in steps))


def _is_matrix_of_weights(t: torch.Tensor) -> bool:
    return t.dim() <= 2 and isinstance(t if t._base is None else t._base, torch.nn.Parameter)


def _queries_at_once(shape: Sequence[int]) -> int:
    return max(2**22 * shape[-2] // math.prod(shape), 1)


def _count_keys(parts: Iterable[torch.Tensor], fill: float) -> str:
    """Each part has the scores of the next few queries, and ends with those and the keys."""
    by_row, prints, viewers, largest = [], [], torch.zeros((), dtype=torch.long), 0.0
    for part in parts:
        scores = part.float().reshape(-1, *part.shape[-2:])
        top = scores.amax(-1, keepdim=True)
        bands = torch.bucketize((top - scores).contiguous(), scores.new_tensor(_DEPTHS))
        is_open = top > -_DEPTHS[-1]
        bands = bands.where(is_open, len(_DEPTHS))
        largest = max(largest, top.where(is_open, 0).abs().max().item())
        ones, count = torch.ones_like(bands), len(_DEPTHS) + 1
        blank = bands.new_zeros(*top.shape[:2], count)
        by_row.append(blank.scatter_add(2, bands, ones).cpu())
        by_key = bands.new_zeros(count, bands.size(2))
        viewers = viewers + by_key.scatter_add(0, bands.flatten(0, 1), ones.flatten(0, 1)).cpu()
        factors, powers = map(bands.new_tensor, _print_terms(len(bands), bands.size(2)))
        sums = blank.scatter_add(2, bands, powers.expand_as(bands)) % _PRIME
        prints.append((sums * factors[:, None, None] % _PRIME).sum(0).cpu() % _PRIME)
    seen, by_query = torch.cat(by_row, 1).cumsum(2), torch.cat(prints)
    texts = [
        _band_text(seen[..., band], viewers[band], by_query[:, band])
        if band == 0 or viewers[band].any()
        else ""
        for band in range(len(_DEPTHS))
    ]
    return ";".join([f"{min(largest, _DEPTHS[-1]):.0f} {min(fill, _DEPTHS[-1]):.0f}", *texts, ""])


@lru_cache(8)
def _print_terms(heads: int, keys: int) -> tuple[list[int], list[int]]:
    """Each head's factor and each key's power, as in detail/divergence/fingerprints.hpp."""
    ends = [pow(head, _DEGREE, _PRIME) for head in range(heads + 1)]
    scale = pow(heads, _PRIME - _DEGREE, _PRIME)
    factors = [(ends[head + 1] - ends[head]) * scale % _PRIME for head in range(heads)]
    return factors, [pow(_BASE, key, _PRIME) for key in range(keys)]


def _band_text(seen: torch.Tensor, viewers: torch.Tensor, prints: torch.Tensor) -> str:
    """`seen` counts keys for each head and query, and `viewers` counts rows for each key."""
    counts, queries = seen.flatten().tolist(), seen.size(1)
    query_of: dict[int, int] = {}
    for count, query in {(count, row % queries) for row, count in enumerate(counts)}:
        query_of[count] = -1 if count in query_of or queries == 1 else query
    tallies = [(count, rows, query_of[count]) for count, rows in sorted(Counter(counts).items())]
    runs = [(len(list(run)), rows) for rows, run in itertools.groupby(viewers.tolist())]
    words = [*itertools.chain(*tallies), "|", *itertools.chain(*runs), "|", *prints.tolist()]
    return " ".join(map(str, words))


def _counts_of_fused(
    query: torch.Tensor,
    key: torch.Tensor,
    value: object = None,
    attn_mask: Any = None,  # noqa: ANN401
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> str:
    """Takes the arguments of scaled_dot_product_attention."""
    queries, keys = query.size(-2), key.size(-2)
    last_key = torch.arange(queries, device=query.device)[:, None]
    # A CausalBias has no values, only a corner at which its diagonal starts.
    if (variant := getattr(attn_mask, "variant", None)) is not None:
        attn_mask, is_causal = None, True
        last_key += keys - queries if variant.name == "LOWER_RIGHT" else 0
    if enable_gqa:
        key = key.repeat_interleave(query.size(-3) // key.size(-3), -3)
    key = key.float().mT * (query.size(-1) ** -0.5 if scale is None else scale)
    step = _queries_at_once((*query.shape[:-1], keys))

    def scores_of(rows: slice) -> torch.Tensor:
        scores = query[..., rows, :].float() @ key
        if attn_mask is not None:
            mask = attn_mask.expand(*attn_mask.shape[:-2], queries, keys)
            scores = scores + _as_bias(mask[..., rows, :])
        if is_causal:
            scores = scores + _as_bias(torch.arange(keys, device=query.device) <= last_key[rows])
        return scores

    parts = (scores_of(slice(first, first + step)) for first in range(0, queries, step))
    return _count_keys(parts, _fill_in(attn_mask))


def _as_bias(mask: torch.Tensor) -> torch.Tensor:
    """True stands for a key that is seen."""
    return torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask


def _counts_of_multi_head(given: dict[str, Any]) -> str:
    """Takes the arguments of multi_head_attention_forward, whose tokens come before the batch."""
    is_split, heads = given["use_separate_proj_weight"], given["num_heads"]

    def projected(name: str, part: int) -> torch.Tensor:
        weight = (
            given[f"{name[0]}_proj_weight"] if is_split else given["in_proj_weight"].chunk(3)[part]
        )
        bias = given["in_proj_bias"]
        tokens = functional.linear(
            given[name], weight, bias if bias is None else bias.chunk(3)[part]
        )
        return tokens.reshape(len(tokens), -1, heads, tokens.size(-1) // heads).permute(1, 2, 0, 3)

    query, key = projected("query", 0), projected("key", 1)
    bias = torch.zeros(key.size(2), device=key.device)
    for name in ("attn_mask", "key_padding_mask"):
        if (mask := given[name]) is not None:
            mask = _as_bias(~mask if mask.dtype == torch.bool else mask)
            if name == "key_padding_mask":
                mask = mask.reshape(-1, 1, 1, key.size(2))
            bias = bias + (mask.unflatten(0, (-1, heads)) if mask.dim() == 3 else mask)
    # Two options each add a key, which every query sees.
    added = [] if given["bias_k"] is None else [given["bias_k"].reshape(heads, 1, -1)]
    added += [key.new_zeros(1)] if given["add_zero_attn"] else []
    key = torch.cat([key, *(each.expand_as(key[:, :, :1]) for each in added)], 2)
    return _counts_of_fused(query, key, attn_mask=functional.pad(bias, (0, len(added))))


class _Twin:
    """A copy of the model in 16 bits, which repeats each call on the same inputs."""

    def __init__(self, model: torch.nn.Module, dtype: torch.dtype) -> None:
        self.model = copy.deepcopy(model)
        self.tape = _Tape()
        self.dtype = dtype
        # A buffer that is not saved, such as the frequencies of positions, keeps its precision.
        for tensor in self.model.state_dict(keep_vars=True).values():
            if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
                tensor.data = tensor.data.to(dtype)
        # Each cache or tensor that the model has returned, with its state then, and the twin's.
        self._counterparts: dict[int, tuple[object, object, object]] = {}
        self._pending: list[tuple[object, object]] = []
        self._output: object = None

    def run(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self._pending = []
        own_args, own_kwargs = self._converted((args, kwargs))
        with torch.no_grad(), torch.random.fork_rng(devices=_gpus_in_use()):
            self._output = self.model.get_submodule(name)(*own_args, **own_kwargs)

    def note_output(self, output: object) -> None:
        """What is fed back then carries the twin's own noise, as it does in a port."""
        pairs = zip(_leaves_in(output, "", False, True), _leaves_in(self._output, "", False, True))
        found = self._pending + [(ours, own) for (_, ours), (_, own) in pairs]
        self._counterparts = {id(ours): (ours, _state_of(ours), own) for ours, own in found}

    def add_cache(self, name: str, cache: object) -> None:
        if id(cache) in self._counterparts:
            self.tape.add(name, self._counterparts[id(cache)][2], with_caches=True)

    def _converted(self, value: object) -> Any:  # noqa: ANN401
        memo: dict[int, object] = {}
        for _, leaf in _leaves_in(value, "", False, True):
            _, state, own = self._counterparts.get(id(leaf), (None, None, None))
            if own is None or state != _state_of(leaf):
                parts = (part for _, part in _leaves_in(leaf, "", True))
                casts = {id(t): self._cast(t) for t in parts if isinstance(t, torch.Tensor)}
                own = copy.deepcopy(leaf, casts) if casts or _is_cache(leaf) else leaf
            memo[id(leaf)] = own
            if _is_cache(leaf):
                self._pending.append((leaf, own))
        return copy.deepcopy(value, memo)

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(dtype, copy=True)


class _Recording:
    def __init__(
        self, model: torch.nn.Module, chosen: dict[str, torch.nn.Module], noise: torch.dtype | None
    ) -> None:
        self.tape = _Tape()
        self.masks = _Masks(self.tape)
        self._in_pass = ExitStack()
        self.weights = "\n".join(
            _weight_line(f"{_layer_name(name)}.{key}", weight)
            for name, module in chosen.items()
            for key, weight in [*module.named_parameters("", False), *_statistics(module)]
            if not torch.nn.parameter.is_lazy(weight)
            if weight.is_floating_point() and _is_plain(weight) and weight.numel() > 0
        )
        self._model, self._chosen = model, chosen
        self._twin = _Twin(model, noise) if noise is not None else None
        self._depth = 0
        self._has_begun = False
        self._in_generate = False
        self._random_state: list[torch.Tensor] = []
        self._is_random = False
        # Each cache with its name, and the place after the last pass that returned it.
        self._caches: dict[int, tuple[object, str, int]] = {}
        # The running statistics and the parameters as they were before the step.
        self._before = self._statistics_now()
        self._with_gradient: set[str] = set()
        dropouts = [m for m in model.modules() if "Dropout" in type(m).__name__]
        self._has_dropout = any(each.training and getattr(each, "p", 0) for each in dropouts)
        if self._has_dropout:
            warnings.warn("lovely_record: a dropout is active; call model.eval()", stacklevel=4)

    def start(self, undo: ExitStack) -> None:
        undo.push(self._in_pass)
        self.tape.hook_outputs(self._model, self._chosen, undo)
        if self._twin:
            self._twin.tape.hook_outputs(self._twin.model, self._chosen, undo)
        for name, module in self._model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                enter, leave = partial(self._enter, name), partial(self._leave, name)
                undo.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                undo.enter_context(module.register_forward_hook(leave, always_call=True))
        for name, parameter in self._model.named_parameters():
            if parameter.requires_grad and not torch.nn.parameter.is_lazy(parameter):
                # The node that adds to `.grad` lives only while it is held.
                with torch.inference_mode(False), torch.enable_grad():
                    node = parameter.view_as(parameter).grad_fn.next_functions[0][0]
                undo.callback(id, node)
                undo.enter_context(node.register_prehook(partial(self._add_gradient, name)))
        # Neither of these has a hook.
        undo.callback(setattr, torch.autograd, "backward", torch.autograd.backward)
        torch.autograd.backward = self._with_loss(torch.autograd.backward)
        if callable(getattr(self._model, "generate", None)):
            own = vars(self._model)
            if "generate" in own:
                undo.callback(own.update, generate=own["generate"])
            else:
                undo.callback(own.pop, "generate")
            own["generate"] = self._with_result(self._model.generate)

    def end_step(self) -> None:
        """Records how the parameters have changed since their gradients came, if any has."""
        if not self._with_gradient:
            return
        parameters = dict(self._model.named_parameters())
        now = self._statistics_now() | {name: _copy(each) for name, each in parameters.items()}
        changed = {name for name, old in self._before.items() if not now[name].equal(old)}
        if changed.isdisjoint(parameters):
            return
        for name in [*parameters, *(name for name in self._before if name not in parameters)]:
            if name in changed or name in self._with_gradient:
                wide = torch.promote_types(now[name].dtype, torch.float32)
                self.tape.add(f"update:{name}", now[name].to(wide) - self._before[name].to(wide))
        self._before = self._statistics_now()
        self._with_gradient.clear()
        if self._twin:
            self._twin.model.load_state_dict(self._model.state_dict())

    def warnings(self) -> Iterator[str]:
        if not self._has_begun:
            yield "the inputs and the output are missing; call model(x), not forward"
        if self._is_random and not self._has_dropout:
            yield "the model drew random numbers, as a dropout does; call model.eval()"
        if self.tape.unrecorded:
            yield "it cannot record " + "; ".join(self.tape.unrecorded)

    def tensors(self) -> Named:
        items = list(self.tape.items)
        # A cache grows with each pass, so it is recorded only as the last one has left it.
        for cache, name, place in sorted(self._caches.values(), key=lambda found: -found[2]):
            items[place:place] = self.tape.copies(f"cache:{name}", cache, with_caches=True)
            if self._twin:
                self._twin.add_cache(f"cache:{name}", cache)
        if self._twin:
            known = dict(items)
            prefix = str(self._twin.dtype).removeprefix("torch.")
            items += [
                (f"{prefix}:{name}", tensor)
                for name, tensor in self._twin.tape.items
                if tensor.is_floating_point() and name in known
            ]
        return items

    def _enter(
        self, name: str, _module: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        self._depth += 1
        if self._depth > 1 or _is_in_backward():
            return
        self.end_step()
        self._has_begun |= not name
        # An encoder runs before the model's own first pass.
        if not name or self._in_generate:
            prefix = f"input.{name}" if name else "input"
            for key, value in [*enumerate(args), *kwargs.items()]:
                self.tape.add(f"{prefix}.{key}", value, with_caches=id(value) not in self._caches)
        if self._twin:
            self._twin.run(name, args, kwargs)
        self._random_state = _random_state()
        self.masks.finder.forget_freed()
        inputs = (leaf for _, leaf in _leaves_in((args, kwargs), "", True))
        self.masks.finder.note(_tensors_in(inputs), _Step(_Kind.ACTIVATION))
        self._in_pass.enter_context(self.masks)

    def _leave(self, name: str, _module: object, _args: object, output: object) -> None:
        self._depth -= 1
        if self._depth > 0 or _is_in_backward():
            return
        self._in_pass.close()
        self._is_random |= not all(map(torch.equal, self._random_state, _random_state()))
        if self._twin:
            self._twin.note_output(output)
        for path, leaf in _leaves_in(output, "output", False, True) if not name else ():
            if _is_cache(leaf):
                self._caches[id(leaf)] = (leaf, path, len(self.tape.items))

    def _add_gradient(self, name: str, gradients: tuple[torch.Tensor | None]) -> None:
        if not self._with_gradient:
            self._before |= {key: _copy(each) for key, each in self._model.named_parameters()}
        self._with_gradient.add(name)
        self.tape.add(f"grad:{name}", gradients[0])

    def _statistics_now(self) -> dict[str, torch.Tensor]:
        return {
            f"{name}.{key}".lstrip("."): _copy(buffer)
            for name, module in self._model.named_modules()
            for key, buffer in _statistics(module)
            if not torch.nn.parameter.is_lazy(buffer)
        }

    def _with_loss(self, backward: Callable[..., None]) -> Callable[..., None]:
        @wraps(backward)
        def recorded(tensors: object, *args: object, **kwargs: object) -> None:
            if isinstance(tensors, torch.Tensor) and tensors.numel() == 1 and not _is_in_backward():
                self.tape.add("backward:loss", tensors)
            backward(tensors, *args, **kwargs)

        return recorded

    def _with_result(self, generate: Callable[..., object]) -> Callable[..., object]:
        @wraps(generate)
        def recorded(*args: object, **kwargs: object) -> object:
            self._in_generate = True
            try:
                result = generate(*args, **kwargs)
            finally:
                self._in_generate = False
            self.tape.add("returned:generate", result)
            return result

        return recorded


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def _gpus_in_use() -> list[int]:
    return list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []


def _random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, _gpus_in_use())]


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


def _is_cache(value: object) -> bool:
    is_container = isinstance(value, (Mapping, tuple, torch.Tensor))
    return not is_container and any("Cache" in base.__name__ for base in type(value).__mro__)


def _state_of(value: object) -> list[tuple[int, int]]:
    """It changes when the program replaces or writes a tensor of the value."""
    tensors = (leaf for _, leaf in _leaves_in(value, "", True) if isinstance(leaf, torch.Tensor))
    return [(id(t), 0 if t.is_inference() else t._version) for t in tensors]


def _leaves_in(
    value: object, path: str, opens_caches: bool, yields_caches: bool = False, depth: int = 0
) -> Iterator[tuple[str, object]]:
    """The tensors in a value, and what could hide tensors but cannot be opened."""
    items: Iterable[tuple[object, object]] = ()
    if isinstance(value, _PLAIN) or (callable(value) and not isinstance(value, torch.Tensor)):
        return
    if isinstance(value, torch.Tensor) or depth > 12:
        yield path, value
    elif _is_cache(value) and not opens_caches:
        yield from [(path, value)] if yields_caches else ()
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, (tuple, list)):
        items = zip(getattr(value, "_fields", range(len(value))), value)
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif hasattr(value, "__dict__"):
        items = vars(value).items()
    else:
        yield path, value
    for key, item in items:
        yield from _leaves_in(item, f"{path}.{key}", opens_caches, yields_caches, depth + 1)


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


def _save(tensors: dict[str, torch.Tensor], texts: dict[str, str], path: Path) -> None:
    # The header has no order, so each tensor's rank among the sorted names is written down.
    ranks = {name: rank for rank, name in enumerate(sorted(tensors))}
    order = " ".join(str(ranks[name]) for name in tensors)
    metadata = {"format": "pt", "lovely.order": order, **texts}
    # A program that has the old file mapped keeps it, and a failure leaves it whole.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / "draft"
        draft.touch()
        usual_mode = draft.stat().st_mode
        safetensors.torch.save_file(tensors, draft, metadata)
        draft.chmod(usual_mode)
        draft.replace(path)

"""The summary line under the default options; the twin of detail/format/line.hpp."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from fractions import Fraction

from lovely_memory import Invalid, Reader, Tensor
from lovely_values import Stats, is_integral, logical_values, statistics, stored_dims

INVALID = "<not a tensor: unconstructed or freed>"
OPTIMIZED_OUT = "<tensor optimized out>"
DEFAULT_LIMIT = 1 << 16


def number(x: float) -> str:
    """Python's int and bool print as they should already."""
    if isinstance(x, int) or not math.isfinite(x):
        return str(x)
    if x == 0:
        return "0."
    fixed = f"{x:.3f}"
    return fixed if fixed.strip("-0.") and abs(x) <= 1e3 else f"{x:.3e}"


def moment(x: Fraction) -> str:
    """Also one that is just too large for a float."""
    if abs(x) <= sys.float_info.max:
        return number(float(x))
    digits, exponent = f"{float(x / 10):.3e}".split("+")
    return f"{digits}+{int(exponent) + 1}"


def size_text(count: int) -> str:
    """A count of bytes, from 1 up."""
    unit = sum(2 * count >= 2047 * 1024**smaller for smaller in range(6))
    amount = count / 1024**unit
    decimals = 0 if count % 1024**unit == 0 or amount >= 100 else 1 if amount >= 10 else 2
    return f"{amount:.{decimals}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB')[unit]}"


def joined(*fields: str) -> str:
    """One space apart, without the empty ones."""
    return " ".join(filter(None, fields))


def head(tensor: Tensor) -> str:
    """The shape, the dtype, the layout, the count and the size."""
    if tensor.layout == "nested":
        return joined("tensor", tensor.dtype.label, "nested")
    count = tensor.numel * (2 if tensor.dtype.family == "float4" else 1)
    counted = f"n={count}" if count != max(tensor.sizes, default=1) else ""
    nbytes = tensor.numel * tensor.dtype.size
    known = not tensor.layout.startswith("sparse") and tensor.dtype.family != "packed"
    size = size_text(nbytes) if known and nbytes >= 1024 else ""
    name = f"tensor{tensor.sizes}" if tensor.sizes else "tensor"
    size = f"({size})" if size and counted else size
    return joined(name, tensor.dtype.label, tensor.layout, counted, size)


def state_without_values(tensor: Tensor) -> str:
    """The state that the C++ line shows too, if the metadata decides it."""
    if tensor.numel == 0 and tensor.layout != "nested":
        return "empty"
    if tensor.device == "meta":
        return "meta"
    if tensor.dtype.family == "opaque":
        return "opaque"
    return f"unreadable: {tensor.unreadable}" if tensor.unreadable else ""


def obstacle(tensor: Tensor) -> str:
    """Why memory alone does not give the values, or ""."""
    plain = tensor.dtype.family in ("real", "complex")
    return tensor.obstacle or ("" if plain else "packed")


@dataclass
class Printer:
    """`advice` tells how to get what is not read."""

    reader: Reader
    limit: int
    ascii: bool
    advice: str

    def line(self, impl: int) -> str:
        """For the TensorImpl at any address, valid or not."""
        try:
            tensor = self.reader.tensor(impl)
            if tensor is None:
                return "tensor undefined"
            contents, was_read = self.contents(tensor, tensor.numel <= 10)
            device = "" if tensor.device == "cpu" else tensor.device
            values = self.values(tensor) if was_read and tensor.numel <= 10 else ""
            gradient = self.gradient(tensor)
            node = tensor.grad_fn.encode().decode(
                "ascii" if self.ascii else "utf-8", "backslashreplace"
            )
            return joined(head(tensor), contents, gradient, node, device, values)
        except Invalid:
            return INVALID

    def contents(self, tensor: Tensor, values_follow: bool) -> tuple[str, bool]:
        """Range, moments, state and flags; and whether the values were read."""
        if state := state_without_values(tensor):
            return state, False
        reason = obstacle(tensor)
        if not reason and math.prod(count for count, _ in stored_dims(tensor)) > self.limit:
            reason = f"over {self.limit} elements"
        if reason:
            return f"<not read: {reason}; {self.advice}>", False
        try:
            stats = statistics(self.reader.target, tensor)
        except Invalid:
            return "unreadable: its memory is not mapped", False
        if tensor.numel >= 2 and not stats.flags and stats.low == stats.high == 0:
            return "all_zeros", True
        mean, std = ("mean", "std") if self.ascii else ("μ", "σ")
        spread = (
            f"{mean}={moment(stats.mean)} {std}={moment(stats.std)}" if stats.finite > 1 else ""
        )
        return joined(self.range(tensor, stats, values_follow), spread, *stats.flags), True

    def range(self, tensor: Tensor, stats: Stats, values_follow: bool) -> str:
        """With the histogram, if there is one."""
        x = "|x|" if tensor.dtype.family == "complex" else "x"
        if stats.finite == 1 and not values_follow:
            return f"{x}={number(stats.low)}"
        if stats.finite < 3:
            return ""
        glyphs = " .:-=+*#@" if self.ascii else " ▁▂▃▄▅▆▇█"
        bars = "".join(glyphs[-(-8 * n // max(stats.histogram))] for n in stats.histogram)
        middle = f" |{bars}| " if bars else ", "
        return (
            f"{x}{' in ' if self.ascii else '∈'}[{number(stats.low)}{middle}{number(stats.high)}]"
        )

    def gradient(self, tensor: Tensor) -> str:
        """The field that starts with `grad`."""
        if not tensor.requires_grad:
            return ""
        if not tensor.keeps_grad:
            return "grad (non-leaf)"
        grad = self.reader.tensor(tensor.grad) if tensor.grad else None
        return f"grad={{ {self.contents(grad, False)[0]} }}" if grad else "grad=None"

    def values(self, tensor: Tensor) -> str:
        """As nested lists."""
        parts = logical_values(self.reader.target, tensor)
        texts = [number(x if is_integral(tensor) else float(x)) for x in parts]
        if tensor.dtype.family == "complex":
            pairs = zip(texts[0::2], texts[1::2])
            texts = [f"{real}{'' if imag[0] == '-' else '+'}{imag}j" for real, imag in pairs]
        for size in reversed(tensor.sizes):
            texts = [f"[{', '.join(texts[i : i + size])}]" for i in range(0, len(texts), size)]
        return texts[0]

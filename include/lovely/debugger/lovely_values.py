"""The values of a dense CPU tensor, and their statistics."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from lovely_memory import Target, Tensor

# In the order of the C++ enum Scalar: a code of the struct module, or the name of a narrow float.
SCALARS = "? B b H h I i Q q e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0 e bf16 f d"
LARGEST_READ = 1 << 22


def code_of(tensor: Tensor) -> str:
    """The entry of SCALARS for a tensor's dtype, or for each part of a complex one."""
    return SCALARS.split()[tensor.dtype.scalar]


def is_integral(tensor: Tensor) -> bool:
    """Bool counts as an integer."""
    return code_of(tensor) in "? B b H h I i Q q".split()  # noqa: SIM905


@functools.cache
def byte_values(name: str) -> list[float]:
    """The value of each byte as a float8."""
    if name == "e5m2":
        return [struct.unpack("<e", bytes([0, byte]))[0] for byte in range(256)]
    if name == "e8m0":
        return [2.0 ** (byte - 127) for byte in range(255)] + [math.nan]
    one, bias = {"e4m3fn": (8, 7), "e4m3fnuz": (8, 8), "e5m2fnuz": (4, 16)}[name]
    values = []
    for exponent, mantissa in (divmod(bits, one) for bits in range(128)):
        values.append((mantissa / one + (exponent > 0)) * 2.0 ** (max(exponent, 1) - bias))
    values += [-value for value in values]
    for nan in (0x7F, 0xFF) if name == "e4m3fn" else (0x80,):
        values[nan] = math.nan
    return values


def decode(code: str, raw: bytes) -> list[float]:
    """Integers stay exact, as Python's int."""
    if code == "bf16":
        wide = bytearray(2 * len(raw))
        wide[2::4], wide[3::4] = raw[0::2], raw[1::2]
        code, raw = "f", bytes(wide)
    if len(code) > 1:
        return list(map(byte_values(code).__getitem__, raw))
    return list(struct.unpack(f"<{len(raw) // struct.calcsize(code)}{code}", raw))


def read_bytes(
    target: Target, start: int, size: int, dims: list[tuple[int, int]]
) -> Iterator[bytes]:
    """The elements in row-major order, by bounded reads. `dims` holds sizes and byte steps."""
    extent = size + sum((count - 1) * step for count, step in dims)
    if extent > LARGEST_READ or math.prod(count for count, _ in dims) * size > LARGEST_READ:
        (count, step), rest = dims[0], dims[1:]
        for first, length in ((0, count // 2), (count // 2, count - count // 2)):
            inner = [(length, step), *rest] if length > 1 else rest
            yield from read_bytes(target, start + first * step, size, inner)
        return
    raw = target.read(start, extent)
    dims, run = list(dims), size
    while dims and dims[-1][1] == run:
        run *= dims.pop()[0]
    offsets = [0]
    for count, step in dims:
        offsets = [offset + i * step for offset in offsets for i in range(count)]
    yield b"".join([raw[offset : offset + run] for offset in offsets])


def stored_dims(tensor: Tensor) -> list[tuple[int, int]]:
    """Sizes and byte steps in memory order, without the expanded dimensions."""
    dims = zip(tensor.sizes, tensor.strides)
    kept = [(n, step * tensor.dtype.size) for n, step in dims if n > 1 and step and not tensor.zero]
    return sorted(kept, key=lambda dim: -dim[1])


def read_parts(
    target: Target, tensor: Tensor, dims: list[tuple[int, int]]
) -> Iterator[list[float]]:
    """Runs of values. A complex one is its real and then its imaginary part."""
    code, size = code_of(tensor), tensor.dtype.size
    zeros = [bytes(size * math.prod(count for count, _ in dims))] if tensor.zero else []
    for raw in zeros or read_bytes(target, tensor.data, size, dims):
        values = decode(code, raw)
        if tensor.conjugate:
            values[1::2] = [-x for x in values[1::2]]
        if tensor.negative and is_integral(tensor):
            low = -(1 << 8 * size - 1) if code.islower() else 0
            values = [(-x - low) % (1 << 8 * size) + low for x in values]
        elif tensor.negative:
            values = [-x for x in values]
        yield values


def logical_values(target: Target, tensor: Tensor) -> list[float]:
    """All the parts of a small tensor, in row-major order."""
    dims = [(n, step * tensor.dtype.size) for n, step in zip(tensor.sizes, tensor.strides) if n > 1]
    return list(itertools.chain.from_iterable(read_parts(target, tensor, dims)))


def has_nan(target: Target, tensor: Tensor) -> bool:
    """Reads all of a tensor of any size, in bounded memory."""
    parts = () if is_integral(tensor) else read_parts(target, tensor, stored_dims(tensor))
    return any(any(map(math.isnan, values)) for values in parts)


def magnitude(real: float, imaginary: float) -> float:
    """By the same steps as in C++."""
    squares = real * real + imaginary * imaginary
    if math.isnan(squares) or 2.0**-900 < squares < 2.0**900:
        return math.sqrt(squares)
    return math.hypot(real, imaginary)


@dataclass
class Stats:
    """`mean` and `std` are exact fractions, since a deviation can pass the largest float."""

    finite: int = 0
    flags: list[str] = field(default_factory=list)
    low: float = 0
    high: float = 0
    mean: Fraction = Fraction(0)
    std: Fraction = Fraction(0)
    histogram: list[int] = field(default_factory=list)


def moments(values: list[float], integral: bool, repeats: int) -> tuple[Fraction, Fraction]:
    """The mean and the deviation of sorted finite values, each taken `repeats` times."""
    count = len(values)
    if integral:
        scale, mean = Fraction(1), Fraction(sum(map(int, values)), count)
        squares = float(sum(int(x) * int(x) for x in values) - mean * mean * count)
    else:
        largest = max(-values[0], values[-1])
        factor = 2.0**-600 if largest > 2.0**400 else 2.0**600 if largest < 2.0**-400 else 1.0
        values = values if factor == 1 else [x * factor for x in values]
        center = math.fsum(values) / count
        offsets = [x - center for x in values]
        squares = math.fsum([x * x for x in offsets]) - math.fsum(offsets) ** 2 / count
        scale, mean = Fraction(factor), Fraction(center)
    variance = max(squares, 0) * repeats / (count * repeats - 1)
    return mean / scale, Fraction(math.sqrt(variance)) / scale


def statistics(target: Target, tensor: Tensor) -> Stats:
    """Of the whole logical tensor, at the cost of what it stores."""
    values = list(itertools.chain.from_iterable(read_parts(target, tensor, stored_dims(tensor))))
    if tensor.dtype.family == "complex":
        values = list(map(magnitude, values[0::2], values[1::2]))
    finite = sorted(filter(math.isfinite, values))
    repeats = tensor.numel // len(values)
    stats = Stats(len(finite) * repeats)
    if len(finite) < len(values):
        found = (math.inf in values, -math.inf in values, any(map(math.isnan, values)))
        stats.flags = list(itertools.compress(("+Inf!", "-Inf!", "NaN!"), found))
    if not finite:
        return stats
    stats.low, stats.high = finite[0], finite[-1]
    stats.mean = Fraction(stats.low)
    if stats.low == stats.high:
        return stats
    stats.mean, stats.std = moments(finite, is_integral(tensor), repeats)
    if stats.finite > 50:
        low, width = Fraction(stats.low), (Fraction(stats.high) - Fraction(stats.low)) / 10
        ends = [bisect.bisect_left(finite, low + width * k) for k in range(1, 10)]
        stats.histogram = [b - a for a, b in zip([0, *ends], [*ends, len(finite)])]
    return stats

"""How many times faster lovely makes its line than lovely-tensors, on the same tensors.

Usage: peer_bench.py TIMER_LIBRARY [SIZE ...]
"""

import ctypes
import math
import statistics
import sys
import time
from collections.abc import Callable

import lovely_tensors
import torch

SIZES = [6, 100, 2**10, 2**14, 2**17, 2**20, 2**23, 2**26, 2**28]
Timer = Callable[[torch.Tensor, int], float]


def as_matrix(x: torch.Tensor) -> torch.Tensor:
    return x.view(math.gcd(x.numel(), 2 ** (x.numel().bit_length() // 2)), -1)


def with_nan(x: torch.Tensor, share: float) -> torch.Tensor:
    chosen = torch.rand(x.shape) < share
    chosen[0] = True
    return x.masked_fill(chosen, math.nan)


CASES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "float32": lambda x: x,
    "float32, transposed": lambda x: as_matrix(x).t(),
    "float32, every second": lambda x: x.repeat(2)[::2],
    "float32, one NaN": lambda x: with_nan(x, 0),
    "float32, 1% NaN": lambda x: with_nan(x, 0.01),
    "float32, 50% NaN": lambda x: with_nan(x, 0.5),
    "float64": lambda x: x.double(),
    "float16": lambda x: x.half(),
    "bfloat16": lambda x: x.bfloat16(),
    "float8_e4m3fn": lambda x: x.to(torch.float8_e4m3fn),
    "int64": lambda x: (x * 1e12).long(),
    "int32": lambda x: (x * 1e6).int(),
    "uint8": lambda x: (x * 20 + 128).byte(),
    "bool": lambda x: x > 0,
}


def peer_seconds(t: torch.Tensor, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        str(lovely_tensors.lovely(t, color=False))
    return time.perf_counter() - start


def seconds_per_call(timer: Timer, t: torch.Tensor) -> Callable[[], float]:
    """Batches calls so that one sample lasts about 10 ms."""
    calls = max(1, round(0.01 / timer(t, 1)))
    if calls > 1:
        calls = max(1, round(0.01 * calls / timer(t, calls)))
    return lambda: timer(t, calls) / calls


def speedup(ours: Timer, t: torch.Tensor) -> float:
    """The two alternate, so both meet the same load."""
    own = seconds_per_call(ours, t)
    if t.numel() >= 2**26:
        return peer_seconds(t, 1) / statistics.median(own() for _ in range(5))
    peer = seconds_per_call(peer_seconds, t)
    return statistics.median(peer() / own() for _ in range(9 if t.numel() < 2**23 else 3))


def size_text(size: int) -> str:
    return f"2^{size.bit_length() - 1}" if size.bit_count() == 1 else str(size)


def main() -> None:
    timer = ctypes.CDLL(sys.argv[1]).seconds_for_lines
    timer.restype = ctypes.c_double
    timer.argtypes = [ctypes.c_void_p, ctypes.c_int]
    sizes = [int(size) for size in sys.argv[2:]] or SIZES
    torch.manual_seed(0)
    noise = torch.randn(max(sizes))
    print(f"\n| {'Times faster':<21} |" + "".join(f" {size_text(size):>5} |" for size in sizes))
    print(f"|{'':-<23}|" + "------:|" * len(sizes))
    for name, make in CASES.items():
        print(f"| {name:<21} |", end="")
        for size in sizes:
            ratio = speedup(lambda t, calls: timer(t._cdata, calls), make(noise[:size]))
            print(f" {ratio:5.0f} |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()

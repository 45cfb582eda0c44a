"""Times Python's lovely-tensors on the tensors of bench.cpp, over the same `sum().item()`."""

import importlib.util
import statistics
import time

import torch


def seconds(job, tensors):
    start = time.perf_counter()
    for t in tensors:
        job(t)
    return time.perf_counter() - start


def main():
    if importlib.util.find_spec("lovely_tensors") is None or not torch.cuda.is_available():
        print("lovely-tensors is not timed: it needs `pip install lovely-tensors`, and a GPU.")
        return
    import lovely_tensors

    x = torch.randn(2**28, device="cuda")
    cases = {f"float32, 2^{power}": [x[: 2**power]] for power in (28, 24, 20, 14)} | {
        "float32, 6": [x[:6]],
        "float32, 2^28, 1% NaN": [x.masked_fill(torch.rand_like(x) < 0.01, torch.nan)],
        "float32, 2^27, every second": [x[::2]],
        "bfloat16, 2^28": [x.bfloat16()],
        "float16, 2^28": [x.half()],
        "float64, 2^28": [x.double()],
        "int64, 2^28": [(x * 1e12).long()],
        "A table of 600": [torch.randn(768 ** (2 - i % 2), device="cuda") for i in range(600)],
    }
    print("| Tensor | lovely-tensors |")
    for name, tensors in cases.items():
        ratios = [
            seconds(lambda t: str(lovely_tensors.lovely(t, color=False)), tensors)
            / seconds(lambda t: t.sum().item(), tensors)
            for _ in range(5)
        ]
        print(f"| {name} | {statistics.median(ratios):.1f} |")


if __name__ == "__main__":
    main()

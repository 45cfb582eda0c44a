"""Saves a model's weights, an input and its activations, for compare_with_python.cpp."""

import sys

import torch


def main(path: str) -> None:
    torch.manual_seed(0)
    first, second = torch.nn.Linear(16, 32), torch.nn.Linear(32, 4)
    model = torch.nn.Sequential(first, torch.nn.GELU(approximate="tanh"), second)
    x = torch.randn(8, 16)
    with torch.no_grad():
        activations = {"hidden": first(x), "activated": model[:2](x), "output": model(x)}
    torch.save({"weights": model.state_dict(), "input": x, "activations": activations}, path)


if __name__ == "__main__":
    main(sys.argv[1])

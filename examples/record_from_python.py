"""Saves a small GPT-2 and records its layers, for check_a_port.cpp.

It imports lovely_record, so first run `pip install` on the root of this repository.
"""

import sys
from collections import OrderedDict
from pathlib import Path

import lovely_record
import safetensors.torch
import torch
from torch import nn

WIDTH, HEADS = 128, 2


class Projection(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.randn(outputs) / 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.c_attn = Projection(WIDTH, 3 * WIDTH)
        self.c_proj = Projection(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.c_attn(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mask = torch.full((x.size(1), x.size(1)), -torch.inf).triu(1)
        weights = (q @ k.mT / q.size(-1) ** 0.5 + mask).softmax(-1)
        return self.c_proj((weights @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        up, down = Projection(WIDTH, 4 * WIDTH), Projection(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(OrderedDict(c_fc=up, act=nn.GELU("tanh"), c_proj=down))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class Gpt2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(100, WIDTH), nn.Embedding(32, WIDTH)
        self.h = nn.ModuleList([Block(), Block()])
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.wte(ids) + self.wpe(torch.arange(ids.size(1)))
        for block in self.h:
            x = block(x)
        return self.ln_f(x) @ self.wte.weight.T


def main(folder: Path) -> None:
    torch.manual_seed(0)
    model = Gpt2().eval()
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    with lovely_record.record(model, folder / "reference.safetensors"):
        model(torch.randint(100, (2, 16)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Builds lovely into a torch.utils.cpp_extension module, and calls it."""

import sys
from pathlib import Path

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <lovely/lovely.hpp>
std::string line(const at::Tensor& t) { return to_string(lovely::summarize(t)); }
"""

module = load_inline(
    "lovely_extension",
    SOURCE,
    functions=["line"],
    extra_include_paths=[str(Path(__file__).parents[2] / "include")],
    extra_cflags=["-O2", "-DFMT_HEADER_ONLY"],
    build_directory=sys.argv[1],
)
print(module.line(torch.arange(100)))

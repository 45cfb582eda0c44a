"""Counts the verdicts on examples/llama.hpp for the real SmolLM2, correct and with planted bugs.

It needs the transformers package, and LOVELY_BRIDGE with the path of the tests' python_bridge.
"""

import argparse
import importlib.util
import inspect
import pydoc_data.topics
import random
import re
import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

import torch
from language_models import lovely_record, saved_model

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
import bridge

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = 49152, 576, 1536, 30, 9, 3
BLOCKS = SIZES[3]
WAYS = {
    "prefill": "prefill",
    "chunks": "prefill",
    "tokens": "prefill",
    "follow": "run",
    "generate": "run",
}
BUGS = [(bug, "follow") for bug in ("skip", "mask", "position", "turn", "stale")]
BUGS.append(("mask", "chunks"))


def prompt_for(seed, tokenizer):
    """A piece of Python's own manual, or of its code."""
    chance = random.Random(seed)
    topics = pydoc_data.topics.topics
    text = inspect.getsource(textwrap) if seed % 3 == 0 else topics[chance.choice(sorted(topics))]
    starts = [found.start() for found in re.finditer(r"^ *\w", text[:-200], re.MULTILINE)]
    start = chance.choice(starts or [0])
    ids = tokenizer(text[start : start + 600], return_tensors="pt").input_ids
    return ids[:, : chance.randint(8, 32)]


@torch.no_grad()
def record(folder, seeds):
    """Returns the length of each prompt."""
    import transformers

    model, tokenizer = saved_model(NAME, folder), transformers.AutoTokenizer.from_pretrained(NAME)
    lengths = {}
    for seed in seeds:
        ids = prompt_for(seed, tokenizer)
        lengths[seed] = ids.size(1)
        settings = {"attention_mask": torch.ones_like(ids), "do_sample": False}
        with lovely_record.record(model, folder / f"prefill-{seed}", noise=torch.bfloat16):
            model(input_ids=ids)
        with lovely_record.record(model, folder / f"run-{seed}", noise=torch.bfloat16):
            steps = 48 if seed % 20 == 19 else 6
            model.generate(ids, max_new_tokens=steps, eos_token_id=None, **settings)
    return lengths


def verdict(report):
    if report["matches"]:
        return "passes"
    return "cannot tell" if report["cannot_tell"] else "departs" if report["first"] else "none"


def planted(folder, way, bug, seed, length):
    """The report on that bug, and where it departs if that is in the bug's block or pass."""
    chance = random.Random(f"{bug} {seed}")
    # A wrong position is in the table of angles, and so in every block.
    block = 0 if bug == "position" else chance.randrange(BLOCKS)
    step = chance.randrange(3)
    # The last token of a chunk has no later one that it could see.
    early = [token for token in range(length - 1) if way != "chunks" or token % 4 < 3]
    token = chance.choice(early) if bug == "mask" else length + step
    spoilt_pass = {"position": step + 2, "turn": step + 2, "stale": step + 3}.get(bug, 1)
    report = bridge.check_llama(folder / f"{WAYS[way]}-{seed}", way, bug, block, token)
    first = report["first"] or ""
    is_in_time = first and report["pass"] == spoilt_pass
    if f"layers.{block}." not in first and not (bug == "position" and "rotary_emb" in first):
        return report, "in its pass, at another block" if is_in_time else None
    if first.startswith("cache:"):
        return report, "at its block's cache"
    return report, "at its place" if is_in_time else "at its block, in a later pass"


def print_counts(folder, lengths, dtype):
    bridge.load_llama(folder / "model.safetensors", SIZES, dtype)
    for way, file in WAYS.items():
        found = (verdict(bridge.check_llama(folder / f"{file}-{seed}", way)) for seed in lengths)
        print(dtype, "correct,", way, dict(Counter(found)), flush=True)
    for bug, way in BUGS:
        counts = Counter()
        for seed, length in lengths.items():
            report, place = planted(folder, way, bug, seed, length)
            counts[f"departs {place}" if place else verdict(report)] += 1
        print(dtype, f"{bug},", way, dict(counts), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    if importlib.util.find_spec("transformers") is None:
        print("\nThe verdicts on SmolLM2 need `pip install transformers`.")
        return
    seeds = range(options.first_seed, options.first_seed + options.prompts)
    with tempfile.TemporaryDirectory() as folder:
        lengths = record(Path(folder), seeds)
        for dtype in (torch.float32, torch.bfloat16):
            print_counts(Path(folder), lengths, dtype)


if __name__ == "__main__":
    main()

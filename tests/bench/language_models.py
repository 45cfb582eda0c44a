"""Records distilgpt2 and SmolLM2 as the transformers package runs them, for divergence_bench.

Without that package, only the part of the benchmark that needs no model runs.
"""

import codecs
import contextlib
import importlib.util
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "include/lovely/python"))
import lovely_record


def english(name):
    import transformers

    # The Zen of Python is English text that every installation has.
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    text = codecs.decode(this.s, "rot13") * 3
    return transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids


def saved_model(name, folder):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    model.save_pretrained(folder)
    return model


@torch.no_grad()
def record(folder):
    name = "distilbert/distilgpt2"
    model, ids = saved_model(name, folder / "gpt2"), english(name)
    for tokens in (16, 128, 512):
        path, noise = folder / f"gpt2/reference-{tokens}", torch.bfloat16 if tokens == 128 else None
        with lovely_record.record(model, path, noise=noise):
            model(ids[:, :tokens])
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, ids = saved_model(name, folder / "llama"), english(name)[:, :16]
    settings = {"attention_mask": torch.ones_like(ids), "do_sample": False, "eos_token_id": None}
    for tokens in (24, 96, 192):
        with lovely_record.record(model, folder / f"llama/reference-{tokens}"):
            model.generate(ids, max_new_tokens=tokens, **settings)
    with lovely_record.record(model, folder / "llama/with-noise", noise=torch.bfloat16):
        model.generate(ids, max_new_tokens=96, **settings)


def main(program):
    if importlib.util.find_spec("transformers") is None:
        print("\nThe rows for language models need `pip install transformers`.", flush=True)
        subprocess.run([program], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
        subprocess.run([program, folder], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

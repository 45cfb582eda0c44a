"""Records distilgpt2 as the transformers package runs it, and starts divergence_bench on that.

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

sys.path.insert(0, str(Path(__file__).parents[2] / "include/lovely/python"))
import lovely_record


def record(name, folder):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    model.save_pretrained(folder)
    # The Zen of Python is English text that every installation has.
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    text = codecs.decode(this.s, "rot13") * 3
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    for tokens in (16, 128, 512):
        with lovely_record.record(model, folder / f"reference-{tokens}.safetensors"):
            model(ids[:, :tokens])


def main(program, name="distilbert/distilgpt2"):
    if importlib.util.find_spec("transformers") is None:
        print("\nThe rows for distilgpt2 need `pip install transformers`.", flush=True)
        subprocess.run([program], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        record(name, Path(folder))
        subprocess.run([program, folder], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

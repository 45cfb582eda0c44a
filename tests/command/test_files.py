"""The subcommands that read files, as a person or a script would use them."""

import fcntl
import json
import os
import pathlib
import pty
import shutil
import struct
import subprocess
import termios

import numpy as np
import pytest
import safetensors.torch
import torch

STORED = pathlib.Path(__file__).parent.parent / "stored"


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    weights = {f"h.{i}.{part}": torch.randn(4, 8) + i for i in range(12) for part in ("k", "q")}
    safetensors.torch.save_file(weights, tmp_path / "a.safetensors")
    torch.save({"model": weights, "epoch": 2}, tmp_path / "b.pt")
    return weights


def names_in(text):
    return [row["name"] for row in json.loads(text)["rows"]]


def on_terminal(words, folder, rows=20, **variables):
    reader, writer = pty.openpty()
    fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", rows, 120, 0, 0))
    environment = {"TERM": "xterm"} | variables
    with subprocess.Popen(words, cwd=folder, stdout=writer, stderr=writer, env=environment):
        os.close(writer)
        text = b""
        try:
            while piece := os.read(reader, 65536):
                text += piece
        except OSError:  # This is how a terminal ends.
            os.close(reader)
    return text.decode()


def test_the_installed_command_needs_neither_the_build_nor_its_dependencies(command):
    for part in ("bin/lovely", "lib/lovely/lovely-files", "lib/lovely/liblovely_agent.so"):
        listing = subprocess.check_output(["ldd", command.parent.parent / part], text=True)
        outside = listing.replace(str(command.parent.parent), "")
        assert "not found" not in listing
        assert (
            os.environ["LOVELY_BUILD"] not in outside
            and os.environ["LOVELY_DEPS_DIR"] not in outside
        )


def test_help_and_version(lovely):
    assert lovely("--version")[1].startswith("lovely 0.")
    for job in ([], ["table"], ["show"], ["diff"], ["convert"], ["log"], ["run"]):
        status, text, _ = lovely(*job, "--help")
        assert status == 0 and "Examples:\n  lovely " in text


def test_table_orders_filters_and_folds(lovely, weights):
    rows = json.loads(lovely("a.safetensors", "--json")[1])["rows"]
    assert [row["name"] for row in rows] == list(weights)
    for row in rows:
        assert row["summary"]["stats"]["mean"] == pytest.approx(
            weights[row["name"]].double().mean().item()
        )
    assert names_in(lovely("--json", "--saved-order", "a.safetensors")[1]) == sorted(weights)
    assert names_in(
        lovely("--json", "b.pt", "--under", "model", "-f", "h.1*.k", "-x", "11")[1]
    ) == ["h.1.k", "h.10.k"]
    assert json.loads(lovely("--json", "--list", "b.pt")[1])["metadata"] == {"epoch": 2}

    rows = json.loads(lovely("--json", "--fold", "a.safetensors")[1])["rows"]
    assert [row["name"] for row in rows] == ["h.{0-11}.k", "h.{0-11}.q"]
    together = torch.stack([weights[f"h.{i}.k"] for i in range(12)]).double()
    assert rows[0]["summary"]["stats"]["std"] == pytest.approx(together.std().item())


def test_a_nan_is_never_folded_and_can_fail_a_script(lovely, weights, tmp_path):
    weights["h.5.k"][1, 2] = torch.nan
    torch.save(weights, tmp_path / "nan.pt")
    torch.save({"w": torch.ones(1), "loss": float("nan")}, tmp_path / "loss.pt")
    torch.save({"w": torch.ones(1), "blob": b"1"}, tmp_path / "blob.pt")
    status, text, error = lovely("nan.pt", "--fold", "--fail-on-nan")
    assert status == 1 and "h.{0-4,6-11}.k" in text and "\nh.5.k " in text and '"h.5.k"' in error
    statuses = [lovely(name, "--fail-on-nan")[0] for name in ("b.pt", "loss.pt", "blob.pt")]
    assert statuses == [0, 1, 2]
    assert lovely("nan.pt", "--fail-on-inf")[0] == 0


def test_several_files_a_folder_and_a_sharded_model(lovely, weights, tmp_path):
    status, text, error = lovely("a.safetensors", "absent", "b.pt")
    assert status == 2 and text.count("total: 768 elements") == 2 and error.count("\n") == 1
    (tmp_path / "out/model").mkdir(parents=True)
    for step in (10, 9):
        torch.save(torch.ones(step), tmp_path / f"out/step_{step}.pt")
    index = {name: f"model-0000{1 + name.endswith('k')}-of-00002.safetensors" for name in weights}
    for shard in set(index.values()):
        safetensors.torch.save_file(
            {k: v for k, v in weights.items() if index[k] == shard}, tmp_path / "out/model" / shard
        )
    (tmp_path / "out/model/model.safetensors.index.json").write_text(
        json.dumps({"weight_map": index})
    )
    tables = [json.loads(line) for line in lovely("--json", "out")[1].splitlines()]
    assert [(each["file"], each["total_elements"]) for each in tables] == [
        ("out/model", 768),
        ("out/step_9.pt", 9),
        ("out/step_10.pt", 10),
    ]


def test_no_file_under_a_folder_goes_unchecked(lovely, tmp_path):
    for folder, moment in (("old", 1.0), ("new", float("nan"))):
        (tmp_path / folder / "lora").mkdir(parents=True)
        safetensors.torch.save_file({"w": torch.ones(2)}, tmp_path / folder / "model.safetensors")
        safetensors.torch.save_file({"a": torch.ones(2)}, tmp_path / folder / "lora/a.safetensors")
        torch.save({"moment": torch.tensor(moment)}, tmp_path / folder / "optimizer.pth.tar")
    files = [json.loads(line)["file"] for line in lovely("--json", "old")[1].splitlines()]
    assert files == ["old", "old/lora/a.safetensors", "old/optimizer.pth.tar"]
    assert [lovely("--fail-on-nan", folder)[0] for folder in ("old", "new")] == [0, 1]
    assert [lovely("diff", folder, "old/")[0] for folder in ("old", "new")] == [0, 1]
    assert lovely("diff", "new", "old", "-f", "w")[0] == 0
    (tmp_path / "new/optimizer.pth.tar").unlink()
    assert lovely("diff", "new", "old")[0] == 1


def test_a_linked_folder_and_weights_beside_a_distributed_checkpoint_count(lovely, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/latest").symlink_to("../far")
    (tmp_path / "far/back").symlink_to("../runs")
    safetensors.torch.save_file({"w": torch.zeros(2) / 0}, tmp_path / "far/model.safetensors")
    assert lovely("--fail-on-nan", "runs")[0] == 1
    (tmp_path / "far/.metadata").touch()
    assert 'not finite in "far/model.safetensors"' in lovely("--fail-on-nan", "far")[2]


@pytest.mark.parametrize(
    "stale", ["model-00003-of-00003.safetensors", "pytorch_model.bin", "ema.safetensors"]
)
def test_weights_that_a_models_index_does_not_name_are_checked_too(lovely, tmp_path, stale):
    folder, shard = tmp_path / "model", "model-00001-of-00001.safetensors"
    folder.mkdir()
    safetensors.torch.save_file({"w": torch.ones(2)}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
    assert [json.loads(line)["file"] for line in lovely("--json", "model/")[1].splitlines()] == [
        "model/"
    ]
    save = torch.save if stale.endswith(".bin") else safetensors.torch.save_file
    save({"w": torch.zeros(2) / 0}, folder / stale)
    status, _, error = lovely("--fail-on-nan", "model")
    assert status == 1 and f'not finite in "model/{stale}"' in error


@pytest.mark.parametrize("is_beside_a_model", [False, True])
@pytest.mark.parametrize(
    "pattern, present, missing",
    [
        ("ema-{:05}-of-00003.safetensors", (1, 2, 3), None),
        ("ema-{:05}-of-00003.safetensors", (0, 1, 2), None),
        ("ema-{:05}-of-00003.safetensors", (0, 1), 2),
        ("ema-{:05}-of-00003.fp16.safetensors", (1, 2), 3),
        ("ema_{:03}_of_003.pt", (3,), 1),
        ("ema-{}-of-3.bin", (1, 3), 2),
        ("ema-{}-of-10.bin", range(1, 11), None),
        ("ema-{:02}-of-10.bin", range(1, 11), None),
        ("epoch-{}-of-9.pt", (3,), None),
    ],
)
def test_shards_without_an_index_must_be_complete(
    lovely, tmp_path, is_beside_a_model, pattern, present, missing
):
    folder, shard = tmp_path / "model", "model-00001-of-00001.safetensors"
    folder.mkdir()
    names = [pattern.format(number) for number in present]
    if is_beside_a_model:
        index = json.dumps({"weight_map": {"w": shard}})
        (folder / "model.safetensors.index.json").write_text(index)
        names += [shard, "model-00002-of-00002.safetensors"]
    for name in names:
        save = safetensors.torch.save_file if name.endswith(".safetensors") else torch.save
        save({"w": torch.ones(2)}, folder / name)
    expected = (0, "")
    if missing:
        expected = (2, f'lovely: the shard "model/{pattern.format(missing)}" is missing\n')
    assert lovely("--fail-on-nan", "model")[::2] == expected
    assert lovely("diff", "model", "model")[::2] == expected
    assert lovely("--fail-on-nan", f"model/{names[0]}")[::2] == (0, "")


def test_other_files_beside_a_model_do_not_keep_it_from_being_compared(lovely, tmp_path):
    for folder, value in (("a", 1.0), ("b", 2.0)):
        (tmp_path / folder).mkdir()
        safetensors.torch.save_file(
            {"w": torch.tensor([value])}, tmp_path / folder / "model.safetensors"
        )
    (tmp_path / "a/data.index.json").write_text("{}")
    assert lovely("--fail-on-nan", "a")[::2] == (0, "")
    safetensors.torch.save_file({"v": torch.ones(1)}, tmp_path / "b/adapter.safetensors")
    for folders in (["a", "b"], ["b/", "a/"]):
        status, text, error = lovely("diff", *folders)
        assert status == 1 and "1 of 1 tensor" in text
        assert error == 'lovely: only one of the folders has "adapter.safetensors"\n'


def test_what_has_no_values_is_no_all_clear(lovely, tmp_path):
    torch.save({"w": torch.ones(2, device="meta")}, tmp_path / "meta.pt")
    torch.save({"z": complex(1, float("nan"))}, tmp_path / "z.pt")
    assert [lovely("--fail-on-nan", name)[0] for name in ("meta.pt", "z.pt")] == [2, 1]
    assert lovely("diff", "--only-tensors", "z.pt", "z.pt")[0] == 2


def test_a_terminal_gets_colour_folding_and_a_bar(command, weights, tmp_path):
    torch.save({"zeros": torch.zeros(3)}, tmp_path / "zeros.pt")
    assert "h.{0-11}.k" in on_terminal([command, "a.safetensors"], tmp_path)
    assert "h.7.k" in on_terminal([command, "a.safetensors"], tmp_path, rows=50)
    assert "\x1b[" in on_terminal([command, "zeros.pt"], tmp_path)
    assert "\x1b" not in on_terminal([command, "zeros.pt"], tmp_path, NO_COLOR="1")
    # A pipe that nobody reads holds the work up, however quick the machine is.
    torch.save({"w": torch.ones(2**20)}, tmp_path / "large.pt")
    script = '"$0" convert --force large.pt /dev/stdout | (sleep 3; cat > /dev/null)'
    text = on_terminal(["sh", "-c", script, command], tmp_path, PATH=os.environ["PATH"])
    assert "% of 4 MiB" in text and text.endswith("\r\x1b[K")


def test_a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not(command, weights, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [command, "b.pt"],
        cwd=tmp_path,
        stdout=writer,
        stderr=subprocess.PIPE,
        restore_signals=False,
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (-13, b"")
    with open("/dev/full", "w") as full:
        assert (
            subprocess.run(
                [command, "b.pt"], cwd=tmp_path, stdout=full, stderr=subprocess.PIPE
            ).returncode
            == 2
        )


def test_show(lovely, weights, tmp_path):
    status, text, _ = lovely("show", "b.pt", "model.h.3.k")
    assert status == 0 and text.startswith("tensor[4, 8]") and "█" in text
    assert text.endswith(repr(weights["h.3.k"]) + "\n")
    shown = json.loads(lovely("--json", "show", "a.safetensors", "h.3.k")[1])
    assert sum(shown["plot"]["counts"]) == 32 and shown["values"] == repr(weights["h.3.k"])
    assert lovely("show", "b.pt", "epoch")[1] == "2\n"
    np.save(tmp_path / "red.npy", np.tile(np.uint8([255, 0, 0]), (6, 8, 1)))
    assert (
        "255;0;0"
        in lovely("show", "--picture", "red.npy", FORCE_COLOR="1", COLORTERM="truecolor")[1]
    )
    assert lovely("show", "--picture", "a.safetensors", "h.0.k")[1].count("\n") > 2


def test_diff_exits_as_diff_does_and_has_the_largest_change_first(lovely, weights, tmp_path):
    assert lovely("diff", "a.safetensors", "b.pt", "--old-under", "model")[0] == 0
    status, text, _ = lovely("diff", "a.safetensors", "b.pt")
    assert status == 1 and "but for a prefix" in text

    weights["h.2.q"][0, 0] = weights["h.2.q"][0, 0].nextafter(torch.tensor(99.0))
    torch.save(weights, tmp_path / "bit.pt")
    assert [lovely("diff", "bit.pt", "a.safetensors", *more)[0] for more in ([], ["--close"])] == [
        1,
        0,
    ]
    weights["h.1.k"] *= 1.01
    weights["h.9.k"] *= 1.5
    weights["h.11.q"][0, 0] = torch.nan
    torch.save(weights, tmp_path / "new.pt")
    order = ["h.11.q", "h.9.k", "h.1.k", "h.2.q"]
    status, text, _ = lovely("diff", "new.pt", "a.safetensors")
    assert status == 1 and [line.split()[0] for line in text.splitlines()[1:5]] == order
    assert "5.0e-01" in text and text.endswith("4 of 24 tensors differ, 0 missing, 0 extra\n")
    differing = json.loads(lovely("diff", "--json", "new.pt", "a.safetensors", "--rtol", "0.1")[1])[
        "differing"
    ]
    assert [entry["name"] for entry in differing] == order[:2]
    assert [lovely("diff", "new.pt", "new.pt", *more)[0] for more in ([], ["--no-equal-nan"])] == [
        0,
        1,
    ]


def test_diff_of_dtypes_keys_numbers_and_what_cannot_be_read(lovely, tmp_path):
    w = torch.arange(4.0)
    for name, value in {
        "a": {"w": w, "n": 2},
        "b": {"w": w, "n": 3},
        "half": {"w": w.half(), "n": 2},
        "bare": {"w": w},
        "more": {"w": w, "v": w + 1, "n": 2},
        "blob": {"w": w, "n": 2, "s": b"1"},
    }.items():
        torch.save(value, tmp_path / name)
    for new, old, status, excuse in [
        ("b", "a", 1, "--only-tensors"),
        ("half", "a", 1, "--any-dtype"),
        ("more", "a", 1, "--ignore-extra"),
        ("a", "more", 1, "--ignore-missing"),
        ("bare", "a", 1, "--ignore-missing"),
        ("a", "bare", 1, "--ignore-extra"),
        ("blob", "a", 2, "--ignore=s"),
    ]:
        assert (lovely("diff", new, old)[0], lovely("diff", new, old, excuse)[0]) == (status, 0)
    (tmp_path / "bad").write_bytes(
        (tmp_path / "a").read_bytes().replace(w.numpy().tobytes(), bytes(16))
    )
    for words in (["bad"], ["diff", "a", "bad"], ["convert", "bad", "c.safetensors"]):
        status, _, error = lovely(*words)
        assert status == 2 and "checksum" in error and error.count("\n") == 1
    assert not list(tmp_path.glob("*c.safe*")) and not list(tmp_path.glob(".lovely*"))


def test_convert_never_overwrites_unasked(lovely, weights, tmp_path):
    assert lovely("convert", "b.pt", "c.safetensors", "--under", "model")[0] == 0
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "c.safetensors"), weights, rtol=0, atol=0
    )
    before = (tmp_path / "c.safetensors").read_bytes()
    status, _, error = lovely("convert", "b.pt", "c.safetensors")
    assert (
        status == 2 and "--force" in error and (tmp_path / "c.safetensors").read_bytes() == before
    )
    assert (
        json.loads(lovely("convert", "--json", "--force", "b.pt", "c.safetensors")[1])["values"]
        == 1
    )
    assert lovely("convert", "a.safetensors", "k.npy", "-f", "h.7.k")[0] == 0
    assert np.array_equal(np.load(tmp_path / "k.npy"), weights["h.7.k"].numpy())


def test_log_shows_a_finished_run_and_follows_one_that_goes_on(lovely, command, tmp_path):
    source = next(STORED.rglob("*.jsonl"))
    whole = json.loads(lovely("log", "--json", source)[1])
    lines = [json.loads(line) for line in source.read_text().splitlines()]
    assert {row["name"] for row in whole["rows"]} == {line["name"] for line in lines}
    assert lovely("log", source)[1].startswith(f"steps 0 to {lines[-1]['step']}: ")

    text = source.read_bytes()
    (tmp_path / "log").write_bytes(text[: len(text) // 2])
    with subprocess.Popen(
        [command, "log", "--follow", "--json", tmp_path / "log"], stdout=subprocess.PIPE
    ) as follower:
        try:
            assert json.loads(follower.stdout.readline()) != whole
            with open(tmp_path / "log", "ab") as log:
                log.write(text[len(text) // 2 :])
            assert json.loads(follower.stdout.readline()) == whole
        finally:
            follower.terminate()
    assert (tmp_path / "log").read_bytes() == text


def test_log_follows_from_half_a_line_and_ends_with_its_reader(command, tmp_path):
    text = next(STORED.rglob("*.jsonl")).read_bytes()
    (tmp_path / "log").write_bytes(text[:20])
    with subprocess.Popen(
        [command, "log", "--follow", "--json", tmp_path / "log"], stdout=subprocess.PIPE
    ) as follower:
        try:
            assert json.loads(follower.stdout.readline())["rows"] == []
            with open(tmp_path / "log", "ab") as log:
                log.write(text[20:])
            assert json.loads(follower.stdout.readline())["rows"]
            follower.stdout.close()
            assert follower.wait(timeout=60) in (0, -13)
        finally:
            follower.terminate()


def test_a_mistake_gets_one_line_that_names_it(lovely, weights, tmp_path):
    shutil.copy(__file__, tmp_path / "text")
    (tmp_path / "empty").mkdir()
    for words, cause in [
        ([], "name a file"),
        (["absent"], '"absent": No such file'),
        (["text"], "not a file of"),
        (["empty"], "a folder without"),
        (["b.pt", "--what"], "--what"),
        (["b.pt", "-f", "nothing"], "passes the filters"),
        (["b.pt", "--under", "x"], '"x."'),
        (["show", "b.pt"], "24 tensors"),
        (["show", "b.pt", "h.1.k"], '"model.h.1.k"'),
        (["diff", "b.pt"], "old is required"),
        (["diff", "b.pt", "b.pt", "third"], "third"),
        (["diff", "b.pt", "b.pt", "--rtol", "x"], "--rtol"),
        (["diff", "b.pt", "b.pt", "--rtol", "-1"], "rtol"),
        (["convert", "b.pt", "new.pt"], '"new.pt"'),
        (["convert", "b.pt", "no/c.safetensors"], '"no/c.safetensors"'),
        (["log", "absent"], "No such file"),
        (["log", "b.pt"], "not the JSON log"),
        (["run", "--", "true"], "--nan"),
        (["run", "--nan"], "after --"),
        (["run", "--nan", "--", "./absent"], '"./absent"'),
    ]:
        status, text, error = lovely(*words)
        assert (status, text, error.count("\n")) == (2, "", 1), (words, error)
        assert error.startswith("lovely: ") and cause in error, (words, error)

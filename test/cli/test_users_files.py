"""No command harms a user's file: with or without --overwrite, and wherever it is killed."""

import itertools
import os
import random
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from framework.cli.main import COMMANDS
from framework.data.kaldi import read_data_dir
from framework.models.asr import ASRModel
from framework.utils.files import write_file
from helpers import TINY, run, train, write_files

# A user's files in the output folder. They are named like the commands' own, but no command here writes these.
BYSTANDERS = [
    *("notes.txt", "s1_000.txt", "s1_000.srt.bak", "hyp.txt.unfinished/a.jsonl", ".unfinished/a.jsonl", ".lock"),
    *("checkpoints/best_model.safetensors", "checkpoints/step_final.pt", "checkpoints/best_00000001_keep.safetensors"),
    *("cache/outputs/0.safetensors", "train/shard-000099.tar", "valid/README", "compare.txt", "js/mine.js"),
]
# Each call, and some of the files that it writes in out/.
CALLS = {
    "prepare": ("prepare data --output_dir out --valid_share 0.4", "train/wav.scp valid/text"),
    "prepare shards": ("prepare data --output_dir out --valid_share 0.4 --shard_size 2", "valid/shard-000000.tar"),
    "check": ("check data --model model --output_dir out", "wav.scp text"),
    "lm": ("lm data --output_file out/lm.arpa", "lm.arpa"),
    "train": (
        "train asr --train_data {tones}/train --valid_data data --output_dir out --max_steps 3 --valid_interval 1",
        "log.jsonl config.yaml model/tokens.txt cache/tokens.txt dropped_train.txt "
        "checkpoints/best_00000001.safetensors checkpoints/step_00000001.pt",
    ),
    "transcribe": ("transcribe --model model data --output_file out/hyp.txt", "hyp.txt"),
    "transcribe each": ("transcribe --model model data --output_dir out --format srt", "s1_000.srt s1_002.srt"),
    "predict": ("predict --model model data --format csv --output_file out/rows.csv", "rows.csv"),
    "align": ("align --model model data --format textgrid --output_dir out", "s1_000.TextGrid s1_002.TextGrid"),
    "assess": ("assess --model mandarin-tutor --text 啊 data/s1_000.wav --output_file out/scores", "scores"),
    "assess report": ("assess --model mandarin-tutor hanzi --report_dir out", "metrics.json"),
    "evaluate": ("evaluate --ref data --hyp data/text --report out/errors.html", "errors.html"),
    "compare": ("compare --models model --data data --output_dir out", "compare.md compare.png"),
    "export hf": ("export --model model --format hf --output_dir out", "config.json"),
    "export onnx": ("export --model model --format onnx --output_dir out", "config.json"),
    "export web": ("export --model model --format web --output_dir out", "config.json"),
    "serve": ("serve --model model --port 0", ""),
    "tutor": ("tutor --model model --port 0", ""),
}
WITHOUT_OVERWRITE = ("train", "serve", "tutor")
SLOW = ("check", "train", "assess", "compare", "tutor")


class Killed(BaseException):
    pass


@contextmanager
def killed_at(number):
    """From that file operation on, each one fails. So no clean-up runs either, as after SIGKILL."""
    count = itertools.count()

    def guarded(real):
        def operation(*args, **options):
            if next(count) >= number:
                raise Killed
            return real(*args, **options)

        return operation

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("replace", "rename", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield count


@pytest.fixture(scope="module")
def inputs(tones, tone_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    shutil.copytree(tone_model / "model", root / "model")
    data = shutil.copytree(tones / "valid", root / "data")
    for name in ("wav.scp", "text"):
        (data / name).write_text("".join((data / name).read_text().splitlines(keepends=True)[:5]))
    write_files(root / "hanzi", wav_scp="a ../data/s1_000.wav", text="a 啊")
    return root


@pytest.fixture
def workplace(inputs, tmp_path, monkeypatch):
    """Makes a fresh working directory. What the exporters and figures hold is tested elsewhere, and is slow to make."""

    def export(model, folder, *_):
        for name in ("config.json", "site.json", "js/main.js", "weights"):
            write_file(folder / name, name)
        return []

    for name in ("exporting.export_hf", "onnx_export.export_onnx", "site.export_web"):
        monkeypatch.setattr(f"framework.api.{name}", export)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: Path(path).write_text("picture"))
    monkeypatch.setattr("socketserver.BaseServer.serve_forever", lambda self: None)
    monkeypatch.setattr("uvicorn.Server.run", lambda self, sockets: None)
    numbers = itertools.count()

    def enter(users_files):
        root = shutil.copytree(inputs, tmp_path / str(next(numbers)))
        monkeypatch.chdir(root)
        monkeypatch.setenv("XDG_CACHE_HOME", str(root / "out"))
        for name in users_files:
            write_file(root / "out" / name, f"my own {name}\n")
        return contents(root)

    return enter


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_unchanged(before):
    assert {path: path.read_bytes() for path in before} == before


def words_of(name, tones):
    return [word.format(tones=tones) for word in CALLS[name][0].split()] + (TINY if name == "train" else [])


@pytest.fixture(autouse=True)
def recognisers_also_predict(monkeypatch):
    def predict(self, speech, lengths):
        return [{"samples": length} for length in lengths]

    monkeypatch.setattr(ASRModel, "predict", predict, raising=False)


def test_every_command_is_tried():
    assert {name.split()[0] for name in CALLS} == set(COMMANDS)


@pytest.mark.parametrize("name", [name for name, (_, outputs) in CALLS.items() if outputs])
def test_a_file_with_the_name_of_an_output_is_replaced_only_on_request(workplace, tones, name):
    for taken in CALLS[name][1].split():
        before = workplace([taken])
        run(*words_of(name, tones)).refused("--overwrite" if name != "train" else taken)
        assert contents(Path.cwd()) == before


@pytest.mark.parametrize(
    ("name", "overwrite"),
    [(name, False) for name in CALLS] + [(name, True) for name in CALLS if name not in WITHOUT_OVERWRITE],
)
def test_a_kill_anywhere_harms_nothing_and_the_same_command_then_finishes(workplace, tones, name, overwrite):
    words = words_of(name, tones) + ["--overwrite"] * overwrite
    named = CALLS[name][1].split() if overwrite else []
    bystanders = [] if name.startswith("export") and not overwrite else BYSTANDERS

    def begin():
        before = workplace(bystanders + named)
        return {
            path: content for path, content in before.items() if path not in map(Path("out").absolute().joinpath, named)
        }

    def results():
        paths = [
            Path("out", name) for name in CALLS[name][1].split() if name.startswith(("model", "hyp", "s1", "comp"))
        ]
        return [path.read_bytes() for path in paths], sorted(Path("out").rglob("[!.]*.*"))

    before = begin()
    with killed_at(float("inf")) as count:
        run(*words).check()
    assert_unchanged(before)
    operations, expected = next(count), results()
    assert all(b"my own" not in Path("out", file).read_bytes() for file in named)

    for number in random.Random(0).sample(range(operations), min(operations, 2 if name.startswith(SLOW) else 12)):
        before = begin()
        with killed_at(number):
            run(*words)
        assert_unchanged(before)
        outcome = run(*words)
        assert_unchanged(before)
        # Killed as it tidied up, it had finished, and a finished result is not replaced unasked.
        assert outcome.status == 0 or (not overwrite and "--overwrite" in outcome.err and number >= operations - 8)
        assert results() == expected


@pytest.mark.parametrize("flags", [[], ["--shard_size", 2]], ids=str)
def test_a_killed_prepare_never_leaves_new_data_beside_old(workplace, flags):
    def sets():
        return {path.parent.name: [c.id for c in read_data_dir(path.parent)] for path in Path("out").glob("*/wav.scp")}

    words, versions = [*CALLS["prepare"][0].split(), *flags, "--overwrite", "--seed"], []
    workplace([])
    for seed in (0, 1):
        with killed_at(float("inf")) as count:
            run(*words, seed).check()
        versions.append(sets())
    assert versions[0] != versions[1]
    for number in range(next(count)):
        run(*words, 0).check()
        with killed_at(number):
            run(*words, 1)
        assert any(sets().items() <= version.items() for version in versions)


def test_a_report_is_written_again_unless_it_was_changed(workplace):
    workplace([])
    words = CALLS["evaluate"][0].split()
    run(*words).check()
    run(*words, "--unit", "char").check()
    Path("out/errors.html").write_text("with my remarks")
    run(*words).refused("has been changed since it was written")


def test_an_export_never_replaces_the_config_of_its_experiment(workplace, monkeypatch):
    workplace(["config.yaml"])
    shutil.copytree("model", "out/model")
    monkeypatch.setattr(
        "framework.api.onnx_export.export_onnx", lambda _, folder, *rest: write_file(folder / "config.yaml", "") or []
    )
    run("export", "--model", "out", "--format", "onnx", "--output_dir", "out", "--overwrite").refused("the inputs")


def test_a_folder_whose_name_is_not_utf8_fails_no_command_at_its_end(inputs, tones, tmp_path):
    folder = shutil.copytree(inputs / "data", tmp_path / os.fsdecode(b"caf\xe9"))
    run("compare", "--models", inputs / "model", "--data", folder, "--output_dir", folder).check()
    assert "Training" not in train(tones, folder).refused("not UTF-8").err

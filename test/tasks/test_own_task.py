"""A user's task, from training to use."""

import csv
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from framework import UserError, load
from framework.config.yaml_io import dump_yaml, read_yaml_mapping
from framework.data import CommonCollateFn
from framework.inference.tables import nested_csv_table
from framework.inference.workers import run_on_workers
from framework.layers.padding import masked_mean
from framework.layers.subgraph import Subgraph
from framework.models import AbsModel
from framework.models.storage import read_model_folder
from framework.tasks import AbsTask, ASRTask
from framework.tasks.acoustic import add_acoustic_arguments, build_acoustic_model
from helpers import RATE, TINY, data_flags, run, tone_speech, write_wav


class LetterCounter(AbsModel):
    training_only_parts = ("teacher",)

    def __init__(self, acoustic):
        super().__init__()
        self.acoustic = acoustic
        self.output = nn.Linear(acoustic.output_size(), 1)
        self.teacher = nn.Linear(50, 50).requires_grad_(False)

    def count(self, speech, lengths):
        return self.output(masked_mean(*self.acoustic(speech, lengths)))[:, 0, 0]

    def forward(self, speech, speech_lengths, letters):
        return (self.count(speech, speech_lengths) - letters).square().mean(), {}, len(letters)

    def predict(self, speech, speech_lengths):
        counts = self.count(speech, speech_lengths)
        return [{"count": count, "about": {"samples": n}} for count, n in zip(counts, speech_lengths, strict=True)]


class CountTask(AbsTask):
    @classmethod
    def add_task_arguments(cls, parser):
        add_acoustic_arguments(parser)

    @classmethod
    def build_preprocess_fn(cls, args, train):
        return lambda uid, data: {"speech": data["speech"], "letters": float(len(data["text"]))}

    @classmethod
    def build_collate_fn(cls, args, train):
        return CommonCollateFn()

    @classmethod
    def build_model(cls, args):
        return LetterCounter(build_acoustic_model(args))


def trained(task, tones, exp, *flags):
    task.main(cmd=[*data_flags(tones, exp), "--max_steps", 2, "--use_tensorboard", "false", "--device", "cpu", *flags])
    return exp


def rename_task(exp, name):
    """As if its class had not been imported."""
    path = exp / "model/config.yaml"
    path.write_text(dump_yaml(read_yaml_mapping(path) | {"task": name}))


@pytest.fixture(scope="module")
def counter(tones, tmp_path_factory):
    return trained(CountTask, tones, tmp_path_factory.mktemp("counter"), *TINY)


def test_predictions_are_the_models_own_in_any_batch(counter, tones):
    clips, model = sorted(tones.glob("valid/*.wav")), CountTask.load_model(counter)
    results = run("predict", "--model", counter, tones / "valid").check().json()
    assert [result["id"] for result in results] == [clip.stem for clip in clips]
    alone = load(counter, "cpu", batch_size=1).predict(clips)
    assert [r["count"] for r in alone] == pytest.approx([r["count"] for r in results], abs=1e-4)
    speech = tone_speech("abc")
    expected = model.count(torch.from_numpy(speech)[None], torch.tensor([len(speech)])).item()
    assert load(counter, "cpu").predict((speech, RATE)) == dict(
        id="audio", count=pytest.approx(expected, abs=1e-5), about={"samples": len(speech)}
    )


def test_csv_has_one_header_after_a_failed_clip_and_a_rerun(counter, tmp_path):
    for name in ("a", "c"):
        write_wav(tmp_path / f"in/{name}.wav", tone_speech(name))
    (tmp_path / "in/=b.wav").write_bytes(b"not audio")
    words = ["predict", "--model", counter, tmp_path / "in", "--format", "csv", "--output_file", tmp_path / "out.csv"]
    run(*words).refused("=b", status=1)
    write_wav(tmp_path / "in/=b.wav", tone_speech("bb"))
    run(*words).check()
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["id"], row["about.samples"]) for row in rows] == [("'=b", "6400"), ("a", "3200"), ("c", "3200")]


def test_csv_has_a_column_for_the_keys_of_any_clip(counter, tmp_path, monkeypatch):
    def predict(self, speech, lengths):
        return [{"short" if length < 4000 else "long": length} for length in lengths.tolist()]

    monkeypatch.setattr(type(load(counter, "cpu").model), "predict", predict)
    clips = [write_wav(tmp_path / f"{name}.wav", tone_speech(name)) for name in ("a", "bb")]
    printed = run("predict", "--model", counter, *clips, "--format", "csv").check().out
    assert printed == "id,short,long\na,3200,\nbb,,6400\n"


def test_csv_keeps_text_as_text():
    result = {"id": 'a,"b"\r=c', "note": " @SUM(1)", "score": -1.5, "tags": ["é", 2]}
    _, row = csv.reader(nested_csv_table([result]).splitlines(keepends=True))
    assert row == ['a,"b"\n=c', "' @SUM(1)", "-1.5", json.dumps(["é", 2], ensure_ascii=False)]


def test_a_teacher_is_not_in_the_model_folder(counter):
    assert not any(name.startswith("teacher") for name in read_model_folder(counter).weights)
    assert CountTask.load_model(counter).teacher is None


@pytest.mark.parametrize("source", ["small_xlsr", "tone_model"])
def test_it_starts_from_any_pretrained_encoder(source, tones, tmp_path, request):
    source, clip = request.getfixturevalue(source), (tone_speech("ab c"), RATE)
    trained(CountTask, tones, tmp_path, "--pretrained", source, "--optim_conf", "lr=1e-9")
    assert "pretrained" not in read_model_folder(tmp_path).config
    np.testing.assert_allclose(load(tmp_path, "cpu").encode(clip), load(source, "cpu").encode(clip), atol=1e-4)


def test_a_flag_of_the_tasks_own_may_be_called_pretrained():
    class OwnFlag(CountTask):
        @classmethod
        def add_task_arguments(cls, parser):
            add_acoustic_arguments(parser)
            parser.add_argument("--pretrained", action="store_true")

    assert OwnFlag.model_config(OwnFlag.parse_args(["--pretrained"]))["pretrained"] is True


def test_what_prepare_derives_with_numpy_is_stored_as_values(tones, tmp_path):
    class Derived(CountTask):
        @classmethod
        def add_task_arguments(cls, parser):
            add_acoustic_arguments(parser)
            parser.add_argument("--labels", nargs="+")
            parser.add_argument("--mean", type=float)

        @classmethod
        def prepare(cls, args, corpus, folder):
            return {"labels": np.unique(["yes", "no", "yes"]), "mean": np.mean([1, 2])}

    config = read_model_folder(trained(Derived, tones, tmp_path, *TINY)).config
    assert (config["labels"], config["mean"]) == (["no", "yes"], 1.5)


def test_a_derived_value_with_no_flag_is_named_and_the_advice_works(tones, tmp_path, monkeypatch):
    class Unflagged(CountTask):
        @classmethod
        def prepare(cls, args, corpus, folder):
            return {"unit": "letters"}

        @classmethod
        def build_model(cls, args):
            model = super().build_model(args)
            model.unit = args.unit
            return model

    def with_the_flag(parser):
        add_acoustic_arguments(parser)
        parser.add_argument("--unit")

    run("predict", "--model", trained(Unflagged, tones, tmp_path, *TINY), tones / "valid").refused("Add --unit")
    monkeypatch.setattr(Unflagged, "add_task_arguments", with_the_flag)
    assert load(trained(Unflagged, tones, tmp_path, *TINY), "cpu").model.unit == "letters"


def test_graph_outputs_may_have_the_names_of_operators(counter, tmp_path, monkeypatch):
    def export():
        return run("export", "--model", counter, "--format", "onnx", "--int8", "--output_dir", tmp_path / "onnx")

    monkeypatch.setattr(LetterCounter, "graph_outputs", lambda self, frames, lengths: {"frames": 2 * frames})
    export().refused("'frames'", "another name")
    monkeypatch.setattr(
        LetterCounter, "graph_outputs", lambda self, frames, lengths: {"linear": self.output(frames.mean(dim=1))}
    )
    export().check()
    speech, exported = tone_speech("abc"), load(tmp_path / "onnx", "cpu")
    (count,) = exported.model.acoustic.session.run(["linear"], {"speech": speech[None]})
    assert count.item() == pytest.approx(exported.predict((speech, RATE))["count"], abs=1e-4)


def test_a_part_can_be_a_graph_of_its_own(counter, tmp_path, monkeypatch):
    def subgraphs(self, frames):
        examples = [{"means": frames[0, :rows, None]} for rows in (5, 1)]
        return {"output": Subgraph(self.output, examples, ["count"])}

    monkeypatch.setattr(LetterCounter, "subgraphs", subgraphs)
    run("export", "--model", counter, "--format", "onnx", "--output_dir", tmp_path / "onnx").check()
    assert not read_model_folder(tmp_path / "onnx").weights
    clips = [(tone_speech(text), RATE) for text in ("abc", "cab", "bca")]
    ours, theirs = ([r["count"] for r in load(name, "cpu").predict(clips)] for name in (tmp_path / "onnx", counter))
    assert ours == pytest.approx(theirs, abs=1e-3)
    (tmp_path / "onnx/output.onnx").unlink()
    with pytest.raises(UserError, match=r"has no output\.onnx"):
        load(tmp_path / "onnx")


def test_a_head_is_kept_only_for_the_same_labels(tones, tmp_path):
    class Labelled(CountTask):
        @classmethod
        def add_task_arguments(cls, parser):
            add_acoustic_arguments(parser)
            parser.add_argument("--labels", nargs="+")

    def head(exp):
        return read_model_folder(exp).weights["output.weight"]

    first = trained(Labelled, tones, tmp_path / "first", *TINY, "--labels", "a", "b")
    for labels, is_kept in (("ab", True), ("ba", False)):
        flags = ["--pretrained", first, "--optim_conf", "lr=1e-9", "--seed", 5, "--labels", *labels]
        assert torch.allclose(head(trained(Labelled, tones, tmp_path / labels, *flags)), head(first)) == is_kept


def test_a_flag_of_the_tasks_own_may_be_called_lora_rank():
    class OwnFlag(CountTask):
        @classmethod
        def add_task_arguments(cls, parser):
            add_acoustic_arguments(parser)
            parser.add_argument("--lora_rank", type=int, default=4)

    assert OwnFlag.model_config(OwnFlag.parse_args([]))["lora_rank"] == 4


def test_encode_gives_the_hidden_states_of_transformers(small_xlsr):
    import transformers

    speech, encoder = tone_speech("abc"), load(small_xlsr, "cpu")
    normalized = torch.from_numpy((speech - speech.mean()) / np.sqrt(speech.var() + 1e-7))[None]
    with torch.no_grad():
        theirs = transformers.Wav2Vec2Model.from_pretrained(small_xlsr).eval()(normalized, output_hidden_states=True)
    first, last = encoder.encode((speech, RATE), layers="all")
    np.testing.assert_allclose(first, theirs.hidden_states[1][0], atol=1e-4)
    for frames in (last, encoder.encode((speech, RATE)), encoder.encode((speech, RATE), -1)):
        np.testing.assert_allclose(frames, theirs.last_hidden_state[0], atol=1e-4)
    assert encoder.frame_seconds == 0.02
    for layers in (0, 3, "last", [1.5], []):
        with pytest.raises(UserError, match="layers"):
            encoder.encode((speech, RATE), layers)


def test_long_audio_is_encoded_frame_for_frame(tone_model):
    clip = tone_speech("ab c " * 20), RATE
    whole, windowed = (load(tone_model, "cpu", window_seconds=seconds).encode(clip) for seconds in (30, 6))
    assert whole.shape == windowed.shape and np.corrcoef(whole.ravel(), windowed.ravel())[0, 1] > 0.98


def test_mistakes_are_named(counter, tone_model, tones, tmp_path, monkeypatch):
    run("transcribe", "--model", counter, tones / "valid").refused("cannot transcribe", "predict")
    run("predict", "--model", tone_model, tones / "valid").refused("cannot predict", "transcribe")
    with pytest.raises(UserError, match="longer than 300 s"):
        load(counter, "cpu").predict((np.ones(301 * 8000, np.float32), 8000))
    monkeypatch.setattr(LetterCounter, "predict", lambda self, speech, lengths: {"count": 1})
    run("predict", "--model", counter, tones / "valid").refused("one dict for each clip")
    monkeypatch.delattr(LetterCounter, "predict")
    run("predict", "--model", counter, tones / "valid").refused("LetterCounter has no predict")
    rename_task(trained(CountTask, tones, tmp_path, *TINY), "Elsewhere")
    run("predict", "--model", tmp_path, tones / "valid").refused("Elsewhere", "--import_module")

    class AsInFunASR(CountTask):
        @classmethod
        def build_model(cls, args, train): ...

    with pytest.raises(UserError, match=r"build_model\(cls, args\)"):
        AsInFunASR.parse_args([])


def test_a_task_in_an_installed_plugin_is_found(counter, tones, tmp_path, monkeypatch):
    from framework.config.plugins import import_installed_plugins

    rename_task(trained(CountTask, tones, tmp_path / "exp", *TINY), "PluggedIn")
    (tmp_path / "plugged.py").write_text(f"from {__name__} import CountTask\nclass PluggedIn(CountTask): ...\n")
    (info := tmp_path / "plugged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[speechtask.plugins]\nplugged = plugged\n")
    monkeypatch.syspath_prepend(tmp_path)
    import_installed_plugins.cache_clear()
    assert load(tmp_path / "exp", "cpu").predict((tone_speech("a"), RATE))["about"] == {"samples": 3200}


def test_a_subclass_of_the_recogniser_with_one_more_flag(tone_model, tones, tmp_path):
    class Tagged(ASRTask):
        @classmethod
        def add_task_arguments(cls, parser):
            super().add_task_arguments(parser)
            parser.add_argument("--tag", default="none")

    exp = trained(Tagged, tones, tmp_path / "exp", "--pretrained", tone_model, "--tag", "mine")
    assert read_model_folder(exp).config["tag"] == "mine"
    expected = (tones / "valid/text").read_text()
    assert run("transcribe", "--model", exp, tones / "valid").check().out == expected
    as_in_release_0_2 = shutil.copytree(exp / "model", tmp_path / "old")
    config = {key: value for key, value in read_yaml_mapping(exp / "model/config.yaml").items() if "task" not in key}
    (as_in_release_0_2 / "config.yaml").write_text(dump_yaml(config | {"task": "asr"}))
    assert run("transcribe", "--model", as_in_release_0_2, tones / "valid").check().out == expected
    rename_task(exp, "Elsewhere")
    run("export", "--model", exp, "--format", "onnx", "--output_dir", tmp_path / "onnx").check()
    for folder in (exp, tmp_path / "onnx"):
        assert run("transcribe", "--model", folder, tones / "valid").check().out == expected


def test_overlapping_calls_leave_the_threads_as_they_were():
    def threads_of_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    def call(_):
        run_on_workers(work, range(4), limit=2)
        return torch.get_num_threads()

    def work(_):
        all_running.wait(60)
        seen.add((torch.get_num_threads(), threads_of_a_new_thread()))

    before, seen, all_running = torch.get_num_threads(), set(), threading.Barrier(4)
    torch.set_num_threads(16)
    try:
        with ThreadPoolExecutor(2) as callers:
            assert list(callers.map(call, range(2))) == [16, 16]
        assert seen == {(8, 16)} and torch.get_num_threads() == threads_of_a_new_thread() == 16
    finally:
        torch.set_num_threads(before)


def test_a_batch_that_runs_out_of_memory_is_halved(counter, tones, monkeypatch):
    clips, real = [(tone_speech("ab", seed), RATE) for seed in range(5)], LetterCounter.predict
    expected = load(counter, "cpu").predict(clips)

    def predict(self, speech, lengths):
        if len(speech) > most:
            raise torch.OutOfMemoryError
        return real(self, speech, lengths)

    monkeypatch.setattr(LetterCounter, "predict", predict)
    most = 2
    counts = [result["count"] for result in load(counter, "cpu").predict(clips)]
    assert counts == pytest.approx([result["count"] for result in expected], abs=1e-5)
    most = 0
    with pytest.raises(UserError, match="out of memory"):
        load(counter, "cpu").predict(clips)


def test_precision_is_the_one_asked_for(tone_model, tones):
    clip = tone_speech("ab c"), RATE
    full, half = (load(tone_model, "cpu", precision=name).encode(clip) for name in ("auto", "bf16"))
    assert half.dtype == np.float32 and 1e-4 < np.abs(full - half).max() < 0.3
    outcome = run("transcribe", "--model", tone_model, tones / "valid", "--precision", "bf16").check()
    assert outcome.out == (tones / "valid/text").read_text()

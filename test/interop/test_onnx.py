"""ONNX export, with PyTorch as the oracle."""

import json
import logging
import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from framework import UserError, load
from framework.api.onnx_export import TracedModel
from framework.config.conf import conf_parameters
from framework.data.audio import load_audio
from framework.encoders import encoder_choices
from framework.inference.ctc.emissions import NEVER, emit
from framework.inference.live import LiveRecognizer
from framework.interop.onnx import graph_file
from framework.interop.onnx.int8 import safe_integers, zero_point
from framework.layers.transform import AbsTransform
from framework.models.storage import StoredModel, write_model_folder
from framework.tasks import ASRTask, PronunciationTask
from framework.text.vocabulary import Vocabulary
from framework.utils.interruption import Interrupted, Interruption
from helpers import RATE, TINY_WAV2VEC2, run, run_process, tone_speech, write_files

# Otherwise pytest gives this logger a handler, and PyTorch then spends seconds on describing each trace.
logging.getLogger("torch.__trace").propagate = True

SMALL = {**TINY_WAV2VEC2, "num_blocks": 1, "subsampling_channels": 4, "hidden_size": 32, "linear_units": 128}
SHORT_CNN = dict(conv_channels=[16] * 2, conv_kernels=[40, 9], conv_strides=[40, 8])  # each layer slows the trace
STACKED = dict(frontend="kaldi_fbank", frontend_conf=dict(stack_frames=7, stack_stride=6))
# Each encoder once, with the front ends and the options that trace differently spread among them.
SETTINGS = {
    "conformer": dict(frontend_conf=dict(classic=True), encoder_conf=dict(classic=True, positions="relative")),
    "data2vec_encoder": dict(encoder_conf=dict(conv_channels=[16], conv_kernels=[3], conv_strides=[2])),
    "rnn": dict(encoder_conf=dict(subsample=[3], output_size=128)),
    "sanm": STACKED,
    "sanm_chunk_opt": STACKED,
    "wav2vec2": dict(frontend=None, normalize="utterance_mvn", encoder_conf=SHORT_CNN | dict(position_kernel=128)),
    "whisper": dict(frontend="whisper", encoder_conf=dict(num_blocks=2, pool_after=1)),
}
CASES = [
    (name, SETTINGS.get(name, {}))
    for name in encoder_choices.choices()
    if not encoder_choices.get_class(name).takes_channels
]
CASES += [("conformer", dict(encoder_conf=dict(num_blocks=3, half_rate_blocks=1)))]
CASES += [("rnn", dict(encoder_conf=dict(rnn_type="gru", bidirectional=False, subsample=[2], output_size=128)))]


def small_args(encoder, settings=()):
    settings, keys = dict(settings), conf_parameters(encoder_choices.get_class(encoder))[0]
    conf = {key: value for key, value in SMALL.items() if key in keys} | settings.pop("encoder_conf", {})
    args = ASRTask.parse_args(["--encoder", encoder])
    vars(args).update(settings, encoder=encoder, encoder_conf=conf, token_list=["<blank>", *"abcdefg"])
    return args


def small_model(encoder, settings=()):
    torch.manual_seed(0)
    return ASRTask.build_model(small_args(encoder, settings)).eval()


@pytest.mark.parametrize(("encoder", "settings"), CASES, ids=[name for name, _ in CASES])
def test_every_encoder_matches_pytorch_at_any_length(encoder, settings):
    model = small_model(encoder, settings)
    traced = TracedModel(model)
    _, graph = traced.checked(traced.graph)  # from 0.01 to 30 s
    int8 = traced.in_int8()
    assert len(traced.checked(int8)[0]) < traced.graph.ByteSize()
    assert "MatMulInteger" in {node.op_type for node in int8.graph.node}
    if encoder in ("data2vec_encoder", "whisper"):  # their convolutions are over time, and so become products
        groups = [
            o.i for node in int8.graph.node if node.op_type == "Conv" for o in node.attribute if o.name == "group"
        ]
        assert 1 not in groups
    if encoder == "wav2vec2":  # a cast there would keep the runtime from folding constants
        unfoldable = {node.output[0] for node in int8.graph.node if node.op_type == "CastLike"}
        assert not any(unfoldable & set(node.input) for node in int8.graph.node if node.op_type == "Range")
    if encoder == "transformer":  # it has a ReLU, and layers that read values of both signs
        tensors = {tensor.name: tensor for tensor in int8.graph.initializer}
        zeros = (tensors[node.input[2]] for node in int8.graph.node if node.op_type == "MatMulInteger")
        assert {int(numpy_helper.to_array(zero)) for zero in zeros} == {32, 128}
    lengths = torch.tensor([1, 401, *np.random.default_rng(0).integers(500, 20000, 6)])
    speech = 0.1 * torch.randn(len(lengths), 20000)
    with torch.no_grad():
        (expected, counts), (logits, frames) = model.logits(speech, lengths), graph(speech, lengths)
    assert frames.tolist() == counts.tolist() and {count % 2 for count in counts.tolist() if count > 2} == {0, 1}
    for row, count in enumerate(counts):
        torch.testing.assert_close(logits[row, :count], expected[row, :count], rtol=0, atol=2e-3)


@pytest.fixture(scope="module")
def exported(tone_model, tones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx") / "int8"
    flags = ["--format", "onnx", "--int8", "--data", tones / "valid", "--output_dir", folder]
    return folder, run("export", "--model", tone_model, *flags).check()


def test_export_measures_both_precisions_and_writes_the_one_asked_for(exported):
    folder, outcome = exported
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in outcome.out.splitlines())
    assert header[:3] == ["graph", "MB", "WER %"] and [row[0] for row in rows] == ["fp32", "int8"]
    assert [float(row[2]) for row in rows] == [0, 0] and all(float(row[3]) > 0 for row in rows)
    assert float(rows[0][1]) >= float(rows[1][1]) == round((folder / "model.onnx").stat().st_size / 1e6, 2)
    graph = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(graph)
    assert b".py" not in graph.SerializeToString()  # no stack trace with this machine's paths


def test_the_folder_transcribes_and_aligns_as_its_model_does_in_any_batch(exported, tone_model, tones):
    folder, _ = exported
    alone, together = (
        run("transcribe", "--model", folder, tones / "valid", "--format", "json", "--batch_size", size).check().json()
        for size in (1, 8)
    )
    assert alone == together
    assert [f"{row['id']} {row['text']}" for row in alone] == (tones / "valid/text").read_text().splitlines()
    text = "ab c " * 12 + "ba"  # more than one window
    ours, theirs = (load(name).align((tone_speech(text), RATE), text)["words"] for name in (folder, tone_model))
    np.testing.assert_allclose([word["start"] for word in ours], [word["start"] for word in theirs], atol=0.05)


def test_a_ctc_folder_gives_its_models_words_without_importing_torch(exported, tone_model, tones):
    code = "import sys\nfrom framework.cli.main import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"
    flags = [tones / "valid", "--format", "json", "--vad", "true", "--batch_size", 2]
    two_workers = os.environ | {"OMP_NUM_THREADS": "2"}
    ours = run_process(sys.executable, "-c", code, "transcribe", "--model", exported[0], *flags, env=two_workers)
    assert ours.check().json() == run("transcribe", "--model", exported[0], *flags).check().json()
    expected = [row["text"] for row in run("transcribe", "--model", tone_model, *flags).check().json()]
    assert [row["text"] for row in ours.json()] == expected and any(expected)


def test_the_blank_takes_the_best_logit_of_the_silent_tokens():
    vocabulary = Vocabulary(["<s>", "<blank>", "a", "<unk>", "b", "<sos/eos>"])
    model = SimpleNamespace(ctc=torch.nn.Identity(), codec=SimpleNamespace(vocabulary=vocabulary), blank_id=1)
    logits = 40 * torch.randn(1, 50, 6, generator=torch.Generator().manual_seed(0))
    merged = logits[0].clone()
    merged[:, vocabulary.silent_ids] = NEVER
    merged[:, 1] = logits[0][:, vocabulary.silent_ids].amax(dim=1)
    (emissions,) = emit(model, logits, torch.tensor([50]), with_frames=False)
    np.testing.assert_allclose(emissions.log_probs, merged.log_softmax(dim=1), 1e-6, 1e-6)


def test_a_folder_recognises_live_and_a_running_graph_can_be_broken_off(exported, monkeypatch):
    model, samples = load(exported[0]), tone_speech("ab c.......cab")
    results = LiveRecognizer(model, RATE, partials=False).transcribe([samples])
    assert [result["text"] for result in results] == ["ab c", "cab"]
    interruption, session, finished = Interruption(), model.model.acoustic.session, []
    run_graph = session.run
    monkeypatch.setattr(session, "run", lambda *args: interruption.set() or finished.append(run_graph(*args)))
    with pytest.raises(Interrupted), interruption:
        model.transcribe((samples, RATE))
    assert interruption.is_set and not finished


def test_a_loaded_folder_outlives_its_files_with_any_number_of_threads(exported, tmp_path, monkeypatch):
    model = load(shutil.copytree(exported[0], tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    monkeypatch.setattr("framework.interop.onnx.runtime.thread_count", lambda: torch.get_num_threads() + 1)
    assert model.transcribe((tone_speech("ab c"), RATE))["text"] == "ab c"


def test_mistakes_are_named(exported, tone_model, tones, tmp_path):
    folder, _ = exported
    export = ["export", "--format", "onnx", "--output_dir"]
    run(*export, folder, "--model", tone_model).refused("not empty")
    run(*export, tmp_path / "new", "--model", folder).refused("is an ONNX export")
    unlabelled = write_files(tmp_path / "data", wav_scp=f"a {next(tones.glob('valid/*.wav'))}\n")
    run(*export, tmp_path / "new", "--model", tone_model, "--data", unlabelled).refused("no transcripts")
    run("tutor", "--model", folder).refused("is an ONNX export")
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "tokens.txt").write_text("<blank>\na\n")
    run("transcribe", "--model", copy, tones / "valid").refused("the token list 2 tokens")
    (copy / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:999])
    run("transcribe", "--model", copy, tones / "valid").refused("model.onnx is damaged")
    assert not (tmp_path / "new").exists()


def test_a_graph_that_differs_at_another_length_is_refused():
    class Fickle(AbsTransform):
        def forward(self, x, lengths):
            return (2 * x if x.shape[1] > 100 else x), lengths  # tracing records one branch

    model = small_model("rnn", dict(encoder_conf=dict(subsample=[], bidirectional=False)))
    model.acoustic.postencoder = Fickle(model.acoustic.output_size())
    traced = TracedModel(model)
    with pytest.raises(UserError, match=r"on 0.01 s of audio, the fp32 graph differs from PyTorch"):
        traced.checked(traced.graph)


def test_a_multi_channel_model_is_refused():
    with pytest.raises(UserError, match="only single-channel"):
        TracedModel(small_model("mfcca_enc"))


def test_a_model_too_large_for_one_file_has_its_weights_beside_it(monkeypatch, tmp_path):
    monkeypatch.setattr(graph_file, "_MAX_BYTES", 1000)
    # WavLM with adapters, so that their layers are traced too.
    conf = SHORT_CNN | dict(variant="wavlm", position_buckets=16, max_bucket_distance=40, adapter_size=4)
    settings = SETTINGS["wav2vec2"] | dict(encoder_conf=conf)
    config = ASRTask.model_config(small_args("wav2vec2", settings))
    write_model_folder(tmp_path / "model", StoredModel(config, small_model("wav2vec2", settings).state_dict()))
    run("export", "--model", tmp_path / "model", "--format", "onnx", "--output_dir", tmp_path / "out", "--int8").check()
    folder = (tmp_path / "out").rename(tmp_path / "moved")
    onnx.checker.check_model(folder / "model.onnx")
    assert (folder / "model.onnx.data").stat().st_size > 8 * 1024

    speech = torch.from_numpy(tone_speech("abc cab"))[None]
    with torch.no_grad():
        ours = load(tmp_path / "model", "cpu").model.logits(speech, torch.tensor([speech.shape[1]]))[0][0].numpy()
    exported = load(folder).model.clip_logits(speech[0].numpy())
    assert (exported - ours).std() < 0.1 * ours.std()
    (folder / "model.onnx.data").unlink()
    with pytest.raises(UserError, match="model.onnx.data"):
        load(folder)


@pytest.mark.parametrize("inputs", [64, 65])
def test_int8_weights_cannot_overflow_sixteen_bits(inputs):
    random = np.random.default_rng(0)
    weight = np.vstack([random.normal(size=(500, inputs)), np.ones(inputs), np.zeros(inputs)])
    integers, scale = safe_integers(weight)
    pairs = np.pad(integers.astype(int), [(0, 0), (0, inputs % 2)]).reshape(len(weight), -1, 2)
    assert 255 * max(pairs.clip(min=0).sum(axis=2).max(), -pairs.clip(max=0).sum(axis=2).min()) < 2**15
    assert (abs(integers * scale[:, None] - weight) <= 0.501 * scale[:, None]).all()


def test_int8_spends_no_steps_on_values_that_an_activation_never_gives():
    x = torch.randn(50, 512, generator=torch.Generator().manual_seed(0))
    assert zero_point(torch.nn.functional.gelu(x).numpy()) == 32
    # Near zero, GELU halves whatever it is given.
    assert zero_point(x.numpy()) == zero_point(torch.nn.functional.gelu(x / 100).numpy()) == 128
    assert zero_point(np.zeros((3, 64))) == 128


def test_the_mandarin_tutor_in_int8_is_small_and_assesses(corpora, tmp_path):
    run("export", "--model", "mandarin-tutor", "--format", "onnx", "--int8", "--output_dir", tmp_path / "out").check()
    assert sum(path.stat().st_size for path in (tmp_path / "out").iterdir()) <= 11e6
    clip = corpora / "audio-cmn/syllables/ma1.opus"
    for text, errors in (("ma1", []), ("ma4", ["tone"])):
        (result,) = run("assess", "--model", tmp_path / "out", "--text", text, clip, "--format", "json").check().json()
        expected = load("mandarin-tutor").assess((load_audio(clip, RATE), RATE), text)
        assert result["words"][0]["units"][0]["errors"] == errors and abs(result["score"] - expected["score"]) < 5


def test_a_hugging_face_model_exports_with_its_tokens(tones, tmp_path):
    tokens = write_files(tmp_path, tokens="<blank>\n<unk>\n<space>\na\nb\nc\nd\né\n") / "tokens"
    settings = SETTINGS["wav2vec2"] | dict(specaug=None, normalize_conf=dict(eps=1e-7))
    config = ASRTask.model_config(small_args("wav2vec2", settings)) | {"token_list": tokens}
    write_model_folder(tmp_path / "own", StoredModel(config, small_model("wav2vec2", settings).state_dict()))
    for source, kind in (("own", "hf"), ("hf", "onnx")):
        run("export", "--model", tmp_path / source, "--format", kind, "--output_dir", tmp_path / kind).check()
    ours, theirs = (run("transcribe", "--model", tmp_path / name, tones / "valid").check() for name in ("onnx", "hf"))
    assert ours.out == theirs.out and len(ours.out) > 150


def test_a_rater_on_a_frozen_front_end_exports_with_it(tmp_path):
    config = ASRTask.model_config(small_args("wav2vec2", SETTINGS["wav2vec2"])) | {"token_list": None}
    weights = small_model("wav2vec2", SETTINGS["wav2vec2"]).state_dict()
    write_model_folder(tmp_path / "base", StoredModel(config, weights))
    frontend = json.dumps(dict(model=str(tmp_path / "base"), layers=[1]))
    tokens = write_files(tmp_path, tokens="<blank>\nB\nIY\nT\n") / "tokens"
    flags = f"--model rater --token_type arpabet --token_list {tokens} --frontend pretrained --encoder rnn".split()
    encoder = "{num_blocks: 1, hidden_size: 8, subsample: [], bidirectional: false}"
    args = PronunciationTask.parse_args([*flags, "--frontend_conf", frontend, "--encoder_conf", encoder])
    torch.manual_seed(0)
    weights = PronunciationTask.build_model(args).state_dict()
    write_model_folder(tmp_path / "model", StoredModel(PronunciationTask.model_config(args), weights))
    run("export", "--model", tmp_path / "model", "--format", "onnx", "--output_dir", tmp_path / "out").check()

    def ratings(folder):
        assessor = load(folder)
        return assessor._rate(assessor.read("beat"), assessor.listen((tone_speech("abc"), RATE)))[0]

    expected = ratings(tmp_path / "model")
    shutil.rmtree(tmp_path / "base")
    torch.testing.assert_close(ratings(tmp_path / "out"), expected, rtol=0, atol=5e-3)

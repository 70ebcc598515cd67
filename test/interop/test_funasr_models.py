"""Paraformer and SenseVoice folders, laid out as the published ones, with weights made by the installed FunASR."""

import io
import json
import re
import shutil

import numpy as np
import pytest
import sentencepiece
import torch
import yaml

from framework import load
from framework.tasks import ASRTask
from helpers import RATE, data_flags, run, tone_speech, write_files, write_tone_data

TOKENS = ["<blank>", "<s>", "</s>", *"你好世界天气", *"abc", "ab", "cab", "it's", "<unk>"]
TAGS = ["zh", "en", "ja", "nospeech", "HAPPY", "NEUTRAL", "Speech", "BGM", "withitn", "woitn"]
EDGES = ("start", "end")
NO_DROPOUT = dict(dropout_rate=0.0, positional_dropout_rate=0.0)
SANM = dict(output_size=16, linear_units=24, num_blocks=2, input_layer="pe", **NO_DROPOUT)
PREDICTOR = dict(idim=16, threshold=1.0, l_order=1, r_order=1, tail_threshold=0.45, dropout=0.0)
PARAFORMER = dict(
    model="Paraformer",
    model_conf=dict(
        ctc_weight=0.0, lsm_weight=0.1, length_normalized_loss=True, predictor_weight=1.0, predictor_bias=1
    ),
    encoder="SANMEncoder",
    encoder_conf=SANM,
    decoder="ParaformerSANMDecoder",
    decoder_conf=dict(linear_units=24, num_blocks=3, att_layer_num=2, kernel_size=5, sanm_shfit=1, **NO_DROPOUT),
    predictor="CifPredictorV2",
    predictor_conf=PREDICTOR,
    frontend="WavFrontend",
    frontend_conf=dict(n_mels=20, lfr_m=7, lfr_n=6, dither=0.0),
    tokenizer="CharTokenizer",
    tokenizer_conf=dict(unk_symbol="<unk>", split_with_space=True),
)
TIMESTAMPS = dict(smooth_factor2=0.25, noise_threshold2=0.01, upsample_times=3, upsample_type="cnn_blstm")
BICIF = PARAFORMER | dict(
    model="BiCifParaformer", predictor="CifPredictorV3", predictor_conf=PREDICTOR | TIMESTAMPS | {"use_cif1_cnn": False}
)
CONFIGS = {
    "paraformer": PARAFORMER,
    "bicif": BICIF,
    "seaco": BICIF
    | dict(
        model="SeacoParaformer",
        model_conf=PARAFORMER["model_conf"] | dict(inner_dim=16, NO_BIAS=3),
        seaco_decoder="ParaformerSANMDecoder",
        seaco_decoder_conf=dict(linear_units=8, num_blocks=1, att_layer_num=1, wo_input_layer=True),
    ),
    "aishell": PARAFORMER
    | dict(
        model_conf=dict(ctc_weight=0.3, lsm_weight=0.1, predictor_weight=1.0),
        encoder="ConformerEncoder",
        encoder_conf=dict(output_size=16, linear_units=24, num_blocks=1, macaron_style=True, **NO_DROPOUT),
        decoder="ParaformerSANDecoder",
        decoder_conf=dict(linear_units=24, num_blocks=2, **NO_DROPOUT),
        predictor="CifPredictor",
        frontend_conf=dict(n_mels=20, dither=0.0),
    ),
    "sensevoice": dict(
        model="SenseVoiceSmall",
        model_conf=dict(length_normalized_loss=True, sos=1, eos=2, ignore_id=-1),
        encoder="SenseVoiceEncoderSmall",
        encoder_conf=SANM | dict(tp_blocks=2),
        frontend="WavFrontend",
        frontend_conf=PARAFORMER["frontend_conf"],
        tokenizer="SentencepiecesTokenizer",
        tokenizer_conf=dict(bpemodel=None, unk_symbol="<unk>"),
    ),
}
CLIPS = [tone_speech(text, seed) for seed, text in enumerate(["abc cab b", "ca", "b a ccc abba bc", "bb cb"])]


def write_folder(folder, config):
    """Returns FunASR's own AutoModel of the folder."""
    from funasr import AutoModel

    torch.manual_seed(0)
    size = 20 * config["frontend_conf"].get("lfr_m", 1)
    shift, scale = (" ".join(map(str, row.tolist())) for row in (-10 - torch.rand(size), 0.2 + torch.rand(size) / 9))
    statistics = ["<AddShift>", f"<LearnRateCoef> 0 [ {shift} ]", "<Rescale>", f"<LearnRateCoef> 0 [ {scale} ]"]
    files = {"am.mvn": "\n".join(statistics), "config.yaml": yaml.dump(config)}
    names = dict(init_param="model.pt", config="config.yaml", frontend_conf=dict(cmvn_file="am.mvn"))
    if config["tokenizer"] == "CharTokenizer":
        files |= {"tokens.json": json.dumps(TOKENS), "seg_dict": "abc\tab c\n"}
        names["tokenizer_conf"] = dict(token_list="tokens.json", seg_dict_file="seg_dict")
    else:
        pieces = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["abc cab b", "你好世界", "ca b ab"]),
            model_writer=pieces,
            vocab_size=40,
            hard_vocab_limit=False,
            user_defined_symbols=[f"<|{tag}|>" for tag in TAGS],
            minloglevel=2,
        )
        (folder / "five_languages.model").write_bytes(pieces.getvalue())
        names["tokenizer_conf"] = dict(bpemodel="five_languages.model")
    write_files(folder, **files, **{"configuration.json": json.dumps({"file_path_metas": names})})
    torch.save({}, folder / "model.pt")
    peer = AutoModel(model=str(folder), device="cpu", ncpu=1, disable_update=True, disable_pbar=True)
    for parameter in peer.model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    torch.save(peer.model.state_dict(), folder / "model.pt")
    return peer


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    made = {}

    def folder_and_peer(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            made[name] = folder, write_folder(folder, CONFIGS[name])
        return made[name]

    return folder_and_peer


def inputs(peer, clip):
    speech, lengths = torch.from_numpy(clip)[None], torch.tensor([len(clip)])
    return (speech, lengths), peer.kwargs["frontend"](speech, lengths)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["paraformer", "seaco", "aishell"])
@torch.no_grad()
def test_paraformers_outputs_and_transcripts_match(name, published):
    folder, peer = published(name)
    recognizer, theirs = load(folder, "cpu"), peer.model.eval()
    results = recognizer.transcribe([(clip, RATE) for clip in CLIPS])
    for clip, result in zip(CLIPS, results, strict=True):
        audio, features = inputs(peer, clip)
        encoded = theirs.encode(*features)
        sounds, counts, *_ = theirs.calc_predictor(*encoded)
        expected, _ = theirs.cal_decoder_with_predictor(*encoded, sounds, counts.long())
        assert_close(recognizer.model.recognize(*recognizer.model.acoustic(*audio)).logits.log_softmax(dim=2), expected)
        text = peer.generate(clip)[0]["text"]
        # With timestamps, FunASR puts a space between all its words.
        assert text and text == (" ".join(w["word"] for w in result["words"]) if name == "seaco" else result["text"])


def test_the_timestamp_predictor_gives_funasrs_times(published, monkeypatch):
    folder, peer = published("seaco")
    recognizer = load(folder, "cpu")
    for layer in (recognizer.model.decoder.output, peer.model.decoder.output_layer):  # so that each token is a word
        monkeypatch.setattr(layer, "bias", torch.nn.Parameter(100.0 * torch.tensor([t in "你好世界" for t in TOKENS])))
    for clip in CLIPS:
        audio, features = inputs(peer, clip)
        with torch.no_grad():
            frames, lengths = recognizer.model.acoustic(*audio)
            weights = recognizer.model.timestamp_weights(frames, lengths)
            assert_close(weights, peer.model.calc_predictor_timestamp(*peer.model.encode(*features), None)[2])
        milliseconds = [1000 * word[edge] for word in recognizer.transcribe((clip, RATE))["words"] for edge in EDGES]
        # They round to a frame of 20 ms, and draw the last token out into the silence after it.
        expected = np.ravel(peer.generate(clip)[0]["timestamp"]).clip(min=0)
        np.testing.assert_allclose(milliseconds[:-1], expected[:-1], atol=12)


@pytest.mark.parametrize("name", ["paraformer", "bicif", "aishell"])
@pytest.mark.parametrize("sampling_ratio", [0.0, 0.75])
def test_paraformers_losses_and_gradients_match(name, sampling_ratio, published, monkeypatch):
    folder, peer = published(name)
    ours, theirs = load(folder, "cpu").model.train(), peer.model.eval()
    ours.acoustic.eval()
    ours.sampling_ratio = theirs.sampling_ratio = sampling_ratio
    # So that both samplers show the first tokens.
    monkeypatch.setattr(torch, "randperm", torch.arange)
    monkeypatch.setattr(torch, "rand", lambda shape, device: torch.linspace(0, 0.9, shape[1]).expand(shape))
    # Their last token is lost where rounding leaves the weights' sum just below a whole number.
    predict = type(theirs.predictor).forward

    def surely_firing(self, frames, text, mask, **options):
        return predict(self, frames, text, mask, target_label_length=torch.tensor([text.shape[1] + 2e-6]), **options)

    monkeypatch.setattr(type(theirs.predictor), "forward", surely_firing)
    audio, features = inputs(peer, CLIPS[0])
    text = torch.tensor([[3, 9, 9, 5, 12, 4]]), torch.tensor([6])
    (loss, _, weight), (expected, _, their_weight) = ours(*audio, *text), theirs(*features, *text)
    assert_close(loss, expected[0])
    assert weight == their_weight
    (gradient,) = torch.autograd.grad(loss, ours.predictor.conv.weight)
    assert_close(gradient, torch.autograd.grad(expected, theirs.predictor.cif_conv1d.weight)[0])


def test_pieces_are_joined_as_funasr_joins_them():
    from funasr.utils.postprocess_utils import sentence_postprocess

    from framework.text.codec import TextCodec

    tokens = [*TOKENS, "a@@", "ca@@"]
    codec, random = TextCodec(tokens, "seg_dict"), np.random.default_rng(0)
    words = [["你"], ["好"], ["a"], ["b"], ["it's"], ["<unk>"], ["a@@", "b"], ["ca@@", "a@@", "cab"], ["</s>"]]
    for _ in range(300):
        pieces = [piece for index in random.integers(len(words), size=5) for piece in words[index]]
        assert codec.decode(map(tokens.index, pieces)) == sentence_postprocess(pieces)[0]


def test_text_is_cut_by_the_dictionary_and_otherwise_into_the_longest_pieces(tmp_path):
    from framework.text.codec import TextCodec

    tokens = [*TOKENS, "a@@", "b@@", "ca@@"]
    write_files(tmp_path, seg_dict="cab\tca@@ b\r\n\r\n天\t<unk>\r\n")
    codec = TextCodec(tokens, "seg_dict", tmp_path / "seg_dict")
    assert [tokens[i] for i in codec.encode("你 好CAB天, caab")] == ["你", "好", "ca@@", "b", "天", "ca@@", "ab"]


@pytest.mark.parametrize("tokenizer", ["SentencepiecesTokenizer", "CharTokenizer"])
def test_an_english_paraformers_pieces_are_in_the_order_of_its_token_list(tokenizer, tmp_path):
    from framework.interop.sources import open_config
    from framework.text.codec import TextCodec
    from framework.text.tokenizers import train_bpe

    (tmp_path / "bpe.model").write_bytes(train_bpe(["abc cab b", "ba ca"], 12, []))
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "bpe.model"))
    tokens = ["<blank>", "<s>", "</s>", *sorted(map(pieces.id_to_piece, range(1, len(pieces)))), "<unk>"]
    files = {"config.yaml": yaml.dump(PARAFORMER | dict(tokenizer=tokenizer)), "tokens.json": json.dumps(tokens)}
    config = open_config(write_files(tmp_path, **files, **{"am.mvn": ""}))
    codec = TextCodec(config["token_list"], config["token_type"], config.get("bpemodel"))
    assert codec.decode(map(tokens.index, pieces.encode("cab ba abc", out_type=str))) == "cab ba abc"


@pytest.mark.parametrize(("language", "use_itn"), [("auto", False), ("ja", False), ("zh", True)])
@torch.no_grad()
def test_sensevoices_transcripts_match_and_hold_no_tags(language, use_itn, published):
    folder, peer = published("sensevoice")
    recognizer, logits = load(folder, "cpu"), []
    hook = peer.model.ctc.ctc_lo.register_forward_hook(lambda _, __, output: logits.append(output[0]))
    results = recognizer.transcribe([(clip, RATE) for clip in CLIPS], language=language, use_itn=use_itn)
    for clip, result in zip(CLIPS, results, strict=True):
        peer.generate(clip, language=language, use_itn=use_itn)
        tokenizer, best = peer.kwargs["tokenizer"], logits[-1][4:].argmax(dim=1).unique_consecutive()
        expected = re.sub(r"<\|\w+\|>", "", tokenizer.decode(best[best != 0].tolist()))
        assert result["text"] == " ".join(expected.split())

        def likeliest(place, tags, tokenizer=tokenizer):
            return max(tags, key=lambda tag: logits[-1][place, tokenizer.sp.piece_to_id(f"<|{tag}|>")]).lower()

        heard = likeliest(0, TAGS[:4]).replace("nospeech", "") if result["text"] else ""
        assert result["language"] == (heard or None if language == "auto" else language)
        assert (result["emotion"], result["event"]) == (likeliest(1, TAGS[4:6]), likeliest(2, TAGS[6:8]))
        queries = torch.tensor([[peer.model.lid_dict[language], 1, 2, 14 if use_itn else 15]])
        tags, frames, _ = recognizer.model.answer(*inputs(peer, clip)[0], queries)
        assert_close(torch.cat([tags, recognizer.model.ctc(frames)], dim=1)[0], logits[-1])
    hook.remove()
    assert any(result["text"] for result in results)


def test_an_exported_sensevoice_takes_the_queries_and_gives_the_tags(published, tmp_path):
    folder, _ = published("sensevoice")
    run("export", "--model", folder, "--format", "onnx", "--output_dir", tmp_path).check()
    original, exported = load(folder, "cpu"), load(tmp_path, "cpu")
    clips, texts = [(clip, RATE) for clip in CLIPS], set()
    for options in (dict(), dict(language="ja"), dict(language="zh", use_itn=True)):
        expected, results = (
            [[result[key] for key in ("text", "language", "emotion", "event")] for result in results]
            for results in (original.transcribe(clips, **options), exported.transcribe(clips, **options))
        )
        assert results == expected
        texts.add(tuple(text for text, *_ in results))
    assert len(texts) > 1
    speech = torch.from_numpy(CLIPS[0])[None], torch.tensor([len(CLIPS[0])])
    assert_close(exported.model.logits(*speech), original.model.logits(*speech))  # without queries


def test_sensevoices_loss_matches(published, monkeypatch):
    from framework.interop.sources import open_model

    folder, peer = published("sensevoice")
    stored = open_model(folder)
    stored.config["language"] = "en"
    ours, theirs = ASRTask.restore_model(stored, folder), peer.model.eval()
    english, spoken, *text = map(peer.kwargs["tokenizer"].sp.piece_to_id, ["<|en|>", "<|woitn|>", "a", "b", "你"])
    theirs.lid_int_dict, theirs.textnorm_int_dict = {english: 4}, {spoken: 15}  # they are the published list's ids
    monkeypatch.setattr(torch, "rand", lambda *shape, **_: torch.ones(shape))
    audio, features = inputs(peer, CLIPS[0])
    expected, _, _ = theirs(*features, torch.tensor([[english, -1, -1, spoken, *text]]), torch.tensor([7]))
    assert_close(ours(*audio, torch.tensor([text]), torch.tensor([3]))[0], expected[0])


@pytest.mark.parametrize("name", ["seaco", "sensevoice"])
def test_fine_tuning_keeps_every_weight_and_adds_new_tokens(name, published, tmp_path):
    folder, peer = published(name)
    for seed, split in enumerate(["train", "valid"]):
        text = write_tone_data(tmp_path / split, 4, seed) / "text"
        text.write_text(text.read_text().replace("\n", " 新\n"), "utf-8")
    flags = ["--max_steps", 1, "--optim_conf", "lr=0", "--use_tensorboard", "false", "--language", "zh"]
    log = run("train", "asr", "--pretrained", folder, *data_flags(tmp_path, tmp_path / "exp"), *flags).check().err
    assert "from scratch" not in log and "Not carried over" not in log and re.search("lacks: .*新", log)
    assert ("not used: bias_encoder, hotword_output_layer, seaco_decoder" in log) == (name == "seaco")
    before, after = (load(model, "cpu").model.state_dict() for model in (folder, tmp_path / "exp"))
    assert all(torch.equal(tensor, after[key][: len(tensor)]) for key, tensor in before.items() if tensor.ndim)
    (result, *_) = run("transcribe", "--model", tmp_path / "exp", tmp_path / "valid", "--format", "json").check().json()
    assert result["language"] == "zh"


@pytest.mark.parametrize("name", ["aishell", "sensevoice"])
def test_their_configs_train_from_scratch_as_the_same_model(name, published, tmp_path):
    folder, peer = published(name)
    more = dict(train_conf=dict(max_epoch=3), dataset_conf=dict(batch_size=2, data_split_num=32))
    write_files(tmp_path, **{"train.yaml": yaml.dump(CONFIGS[name] | more)})
    args = ASRTask.parse_args(["--config_dialect", "funasr", "--config", tmp_path / "train.yaml"])
    args.token_type, args.token_list = "char", load(folder, "cpu").codec.vocabulary.tokens
    ours, theirs = (sum(p.numel() for p in model.parameters()) for model in (ASRTask.build_model(args), peer.model))
    assert ours == theirs and args.max_epoch == 3


def test_a_folder_that_lacks_something_is_refused_by_name(published, tones, tmp_path):
    def transcribing(name, *flags, without=None, **files):
        folder = shutil.copytree(published(name)[0], tmp_path / str(len(list(tmp_path.iterdir()))))
        if without:
            (folder / without).unlink()
        return run("transcribe", "--model", write_files(folder, **files), tones / "valid", *flags)

    for file in ("model.pt", "am.mvn", "tokens.json"):
        transcribing("paraformer", without=file).refused(f"needs its {file}")
    transcribing("paraformer", without="configuration.json").check()
    transcribing("paraformer", **{"tokens.json": json.dumps(TOKENS[:-1])}).refused("wrong shape")
    transcribing("paraformer", **{"tokens.json": '{"a": 0}'}).refused("a list of tokens")
    transcribing("paraformer", **{"config.yaml": "model: UniASR"}).refused("UniASR", "SenseVoiceSmall open")
    transcribing("paraformer", "--use_itn").refused("--use_itn does not apply")
    transcribing("sensevoice", without="five_languages.model").refused("needs its five_languages.model")
    transcribing("sensevoice", "--language", "de").refused("zh, en, yue, ja, ko")

import json
import shutil

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import framework
from framework import UserError
from framework.interop.sources import open_config, open_model
from framework.models.storage import write_model_folder
from framework.tasks import ASRTask, PronunciationTask, SSLTask
from framework.text.whisper import WhisperCodec
from helpers import RATE, WHISPER_SHAPES, tone_speech, whisper_features, write_whisper


def padded(rows, value=0):
    rows = [torch.as_tensor(row) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(rows, True, value), torch.tensor([len(row) for row in rows])


def restored(folder, **changes):
    stored = open_model(folder)
    stored.config["model_conf"] |= changes.pop("model_conf", {})
    stored.config |= changes
    return ASRTask.restore_model(stored, folder)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    write_whisper(folder := tmp_path_factory.mktemp("whisper"))
    return folder


@pytest.mark.parametrize("shape", WHISPER_SHAPES)
def test_the_loss_matches(tmp_path, shape):
    theirs = write_whisper(tmp_path, **WHISPER_SHAPES[shape])
    theirs.model.encoder.embed_positions.weight.data += torch.randn(150, 24)  # as if trained
    theirs.half().save_pretrained(tmp_path)
    ours, theirs = restored(tmp_path, language="en"), theirs.float()
    clips, texts = [tone_speech("ab"), tone_speech("cab abc")], [ours.codec.encode(t) for t in ("ab", "Cab, é!")]
    prefix, end = ours.prefix("en"), ours.codec.end_id
    control = [ours.codec.vocabulary.tokens[index][2:-2] for index in prefix]
    assert control == ["startoftranscript", *([] if shape == "english_only" else ["en", "transcribe"]), "notimestamps"]
    inputs, _ = padded([prefix + text for text in texts], end)
    labels, _ = padded([[-100] * (len(prefix) - 1) + text + [end] for text in texts], -100)
    expected = theirs(whisper_features(theirs, clips), decoder_input_ids=inputs, labels=labels).loss
    loss, _, weight = ours(*padded(clips), *padded(texts, -1))
    torch.testing.assert_close(loss, expected, rtol=0, atol=1e-3)
    assert weight == sum(map(len, texts)) + 2


@pytest.mark.parametrize("pad_input", [True, False])
def test_the_cache_gives_what_teacher_forcing_does_for_each_clip_alone(small, pad_input):
    model = restored(small, model_conf={"pad_input": pad_input})
    clips, tokens = [tone_speech(text) for text in ("ab", "cab abc", "c c")], torch.randint(260, (3, 9))
    with torch.no_grad():
        alone = [model.decoder.states(*model.encode(*padded([c])), t[None]) for c, t in zip(clips, tokens, strict=True)]
        frames, lengths = model.encode(*padded(clips))
        assert lengths.tolist() == ([150] * 3 if pad_input else [21, 71, 31])
        cache = model.decoder.new_cache(frames, lengths)
        first = model.decoder.advance(tokens[:, :4], cache)
        cache.keep_clips([2, 1])
        cache.keep_rows(rows := [2, 2, 1, 1])
        later = [model.decoder.advance(tokens[rows, place, None], cache) for place in range(4, 9)]
    torch.testing.assert_close(torch.cat([first[rows], *later], dim=1), torch.cat(alone)[rows], rtol=0, atol=1e-3)


def test_what_is_too_long_is_dropped_whole(small):
    model = restored(small, language="fa")
    clips, texts = [tone_speech("a" * 16), tone_speech("ab"), tone_speech("c")], [[1], [2] * 37, [4] * 36]
    loss, stats, weight = model(*padded(clips), *padded(texts, -1))
    assert "longer than" in stats["dropped"][0] and "37 tokens" in stats["dropped"][1] and weight == 37
    torch.testing.assert_close(loss, model(*padded(clips[2:]), *padded(texts[2:]))[0])


def test_a_model_folder_stands_alone(small, tmp_path):
    shutil.copytree(small, tmp_path / "theirs")
    write_model_folder(tmp_path / "ours", open_model(tmp_path / "theirs"))
    shutil.rmtree(tmp_path / "theirs")
    assert restored(tmp_path / "ours").codec.encode("ab c") == [259, 258]


def test_settings_come_from_whichever_files_there_are(small, tmp_path):
    shutil.copytree(small, tmp_path, dirs_exist_ok=True)
    assert open_config(tmp_path)["language"] is None
    edit_json(tmp_path / "generation_config.json", language="Persian", alignment_heads=[[1, 2]])
    assert open_config(tmp_path)["language"] == "fa" and restored(tmp_path).alignment_heads == [[1, 2]]
    edit_json(tmp_path / "generation_config.json", alignment_heads=[[1, 2], [25, 6]])  # a teacher's
    assert restored(tmp_path).alignment_heads == [[1, head] for head in range(6)]
    (tmp_path / "generation_config.json").unlink()
    for forced, language in ((262, None), (263, "zh")):
        edit_json(tmp_path / "config.json", forced_decoder_ids=[[1, forced]], suppress_tokens=[9])
        model = restored(tmp_path)
        assert (model.codec.cleaner.language, model.suppress_tokens, model.multilingual) == (language, (9,), True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("generation_config.json", '{"alignment_heads": [1, 2]}', "is malformed"),
        ("added_tokens.json", "{}", "not Whisper's"),
        ("merges.txt", "no such", "cannot be read"),
        ("tokenizer.json", '{"model": ', "invalid JSON"),
    ],
)
def test_a_damaged_file_is_named(small, tmp_path, name, content, message):
    shutil.copytree(small, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        framework.load(tmp_path)


def test_without_a_tokenizer_there_is_only_the_encoder(small, tmp_path, caplog):
    shutil.copytree(small, tmp_path, dirs_exist_ok=True)
    (tmp_path / "merges.txt").unlink()
    assert framework.load(tmp_path).encode((tone_speech("ab"), RATE)).shape == (21, 24)
    assert "copy tokenizer.json" in caplog.text


@pytest.mark.parametrize("task", [PronunciationTask, SSLTask, ASRTask])
def test_pretrained_gives_the_encoder_to_other_models(small, task):
    args = task.parse_args(["--pretrained", small, *(["--model", "ctc_attention"] if task is ASRTask else [])])
    assert args.encoder == "whisper" and args.model != "whisper" and not vars(args).get("decoder")
    args.token_list = ["<blank>", "ma1"]
    task.initialize_model(args, model := task.build_model(args))
    expected = open_model(small).weights["acoustic.encoder.first_conv.weight"]
    assert torch.equal(model.acoustic.encoder.first_conv.weight, expected)


@pytest.fixture(scope="module")
def real_tokenizers(hub_model):
    folder = hub_model("openai/whisper-tiny")
    return WhisperCodec(open_config(folder)["whisper_tokenizer"]), transformers.AutoTokenizer.from_pretrained(folder)


@given(st.text("ab Zé'.1今天の🙂کتاب\u200c"))
def test_the_real_tokens_match(real_tokenizers, text):
    ours, theirs = real_tokenizers
    text = " ".join(text.split())
    assert ours.encode(text) == theirs.encode(f" {text}".rstrip(" "), add_special_tokens=False)
    assert ours.decode(ours.encode(text)) == text


def test_text_never_becomes_a_control_token_nor_half_a_character(real_tokenizers):
    codec, text = real_tokenizers[0], "a <|endoftext|> <|1.00|>"
    assert max(ids := codec.encode(text)) < codec.end_id and codec.decode(ids) == text
    ids = codec.encode("鼹鼠")
    assert len(ids) > 3 and codec.decode(ids[:-1]) == "鼹"


def test_the_real_whisper_tiny_matches(hub_model):
    folder = hub_model("openai/whisper-tiny")
    ours, theirs = restored(folder), transformers.WhisperForConditionalGeneration.from_pretrained(folder).eval()
    assert ours.prefix("fa") == [50258, 50300, 50359, 50363] and len(ours.languages) == 99
    clip, tokens = tone_speech("abc ca" * 5), torch.tensor([ours.prefix("en") + ours.codec.encode("Beep, beep.")])
    with torch.no_grad():
        expected = theirs(whisper_features(theirs, [clip]), decoder_input_ids=tokens).logits
        torch.testing.assert_close(ours.decoder(*ours.encode(*padded([clip])), tokens), expected, rtol=0, atol=5e-3)


def test_other_kinds_of_model_are_named(tmp_path):
    transformers.SEWConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="'sew' model"):
        open_model(tmp_path)

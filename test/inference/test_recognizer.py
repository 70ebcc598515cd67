import numpy as np
import pytest
import torch
from praatio import textgrid

from framework import UserError, load
from framework.data.kaldi import read_data_dir
from framework.inference.formats import writer_for
from helpers import RATE, ROOT, tone_speech, write_wav


@pytest.fixture(scope="module")
def recognizer(tone_model):
    return load(tone_model)


def spans(result):
    return [(word["start"], word["end"], word["confidence"]) for word in result["words"]]


def test_a_path_its_bytes_and_an_array_give_one_result(recognizer, tmp_path):
    speech = tone_speech("..ab cca.", rate=44100)
    path = write_wav(tmp_path / "my clip.wav", speech, 44100, subtype="FLOAT")
    by_path, by_bytes, by_array = recognizer.transcribe([path, path.read_bytes(), (speech, 44100)])
    assert (by_path["id"], by_path["text"], by_path["duration"]) == ("my_clip", "ab cca", 1.8)
    assert by_path["words"] == by_bytes["words"] == by_array["words"]
    # A space is a beep too, which the word before it covers.
    assert np.array(spans(by_path)) == pytest.approx(np.array([(0.44, 0.96, 1), (1.04, 1.56, 1)]), abs=0.06)
    with pytest.raises(UserError, match="sample rate"):
        recognizer.transcribe(speech)


def test_silence_padding_is_heard_but_not_timed(tone_model, recognizer):
    speech = tone_speech(".ab c.")
    padded = load(tone_model, pad_seconds=0.48).transcribe((speech, RATE))
    by_hand = recognizer.transcribe((np.pad(speech, int(0.48 * RATE)), RATE))
    assert padded["duration"] == 1.2 and padded["text"] == by_hand["text"]
    expected = np.clip(np.array(spans(by_hand)) - [0.48, 0.48, 0], 0, 1.2)
    assert np.array(spans(padded)) == pytest.approx(expected)


def test_a_word_heard_in_the_padding_still_has_a_length(tone_model, monkeypatch):
    recognizer, beeps = load(tone_model, pad_seconds=1), tone_speech("a b. ")
    real = recognizer.model.acoustic.forward

    def hear_beeps_at_both_ends(speech, lengths):
        speech[:, :RATE] = speech[:, -RATE:] = torch.from_numpy(beeps)
        return real(speech, lengths)

    monkeypatch.setattr(recognizer.model.acoustic, "forward", hear_beeps_at_both_ends)
    words = recognizer.transcribe((tone_speech(".c ."), RATE))["words"]
    assert len(words) >= 3 and all(0 <= word["start"] < word["end"] <= 0.8 for word in words)


def test_a_device_is_a_name_or_pytorchs_own(tone_model):
    assert next(load(tone_model, torch.device("cpu")).model.parameters()).is_cpu
    with pytest.raises(UserError, match="not 'gpu'"):
        load(tone_model, "gpu")


def test_a_mistyped_folder_is_not_blamed_on_the_hub(tmp_path, monkeypatch):
    def refuse(*_):
        raise UserError("log in")

    (tmp_path / "exp/first").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("framework.interop.huggingface.hub.download", refuse)
    with pytest.raises(UserError, match="Did you mean 'exp/first'"):
        load("exp/frist")


def test_real_transcripts_do_not_depend_on_the_batch(corpora, english_model):
    clips = [clip.audio for clip in read_data_dir(corpora / "librispeech-test-other")[1:11]]
    alone, together = (load(english_model, batch_size=size).transcribe(clips) for size in (1, 10))
    assert [result["text"] for result in alone] == [result["text"] for result in together]
    assert alone[1]["text"] == "YOU DON'T MEAN THAT YOU THOUGHT ME SO SILLY"


def test_alignment_agrees_with_decoding_in_any_letter_case(recognizer):
    audio = tone_speech(".ab cca b"), RATE
    aligned = recognizer.align(audio, "“AB, — Cca b!”")
    assert [word["word"] for word in aligned["words"]] == ["“AB, —", "Cca", "b!”"]
    assert spans(aligned) == spans(recognizer.align(audio, "ab cca b"))
    assert spans(aligned) == spans(recognizer.transcribe(audio))


def test_a_word_that_cannot_be_spelled_is_flagged_and_moves_no_other(recognizer):
    audio = tone_speech("ab ccac ba"), RATE
    result, truth = recognizer.align(audio, "ab 25 bá"), spans(recognizer.align(audio, "ab ccac ba"))
    assert [(word["word"], word["aligned"]) for word in result["words"]] == [("ab", True), ("25", False), ("bá", True)]
    assert spans(result) == [truth[0], (*truth[1][:2], 0), truth[2]]


def test_numbers_are_spelled_out_for_alignment_given_a_language(english_model):
    clip = next(c for c in read_data_dir(ROOT / "egs/demo/asr/synthetic_speech/train") if "for seven" in c.text)
    recognizer = load(english_model)
    with_digit = recognizer.align(clip.audio, clip.text.replace("seven", "7"), language="en")
    assert with_digit["words"][4]["word"] == "7" and spans(with_digit) == spans(recognizer.align(clip.audio, clip.text))


@pytest.mark.parametrize(("text", "message"), [("a" * 50, "too long for the audio"), (" ... ", "no words")])
def test_impossible_alignments(recognizer, text, message):
    with pytest.raises(UserError, match=message):
        recognizer.align((tone_speech("ab"), RATE), text)


WORDS = [
    ("<b>hi</b>", 0.5, 1.0),
    ('"a&b"', 1.0, 1.25),
    ("-->", 1.3, 1.4),
    ("你", 3661.0, 3661.2),
    ("好", 3661.2, 3661.5),
]
TRANSCRIPT = {
    "id": "u",
    "text": "unused",
    "duration": 3661.6,
    "words": [{"word": word, "start": start, "end": end, "confidence": 0.5} for word, start, end in WORDS],
}


def test_subtitles_keep_text_as_text():
    srt, vtt = (writer_for(name)(TRANSCRIPT) for name in ("srt", "vtt"))
    assert "<b>" not in srt and srt.count("-->") == 2
    assert srt.replace("\u2060", "") == (
        '1\n00:00:00,500 --> 00:00:01,700\n<b>hi</b> "a&b" -->\n\n2\n01:01:01,000 --> 01:01:01,600\n你好\n\n'
    )
    assert vtt.startswith('WEBVTT\n\n00:00:00.500 --> 00:00:01.700\n&lt;b&gt;hi&lt;/b&gt; "a&amp;b" --&gt;\n\n')


def test_ctm_and_textgrid(tmp_path):
    assert writer_for("ctm")(TRANSCRIPT).splitlines()[1] == 'u 1 1.000 0.250 "a&b" 0.500'
    (tmp_path / "u.TextGrid").write_text(writer_for("textgrid")(TRANSCRIPT))
    tier = textgrid.openTextgrid(str(tmp_path / "u.TextGrid"), includeEmptyIntervals=False).getTier("words")
    assert [(label, start, end) for start, end, label in tier.entries] == WORDS


def test_batches_side_by_side_give_the_same_and_leave_the_thread_count(tone_model):
    recognizer, clips = load(tone_model, "cpu"), [(tone_speech("abc " * count + "a"), 16000) for count in range(6)]
    expected = recognizer.transcribe(clips)
    torch.set_num_threads(2)
    try:
        assert recognizer.transcribe(clips) == expected and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)

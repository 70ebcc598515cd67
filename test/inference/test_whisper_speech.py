"""The real whisper-tiny on real speech, with failures brought about where it has none."""

import numpy as np
import pytest
import torch
import transformers

import framework
from framework.data.audio import load_audio
from framework.data.utterance import AudioRef
from framework.inference.whisper import passages
from helpers import RATE, whisper_features

SAID = "printing in the only sense with which we are at present concerned differs from most if not from all the arts"


@pytest.fixture(scope="module")
def tiny(hub_model):
    return framework.load(hub_model("openai/whisper-tiny"), device="cpu")


@pytest.fixture(scope="module")
def english(corpora):
    return load_audio(AudioRef(str(corpora / "long/lj001.opus"), 0, 9.655), RATE)


@pytest.fixture(scope="module")
def clean(tiny, english):
    return tiny.transcribe((english, RATE))


def plain(tiny, result):
    return tiny.codec.cleaner(result["text"])


def first_clip(corpora, language):
    return load_audio(sorted((corpora / "commonvoice" / language).rglob("*.opus"))[0], RATE)


def add_fault(monkeypatch, fault, searches=1):
    """Have the first searches use one more filter."""
    left = iter(range(searches))

    class FaultySearch(passages.Search):
        def __call__(self, *args):
            if next(left, None) is not None:
                self.filters = [*self.filters, fault]
            return super().__call__(*args)

    monkeypatch.setattr(passages, "Search", FaultySearch)


def test_texts_and_languages_are_those_of_transformers(tiny, corpora, hub_model, english, clean):
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(hub_model("openai/whisper-tiny"))
    japanese = first_clip(corpora, "ja")
    ours = [clean, tiny.transcribe((japanese, RATE))]
    expected = theirs.generate(whisper_features(theirs, [english, japanese])).tolist()
    assert [result["text"] for result in ours] == [tiny.codec.decode(tokens) for tokens in expected]
    assert [result["language"] for result in ours] == ["en", "ja"]
    assert "".join(word["word"] for word in ours[1]["words"]) == ours[1]["text"].replace(" ", "")


def test_words_start_where_wav2vec2_aligns_them(english_model, english, clean):
    aligned = framework.load(english_model).align((english, RATE), clean["text"])["words"]
    errors = [abs(ours["start"] - theirs["start"]) for ours, theirs in zip(clean["words"], aligned, strict=True)]
    assert np.quantile(errors, 0.85) <= 0.15


def test_the_language_is_told_from_speech_and_holds_for_the_recording(tiny, corpora):
    spanish = first_clip(corpora, "es")
    hiss = np.random.default_rng(0).normal(0, 1e-3, 35 * RATE).astype(np.float32)
    result = tiny.transcribe((np.concatenate([hiss, spanish, hiss, spanish]), RATE), translate=True)
    assert result["language"] == "es" and result["words"][0]["start"] > 35 and result["words"][-1]["start"] > 70


def test_speech_after_an_early_end_is_not_skipped(tiny, english, monkeypatch):
    def end_early(logits, written):
        logits[:, tiny.codec.end_id] += 100 * (written >= 12)

    add_fault(monkeypatch, end_early)
    result = tiny.transcribe((english, RATE))
    assert plain(tiny, result).startswith(SAID) and result["words"][-1]["end"] > 9


@pytest.mark.parametrize("hotwords", [None, ["Valledupar", "Ochoa Daza", "Olivier van Noort"]])
def test_no_speaker_of_three_is_passed_over(tiny, corpora, hotwords):
    """In one window, this model leaves out the second. With the hotwords it stops after the first."""
    names = [f"commonvoice/es/clips/common_voice_es_{number}.opus" for number in (20111418, 18951460, 21304806)]
    clips = [load_audio(corpora / name, RATE) for name in names]
    result = tiny.transcribe((np.concatenate(clips), RATE), language="es", hotwords=hotwords)
    starts = [word["start"] for word in result["words"]]
    counts, _ = np.histogram(starts, np.cumsum([0, *map(len, clips)]) / RATE)
    assert min(counts) >= 7 and starts == sorted(starts) and result["text"].count("contacto") == 1
    assert result["text"] == " ".join(word["word"] for word in result["words"])


@pytest.mark.parametrize("searches", [1, 4])
def test_a_loop_is_caught_even_if_every_retry_loops(tiny, english, monkeypatch, searches):
    phrase = tiny.codec.encode("differs from")

    def loop(logits, written):
        logits[:, phrase[written % 2]] += 100 * (written >= 16)

    add_fault(monkeypatch, loop, searches)
    text = plain(tiny, tiny.transcribe((english, RATE)))
    assert text.count("differs") <= 2 and text.startswith(SAID[:65]) and text.endswith("exhibition")


def test_hotwords_change_the_spelling_and_are_not_echoed(tiny, corpora, english, monkeypatch):
    name = load_audio(AudioRef(str(corpora / "long/lj001.opus"), 42, 49), RATE)
    assert "Guthenburg" in tiny.transcribe((name, RATE), hotwords=["Guthenburg"])["text"]
    echo = [*tiny.codec.encode("Kubernetes, Grafana."), tiny.codec.end_id]

    def write_the_prompt(logits, written):
        logits[:, echo[written]] += 100

    add_fault(monkeypatch, write_the_prompt)
    assert plain(tiny, tiny.transcribe((english, RATE), hotwords=["Kubernetes", "Grafana"])).startswith(SAID)


def test_silence_and_noise_give_no_text(tiny):
    time = torch.arange(5 * RATE) / RATE
    chord = sum(torch.sin(2 * torch.pi * pitch * time) for pitch in (262, 330, 392)) / 10
    clips = [np.zeros(RATE, np.float32), np.random.default_rng(0).normal(0, 0.1, 5 * RATE), chord.numpy()]
    assert [r["text"] for r in tiny.transcribe([(clip, RATE) for clip in clips], prompt="Kubernetes")] == [""] * 3

import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from framework import load
from framework.data.audio import load_audio
from framework.data.utterance import AudioRef
from framework.decoders.greedy import greedy_search
from framework.inference.ctc.emissions import Emissions, best_cut
from framework.inference.windows import cut_windows, join_windows
from framework.metrics.error_rate import evaluate
from framework.text.cleaner import TextCleaner
from helpers import RATE, peak_megabytes, tone_speech, tone_text


@given(st.integers(1, 200), st.integers(2, 20), st.integers(1, 10), st.integers(1, 7))
def test_cutting_and_joining_gives_every_frame_once(length, hop, overlap, pieces):
    overlap = min(overlap, hop)
    windows = cut_windows(np.array_split(-np.arange(length, dtype=float), pieces), hop + overlap, overlap)
    joined = np.concatenate(list(join_windows((window[:, None] for window in windows), hop)))
    assert joined[:, 0].tolist() == (-np.arange(length)).tolist()


@pytest.mark.parametrize("lag", [-4, -1, 1, 4])
def test_a_token_that_two_windows_place_apart_is_kept_once(lag):
    for position in range(64, 96):
        left, right = np.zeros((2, 100), int)
        left[position], right[position - 60 + lag] = 1, 1
        windows = [Emissions(np.log(np.eye(2)[labels] + 1e-6)) for labels in (left, right)]
        joined = Emissions.concatenate(join_windows(windows, 60, lambda *shared: best_cut(*shared, blank=0)))
        assert [span.token for span in greedy_search([joined.log_probs], 0)] == [1]


def test_a_word_slid_across_a_windows_edge(tone_model):
    recognizer = load(tone_model, window_seconds=3)
    hiss, word = tone_speech("." * 25), tone_speech("abba")
    clips = [(np.insert(hiss, offset, word), RATE) for offset in range(RATE // 2, 7 * RATE // 2, 777)]
    assert {result["text"] for result in recognizer.transcribe(clips)} == {"abba"}


@pytest.mark.parametrize("extra_samples", [-1, 0, 1])
def test_one_windows_length_plus_or_minus_a_sample(tone_model, extra_samples):
    speech = np.pad(tone_speech("abc cba aab cca"), (0, 1))[: 3 * RATE + extra_samples]
    assert load(tone_model, window_seconds=3).transcribe((speech, RATE))["text"] == "abc cba aab cca"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("call", ["transcribe(path)", "align(path, text)"])
def test_an_hour_takes_the_memory_of_two_minutes_and_keeps_its_timing(tone_model, tmp_path, call):
    minute = (tone_text(np.random.default_rng(0), 120)[:294].rstrip() + " ").ljust(296, ".") + "cab "
    peaks, last_words = [], []
    for minutes in (2, 60):
        with soundfile.SoundFile(tmp_path / "long.wav", "w", RATE, 1) as file:
            for _ in range(minutes):
                file.write(tone_speech(minute))
        (tmp_path / "text").write_text(minute.replace(".", "") * minutes)
        peaks.append(
            peak_megabytes(
                f"import framework; path, text = '{tmp_path}/long.wav', open('{tmp_path}/text').read()\n"
                f"last = framework.load('{tone_model}', 'cpu').{call}['words'][-1]\n"
                f"print(last['word'], last['start'], file=open('{tmp_path}/last', 'w'))"
            )
        )
        last_words.append((tmp_path / "last").read_text().split())
    assert peaks[1] < 1.2 * peaks[0]
    assert [word for word, _ in last_words] == ["cab", "cab"] and 3599.1 < float(last_words[1][1]) < 3599.4
    assert float(last_words[1][1]) - float(last_words[0][1]) == pytest.approx(58 * 60, abs=0.041)


def test_real_long_audio_is_as_good_as_its_segments_and_aligns(corpora, english_model):
    path, recognizer = corpora / "long/lj001.opus", load(english_model)
    rows = [line.split("\t") for line in (corpora / "long/lj001.tsv").read_text().splitlines()]
    pieces = recognizer.transcribe([AudioRef(str(path), float(row[1]), float(row[2])) for row in rows])
    reference = {"all": " ".join(row[3] for row in rows)}
    by_segment, whole = (
        evaluate(reference, {"all": text}, TextCleaner(language="en"), "word").total.error_rate
        for text in (" ".join(piece["text"] for piece in pieces), recognizer.transcribe(path)["text"])
    )
    assert whole <= by_segment + 0.005 and whole < 0.08

    words = iter(
        recognizer.align(
            (load_audio(path, RATE)[: int(float(rows[9][2]) * RATE)], RATE), " ".join(row[3] for row in rows[:10])
        )["words"]
    )
    for _, start, end, text in rows[:10]:
        own = [next(words) for _ in text.split()]
        assert float(start) - 0.1 <= own[0]["start"] and own[-1]["end"] <= float(end) + 0.1

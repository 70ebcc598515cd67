"""What the progress lines say, on a clock that the test moves."""

import io
import logging
import re
from types import SimpleNamespace

import numpy as np
import pytest
import tqdm.std

from framework.inference import batching
from framework.inference.options import InferenceOptions
from framework.inference.windows import Windows
from framework.utils import console


def test_the_time_left_is_right_for_results_that_come_in_bursts(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(tqdm.std, "time", lambda: clock.now)

    def results():
        with console.audio_progress() as audio:
            for burst in range(4):
                clock.now += 60
                audio.update(100.4)
                yield from range(50 * burst, 50 * burst + 50)

    with console.logs_shown(logging.INFO):
        assert list(console.clip_progress(results(), "Transcribing", 200)) == list(range(200))
    shown = capsys.readouterr().err
    times = ["01:00", "02:00, 02:00 left", "03:00, 01:00 left", "04:00, 00:00 left"]
    assert re.findall(r"/200 \[(.*)\]", shown) == times
    assert "Audio done: 402 s in 04:00" in shown


def test_audio_in_overlapping_windows_is_counted_once(monkeypatch):
    bar = tqdm.std.tqdm(file=io.StringIO())
    monkeypatch.setattr(batching, "audio_progress", lambda: bar)
    batcher = batching.Batcher(8000, InferenceOptions("cpu"))
    clips = batcher([(np.ones(25 * 8000, np.float32), 8000)], Windows(6, 8000, 80).cut, lambda pieces: pieces)
    assert sum(len(piece.samples) for _, pieces in clips for piece in pieces) > 27 * 8000
    assert bar.n == pytest.approx(25)

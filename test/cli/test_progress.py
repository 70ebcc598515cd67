"""What the progress lines say, on a clock that the test moves."""

import logging
import re
from types import SimpleNamespace

import tqdm.std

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

"""A recogniser that has learnt from short clips with the demo's config, on the recordings that they were cut from."""

import numpy as np
import pytest

from framework import load
from framework.data.audio import load_audio
from framework.data.augment import coloured_noise
from framework.data.kaldi import read_data_dir
from framework.metrics.error_rate import add_up, count_errors
from helpers import RATE, ROOT, data_flags, run

DEMO = ROOT / "egs/demo/asr"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    exp = tmp_path_factory.mktemp("demo")
    flags = ["--config", DEMO / "conf/train.yaml", "--max_epoch", 20, "--valid_interval", 1000, "--device", "cpu"]
    run("train", "asr", *data_flags(DEMO / "synthetic_speech", exp), *flags, "--use_tensorboard", "false").check()
    return load(exp, "cpu")


def test_whole_recordings_are_transcribed_at_any_volume_with_times_on_the_words(model):
    clips = sorted(read_data_dir(DEMO / "synthetic_speech/valid"), key=lambda clip: clip.audio.start)
    counts, places = {0: [], -20: []}, []
    for path in sorted({clip.audio.location for clip in clips}):
        own, speech = [clip for clip in clips if clip.audio.location == path], load_audio(path, RATE)
        for gain_db, found in counts.items():
            result = model.transcribe((np.round(speech * 10 ** (gain_db / 20) * 32767).astype(np.int16), RATE))
            found.append(count_errors(" ".join(clip.text for clip in own).split(), result["text"].split()))
        for clip in own:
            start, end = clip.audio.start, clip.audio.end
            heard = [word for word in result["words"] if start <= (word["start"] + word["end"]) / 2 < end]
            if [word["word"] for word in heard] == clip.text.split():
                # A command is said at an even pace, so a word's place in its text tells its place in time.
                for word in heard:
                    in_text = (f" {clip.text} ".index(f" {word['word']} ") + len(word["word"]) / 2) / len(clip.text)
                    places.append(abs(((word["start"] + word["end"]) / 2 - start) / (end - start) - in_text))
    assert all(add_up(found).error_rate <= 0.1 for found in counts.values())
    assert len(places) > 120 and np.quantile(places, 0.9) < 0.2

    np.random.seed(0)
    assert [model.transcribe((0.003 * coloured_noise(5 * RATE), RATE))["text"] for _ in range(3)] == [""] * 3

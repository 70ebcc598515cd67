"""Whether a recogniser's training data is speech, which decides whether it is later run with voice detection."""

from dataclasses import replace

import numpy as np

from framework.data.audio import load_audio
from framework.data.corpus import Corpus
from framework.inference.silero import RATE
from framework.inference.vad import find_speech
from framework.utils.errors import ClipError

_CLIPS = 40
_SECONDS = 10  # of each
_MOST_MISSED = 0.05


def is_speech(corpus: Corpus) -> bool:
    """True if the detector hears speech in nearly all of a sample of the clips that have a transcript."""
    rows = np.unique(np.linspace(0, len(corpus) - 1, _CLIPS).astype(int))
    clips = [(clip.audio, seconds) for clip, seconds in corpus.read(rows.tolist()) if clip.text]
    heard = missed = 0
    for audio, seconds in clips:
        try:
            samples = load_audio(replace(audio, end=audio.start + _SECONDS) if seconds > _SECONDS else audio, RATE)
        except ClipError:
            continue  # training reports it
        if find_speech(np.pad(samples, (0, max(RATE - len(samples), 0))), RATE):  # long enough to be judged
            heard += 1
        elif (missed := missed + 1) > _MOST_MISSED * len(clips):
            return False
    return heard > 0

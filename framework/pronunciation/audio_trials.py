"""Simulated mistakes in the audio: a good recording with one syllable's pitch changed, against its own text."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from framework.data.silence import Squeezed
from framework.pronunciation.assessor import Recording
from framework.pronunciation.retoning import SHAPES, Voice, usual_contour
from framework.pronunciation.segmentation import segment
from framework.text.phonology import Unit


def retone_one(units: Sequence[Unit], recording: Recording, stride: int) -> Iterator[tuple[np.ndarray, int, bool]]:
    """The speech with a syllable given its own tone, as a control, and then a wrong one. Nothing if none is voiced.

    Each comes with the syllable's position, and whether the tone is right.
    """
    speech, rate = recording.audio.samples, recording.audio.rate
    tokens, voice = [unit.token for unit in units], Voice(speech, rate)
    syllables = segment(tokens, replace(recording, audio=Squeezed(speech, np.arange(len(speech)), rate)), stride)
    trials = [
        (position, tone)
        for position, (unit, syllable) in enumerate(zip(units, syllables, strict=True))
        if unit.token[-1] in SHAPES and voice.can_retone(syllable.start, syllable.end)
        for tone in SHAPES
        if tone not in {token[-1] for token in (unit.token, *unit.also_right)}
    ]
    if not trials:
        return
    position, wrong = random.Random(len(speech)).choice(trials)
    middle, syllable = voice.middle([each[:3] for each in syllables]), syllables[position]
    for tone in (tokens[position][-1], wrong):
        voice.retone(syllable.start, syllable.end, middle + usual_contour(tone))
        yield voice.render(), position, tone != wrong

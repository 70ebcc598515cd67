"""A training corpus with the times of its syllables, and with words cut out of its sentences as further clips."""

import functools
import itertools
import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from framework.data.audio import load_audio
from framework.data.corpus import Corpus
from framework.data.pronunciation import ALIGNMENT
from framework.data.utterance import Utterance
from framework.inference.workers import map_on_workers
from framework.pronunciation.assessor import Assessor
from framework.pronunciation.retoning import Voice
from framework.pronunciation.segmentation import Syllable, moved, pieces, segment
from framework.pronunciation.variation import Alignment
from framework.utils.console import progress
from framework.utils.errors import ClipError

logger = logging.getLogger(__name__)

_LEAST_MEAN_PROBABILITY = 0.15  # below this the transcript is not what was said, and the times are not to be trusted
_LEAST_WORD_PROBABILITY = 0.1
_WORD_WEIGHTS = {1: 1.0, 2: 0.6, 3: 0.5}  # by the number of syllables
_SHORTEST_SYLLABLE_SECONDS = 0.13
_WORD_STRETCH_RANGE, _WORD_MARGIN_SECONDS = (1.1, 1.9), 0.25

_Planned = tuple[Utterance, float, float]  # a clip with its own seconds, and those that it will be stretched to


def align_corpus(corpus: Corpus, open_aligner: Callable[[], Assessor], words_a_clip: int, path: Path) -> Corpus:
    """A clip that cannot be aligned stays as it is. A resumed run finds the result at ``path``."""
    with corpus.clips_path.open("rb") as lines:
        stamp = f"{functools.reduce(lambda total, line: zlib.crc32(line, total), lines, 0)} {words_a_clip}"
    if known := Corpus.recall(path, stamp):
        return known
    aligned = Corpus(path, 0, 0, 0.0, 0.0, None, corpus.dropped, corpus.fingerprint)
    aligned.write(_clips_and_words(corpus, open_aligner(), words_a_clip))
    aligned.remember(stamp)
    logger.info("Cut %d words out of the training clips.", aligned.clips - corpus.clips)
    return aligned


def _clips_and_words(corpus: Corpus, aligner: Assessor, words_a_clip: int) -> Iterator[_Planned]:
    def with_words(timed: tuple[Utterance, float]) -> list[_Planned]:
        clip, seconds = timed
        with suppress(ClipError):  # training will name the fault
            voice = Voice(load_audio(clip.audio, aligner.batcher.rate), aligner.batcher.rate)
            if alignment := _align(clip, voice, aligner):
                words = _cut_words(clip, alignment.syllables, voice, words_a_clip)
                return [(_with(clip, alignment), seconds, alignment.seconds), *words]
        return [(clip, seconds, seconds)]

    results = map_on_workers(with_words, corpus.timed_utterances, is_parallel=aligner.batcher.device.type == "cpu")
    return itertools.chain.from_iterable(progress(results, "Aligning", total=corpus.clips, unit="clip"))


def _align(clip: Utterance, voice: Voice, aligner: Assessor) -> Alignment | None:
    if not (tokens := aligner.model.phonology.tokenize(clip.text or "")):
        return None
    recording = aligner.listen((voice.speech, voice.rate))
    syllables = segment(tokens, recording, aligner.emitter.windows.stride)
    is_sure = np.mean([syllable.probability for syllable in syllables]) >= _LEAST_MEAN_PROBABILITY
    if not is_sure or any(syllable.end <= syllable.start for syllable in syllables):
        return None
    return Alignment(syllables, len(voice.speech) / voice.rate, len(recording.audio.samples) / voice.rate)


def _cut_words(clip: Utterance, syllables: list[Syllable], voice: Voice, count: int) -> Iterator[_Planned]:
    """Short runs of clear syllables."""

    def is_clear(syllable: Syllable) -> bool:
        is_long = syllable.end - syllable.start >= _SHORTEST_SYLLABLE_SECONDS
        is_sure = syllable.probability >= _LEAST_WORD_PROBABILITY
        return is_long and is_sure and voice.can_retone(syllable.start, syllable.end)

    runs = pieces(syllables)
    pairs = [first + second for first, second in itertools.pairwise(runs) if second[0].start == first[-1].end]
    words = [word for word in runs + pairs if len(word) in _WORD_WEIGHTS and all(map(is_clear, word))]
    random = np.random.default_rng(zlib.crc32(clip.id.encode()))
    # Long syllables are the more like those that are said alone.
    merits = [_WORD_WEIGHTS[len(word)] * (word[-1].end - word[0].start) / len(word) * random.random() for word in words]
    for index in np.argsort(merits)[::-1][:count]:
        word = words[index]
        start, end = word[0].start, word[-1].end
        planned = (end - start) * random.uniform(*_WORD_STRETCH_RANGE) + random.uniform(0, _WORD_MARGIN_SECONDS)
        audio = replace(clip.audio, start=clip.audio.start + start, end=clip.audio.start + end)
        cut = replace(clip, id=f"{clip.id}/word{index}", audio=audio, text=" ".join(each.token for each in word))
        alignment = Alignment(moved(word, -start), end - start, planned, is_cut=len(word) < len(syllables))
        yield _with(cut, alignment), end - start, planned


def _with(clip: Utterance, alignment: Alignment) -> Utterance:
    return replace(clip, extra=clip.extra | {ALIGNMENT: alignment.to_json()})

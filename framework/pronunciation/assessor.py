"""The object that ``framework.load`` returns for a pronunciation model."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast, overload

import numpy as np
import torch

from framework.data.audio import join_blocks, stream_audio
from framework.data.audio_inputs import Audio, Clips, is_one_clip, named_clips
from framework.data.silence import Squeezed, is_steady, squeeze_silence
from framework.decoders.viterbi import frames_for
from framework.inference.batching import Batcher
from framework.inference.ctc.decoding import CTCDecoding
from framework.inference.ctc.emissions import Emissions, Emitter, emit
from framework.inference.recognizer import Recognizer
from framework.inference.workers import map_on_workers
from framework.layers.onednn import onednn_products
from framework.models.pronunciation.ctc import METHODS, PronunciationModel
from framework.pronunciation.departures import find_added, other_syllables
from framework.pronunciation.evidence import Evidence
from framework.pronunciation.inventory import OMITTED, Inventory
from framework.pronunciation.results import AddedUnit, Assessment, UnitResult, WordResult
from framework.pronunciation.timing import unit_spans
from framework.pronunciation.variants import choose_readings, choose_variants
from framework.pronunciation.verdicts import Verdict, judge
from framework.text.english import English, read_lexicon
from framework.text.phonology import TargetWord, Unit, all_units
from framework.utils.errors import ClipError, UserError, first_few

MAX_SECONDS = 120
MAX_CHARACTERS = 2000
SHORT_TEXT = 4
MIN_FAMILY_SHARE = 0.5  # of a short text's initials and finals, heard as ones that learners confuse them with
SURE_BLANK = 0.8
UNITS_A_DIGIT = 5  # what a number with no sure reading may take to say; a letter takes about one


@dataclass
class Recording:
    """A clip that has been through the model."""

    duration: float
    audio: Squeezed
    evidence: Evidence
    frames: torch.Tensor  # (frames, size): the encoder's output


@dataclass
class Marks:
    verdicts: list[Verdict]
    word_scores: list[float]  # for the known words
    score: float
    word_ratings: list[dict[str, float]]
    ratings: dict[str, float]


class Assessor(Recognizer):
    """``transcribe`` gives the units that were heard, and ``assess`` compares them with a text."""

    model: PronunciationModel

    def __init__(self, model: PronunciationModel, batcher: Batcher) -> None:
        super().__init__(model, batcher)
        self.emitter: Emitter = cast(CTCDecoding, self.decoding).emitter
        self.inventory = Inventory(model.codec.vocabulary, model.phonology)

    @overload
    def assess(  # type: ignore[overload-overlap]  # a path and a pair are iterable too
        self, audio: Audio, text: str, method: str = ..., *, audio_track: int | None = None
    ) -> Assessment: ...

    @overload
    def assess(
        self, audio: Clips, text: str, method: str = ..., *, audio_track: int | None = None
    ) -> list[Assessment]: ...

    def assess(
        self, audio: Audio | Clips, text: str, method: str = METHODS[0], *, audio_track: int | None = None
    ) -> Assessment | list[Assessment]:
        """Score a reading of a text, or each of many: up to two minutes of audio, and 2,000 characters."""
        if method not in METHODS:
            raise UserError(f"unknown method '{method}'. Choose from: {', '.join(METHODS)}.")
        words = self.read(text)

        def assess_one(named: tuple[str, Audio]) -> Assessment:
            uid, clip = named
            try:
                return self.report(uid, text, words, self.listen(clip), method)
            except ClipError as error:
                raise ClipError(f"{uid}: {error}") from None

        clips = named_clips(audio, audio_track)
        results = list(map_on_workers(assess_one, clips, is_parallel=self.batcher.device.type == "cpu"))
        return results[0] if is_one_clip(audio) else results

    def use_lexicon(self, path: Path) -> None:
        """Put a file's 'WORD PHONE...' lines ahead of the dictionary."""
        if not isinstance(self.model.phonology, English):
            raise UserError("--lexicon is for English. Give a Mandarin reading in the text: 行[hang2].")
        self.model.phonology.lexicon = read_lexicon(path)

    def read(self, text: str) -> list[TargetWord]:
        if not isinstance(text, str):
            raise UserError("assess takes the audio first, and then the text as a string")
        if len(text) > MAX_CHARACTERS:
            raise ClipError(f"the text has {len(text)} characters, and the limit is {MAX_CHARACTERS}")
        phonology = self.model.phonology
        words = [word if word.units else phonology.guess(word) for word in phonology.read(text)]
        if not any(word.units for word in words):
            unknown = f": no pronunciation is known for {first_few([word.written for word in words])}" if words else ""
            raise ClipError(f"the text has nothing to score{unknown}")
        return words

    @torch.inference_mode()
    def listen(self, audio: Audio) -> Recording:
        rate = self.batcher.rate
        refusal = f"the recording is longer than {MAX_SECONDS} s. Score a few sentences at a time."
        speech = join_blocks(stream_audio(audio, rate), MAX_SECONDS * rate, refusal)
        squeezed = squeeze_silence(speech, rate)
        windows = (self._run(samples) for _, samples in self.emitter.windows.cut([squeezed.samples]))
        joined = Emissions.concatenate(self.emitter.join(windows))
        frames = torch.tensor(joined.frames, device=self.batcher.device)
        return Recording(round(len(speech) / rate, 3), squeezed, Evidence(joined.log_probs, self.inventory), frames)

    def _run(self, samples: np.ndarray) -> Emissions:
        """In float32 on any device, since scores and thresholds were calibrated in it."""
        speech = torch.from_numpy(samples).to(self.batcher.device)[None]
        with onednn_products():
            frames, lengths = self.model.acoustic(speech, torch.tensor([len(samples)], device=speech.device))
            return emit(self.model, frames, lengths, with_frames=True)[0]

    def report(self, uid: str, text: str, words: list[TargetWord], recording: Recording, method: str) -> Assessment:
        unknown = [word.written for word in words if not word.units]
        result = Assessment(
            id=uid,
            status="no_speech",
            score=0.0,
            text=text,
            duration=recording.duration,
            words=[],
            added=[],
            unknown_words=unknown,
            ratings={},
        )
        if is_steady(recording.audio.samples, recording.audio.rate) or not self.has_units(recording.evidence):
            return result
        evidence = recording.evidence
        words = choose_variants(words, evidence)
        if self.is_mismatch(words, recording):
            result["status"] = "mismatch"
            return result

        words = choose_readings(words, evidence)
        units = all_units(words)
        marks = self.mark([word for word in words if word.units], recording, method)
        spans, result["added"] = self._locate(words, marks.verdicts, recording)
        # It takes strong evidence against each sound, as it does to name an error in one.
        sounds = set(itertools.compress(self.inventory.error_names, self.inventory.weights))
        are_other = [
            is_other and sounds <= set(verdict.errors)
            for is_other, verdict in zip(
                other_syllables(units, evidence, self.model.phonology), marks.verdicts, strict=True
            )
        ]
        unit_results = map(_unit_result, units, marks.verdicts, spans, are_other)
        word_marks = zip(marks.word_scores, marks.word_ratings, strict=True)
        for word in words:
            own = [next(unit_results) for _ in word.units]
            score, ratings = next(word_marks) if own else (None, {})
            result["words"].append(_word_result(word, own, score, ratings))
        _fill_unknown_times(result["words"], recording.duration)
        # In a mean of units, an added one counts as 0. A predicted rating is of the whole recording already.
        share = 1 if marks.ratings else len(units) / (len(units) + len(result["added"]))
        result.update({"status": "ok", "score": round(share * marks.score, 1), "ratings": marks.ratings})
        return result

    def _locate(
        self, words: list[TargetWord], verdicts: list[Verdict], recording: Recording
    ) -> tuple[list[tuple[float, float]], list[AddedUnit]]:
        """The times of the text's units, and the units that were added with theirs."""
        evidence = recording.evidence
        said = [None if verdict.heard is None else self.inventory.id_of(verdict.heard) for verdict in verdicts]
        places = evidence.match(all_units(words))[0]
        spans, unpaired = unit_spans(evidence, places, said, recording.audio, self.emitter.windows.stride)
        added = []
        for span, before_word in find_added(words, evidence, self.model.phonology):
            heard, (start, end) = self.inventory.tokens[evidence.spans[span].token], unpaired[span]
            added.append(AddedUnit(heard=heard, before_word=before_word, start=start, end=end))
        return spans, added

    def has_units(self, evidence: Evidence) -> bool:
        # The blank can win every frame of a syllable whose probability is spread over many competitors.
        return bool(evidence.spans) or float(np.exp(evidence.log_probs[:, self.inventory.blank].min())) < SURE_BLANK

    def is_mismatch(self, words: list[TargetWord], recording: Recording) -> bool:
        units, evidence = all_units(words), recording.evidence
        # One unit said as another has nothing in common with its text, and is still an attempt at it.
        if len(units) == 1 and len(evidence.spans) <= 2:
            return False
        if frames_for([unit.token for unit in units]) > len(evidence.log_probs):
            return True
        unknown = "".join(word.written for word in words if not word.units)
        excused = sum(UNITS_A_DIGIT if character.isdecimal() else 1 for character in unknown)
        agreement = evidence.match(units, excused)[1]
        return self.is_another_text([word for word in words if word.units], recording, agreement)

    def is_another_text(self, words: list[TargetWord], recording: Recording, agreement: float) -> bool:
        if agreement >= float(self.model.mismatch_below):
            return False
        # A learner can get every sound of a short word slightly wrong: she4 she4 for 谢谢.
        units, spans, family = all_units(words), recording.evidence.spans, self.model.phonology.family
        if len(units) > SHORT_TEXT or len(spans) != len(units):
            return True
        if all(other_syllables(units, recording.evidence, self.model.phonology)):
            return True
        heard = (family(self.inventory.tokens[span.token]) for span in spans)
        alike = [np.equal(family(unit.token), other) for unit, other in zip(units, heard, strict=True)]
        return float(np.mean(alike)) < MIN_FAMILY_SHARE

    def judge_units(self, units: list[Unit], evidence: Evidence, method: str) -> list[Verdict]:
        calibration = self.model.calibration[METHODS.index(method)].cpu().numpy()
        competitors = evidence.competitors(units, method)
        return [
            judge(unit, row, self.inventory, calibration, method) for unit, row in zip(units, competitors, strict=True)
        ]

    def mark(self, words: list[TargetWord], recording: Recording, method: str) -> Marks:
        """A word's score, and the sentence's, is the mean of its units'."""
        verdicts = self.judge_units(all_units(words), recording.evidence, method)
        scores = np.array([verdict.score for verdict in verdicts])
        by_word = np.split(scores, np.cumsum([len(word.units) for word in words])[:-1])
        return Marks(verdicts, [float(own.mean()) for own in by_word], float(scores.mean()), [{} for _ in words], {})


def _unit_result(unit: Unit, verdict: Verdict, span: tuple[float, float], is_other: bool) -> UnitResult:
    if unit.is_guessed and verdict.errors and OMITTED not in verdict.errors:  # the guess may be what is wrong
        verdict = replace(verdict, errors=[], is_doubtful=True)
    return UnitResult(
        expected=unit.token,
        heard=verdict.heard,
        score=round(verdict.score, 1),
        start=span[0],
        end=span[1],
        errors=verdict.errors,
        verdict=verdict.label,
        erhua=unit.is_erhua,
        other_word=is_other,
    )


def _word_result(
    word: TargetWord, units: list[UnitResult], score: float | None, ratings: dict[str, float]
) -> WordResult:
    timed = [unit for unit in units if unit["heard"] is not None] or units
    start, end = (timed[0]["start"], timed[-1]["end"]) if timed else (0.0, 0.0)
    return WordResult(
        word=word.written,
        start=start,
        end=end,
        score=score and round(score, 1),
        units=units,
        ratings=ratings,
        guessed=any(unit.is_guessed for unit in word.units),
    )


def _fill_unknown_times(words: list[WordResult], duration: float) -> None:
    """An unknown word gets the gap between its known neighbours."""
    for index, word in enumerate(words):
        if not word["units"]:
            word["start"] = words[index - 1]["end"] if index else 0.0
            following = next((other["start"] for other in words[index:] if other["units"]), duration)
            word["end"] = max(following, word["start"])

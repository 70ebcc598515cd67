"""How to run a model and how to search: flags of the commands, and keywords of ``load`` and ``transcribe``."""

import os
from argparse import ArgumentTypeError
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from framework.config.argument_types import boolean, non_negative_float, positive_float, positive_int, probability
from framework.config.options import option, option_names, switch
from framework.text.languages import check_language
from framework.utils.errors import UserError, suggest

DECODER_SEARCHES = ("rescore", "joint")
SEARCHES = ("greedy", "beam", *DECODER_SEARCHES)
NO_DECODER = "has no attention decoder beside a CTC layer, which --search rescore and joint need. Use --search beam."
PRECISIONS = ("auto", "fp32", "bf16", "fp16")
DEFAULT_MODEL = "openai/whisper-small"
DETECT_LANGUAGE = "auto"
MAX_BEAM = 1000
MAX_LATENCY = 10  # seconds; a larger number is more likely meant as milliseconds
MAX_WEIGHT = 20.0


@dataclass(frozen=True)
class InferenceOptions:
    # A model does best on the lengths that it was trained on, so its window is its longest training clip, within these.
    WINDOW_RANGE: ClassVar = (6.0, 30.0)

    device: str = option("auto", str, "auto takes a GPU if there is one", choices=("auto", "cpu", "cuda"))
    batch_size: int | None = option(
        None, positive_int, "most clips to run at once; by default 8 or more, or what fills a GPU"
    )
    window_seconds: float | None = option(
        None, positive_float, "longer audio is run in windows; by default 6 to 30, to suit the model", metavar="S"
    )
    pad_seconds: float = option(0.0, non_negative_float, "silence to add at both ends of each clip", metavar="S")
    precision: str = option("auto", str, "auto is half precision on a GPU, and fp32 on a CPU", choices=PRECISIONS)
    vad: bool | None = option(
        None, boolean, "write nothing where no speech is detected; by default, if the model was trained on speech"
    )
    latency: float | None = option(
        None, positive_float, "run a streaming model in chunks, as live with at most this delay", metavar="S"
    )

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise UserError(f"unknown precision '{self.precision}'. {suggest(str(self.precision), PRECISIONS)}")
        if self.vad not in (None, True, False):
            raise UserError(f"vad is True, False or None, got {self.vad!r}")
        if self.latency is not None and not (isinstance(self.latency, int | float) and 0 < self.latency <= MAX_LATENCY):
            raise UserError(f"the latency is in seconds, above 0 and at most {MAX_LATENCY}; got {self.latency!r}")
        has_window = self.window_seconds is None or 1 <= self.window_seconds <= 600
        if not (has_window and 0 <= self.pad_seconds <= 60 and (self.batch_size is None or self.batch_size >= 1)):
            raise UserError("the window must be 1 to 600 s, the silence 0 to 60 s, and the batch size at least 1")

    def for_training_clips(self, longest_seconds: float | None) -> "InferenceOptions":
        if self.window_seconds or not longest_seconds:
            return self
        shortest, longest = self.WINDOW_RANGE
        return replace(self, window_seconds=min(max(longest_seconds, shortest), longest))


@dataclass(frozen=True)
class LiveOptions:
    pause_seconds: float = option(0.8, positive_float, "the silence that ends an utterance", metavar="S")
    partials: bool = option(True, boolean, "give text before an utterance has ended")

    def __post_init__(self) -> None:
        if not (isinstance(self.pause_seconds, int | float) and 0.15 <= self.pause_seconds <= 5):
            raise UserError(f"pause_seconds must be from 0.15 to 5, got {self.pause_seconds!r}")


@dataclass(frozen=True)
class SearchOptions:
    language: str | None = option(
        None, str, "the spoken language; by default the model's own, or else auto, which detects it", metavar="CODE"
    )
    translate: bool = switch("Whisper: write English, whatever is spoken")
    prompt: str | None = option(None, str, "Whisper: a text whose spelling and style to follow", metavar="TEXT")
    use_itn: bool = switch("SenseVoice: write punctuation, capitals and digits")
    search: str | None = option(
        None,
        str,
        "by default rescore with CTC and an attention decoder, and otherwise greedy, or beam if a flag below needs it",
        choices=SEARCHES,
    )
    beam_size: int | None = option(
        None, positive_int, "by default 32 for CTC, 10 with rescore and joint, 5 for Whisper, and otherwise 8"
    )
    nbest: int | None = option(None, positive_int, "list the N best texts")
    ctc_weight: float = option(0.5, probability, "CTC's share of the score in rescore and joint", metavar="W")
    hotwords: str | os.PathLike[str] | Sequence[str] | None = option(
        None, Path, "words or phrases to favour, one a line", metavar="FILE"
    )
    hotword_weight: float = option(
        1.5, non_negative_float, "the reward for each letter of a hotword, lowered for long lists", metavar="W"
    )
    lm: str | os.PathLike[str] | None = option(
        None, Path, "an n-gram model of words: .arpa or .arpa.gz", metavar="FILE"
    )
    lm_weight: float = option(0.6, non_negative_float, "the language model's weight", metavar="W")
    word_bonus: float | None = option(
        None, float, "with --lm, the reward for each word; by default -1 to 3, to suit the model's tokens", metavar="W"
    )

    def __post_init__(self) -> None:
        if not (isinstance(self.language, str | None) and isinstance(self.prompt, str | None)):
            raise UserError("language and prompt must be strings")
        if self.language != DETECT_LANGUAGE:
            check_language(self.language)
        if self.translate not in (True, False):
            raise UserError(
                f"translate is True or False, got {self.translate!r}. Whisper translates into English only."
            )
        if self.use_itn not in (True, False):
            raise UserError(f"use_itn is True or False, got {self.use_itn!r}")
        if self.search not in (None, *SEARCHES):
            raise UserError(f"unknown search '{self.search}'. {suggest(str(self.search), SEARCHES)}")
        if self.nbest is not None and not (isinstance(self.nbest, int) and self.nbest >= 1):
            raise UserError(f"nbest: expected a whole number above 0, got {self.nbest!r}")
        if not isinstance(self.lm, str | os.PathLike | None):
            raise UserError("lm must be the path of an ARPA file")
        for name in ("beam_size", "ctc_weight", "hotword_weight", "lm_weight", "word_bonus"):
            field = self.__dataclass_fields__[name]
            try:  # values from Python have not been through the parser
                object.__setattr__(self, name, field.metadata["type"](str(getattr(self, name))))
            except (ArgumentTypeError, ValueError) as error:
                raise UserError(f"{name}: {error}") from None
            if name != "beam_size" and not abs(getattr(self, name) or 0) <= MAX_WEIGHT:
                raise UserError(f"--{name} can be at most {MAX_WEIGHT:g} in size")
        for name, needed, is_met in (
            ("ctc_weight", "--search rescore or joint", self.search is None or self.needs_decoder),
            ("hotword_weight", "--hotwords", self.hotwords is not None),
            ("lm_weight", "--lm", self.lm is not None),
            ("word_bonus", "--lm", self.lm is not None),
        ):
            if not is_met and getattr(self, name) != self.__dataclass_fields__[name].default:
                raise UserError(f"--{name} has no effect without {needed}")

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "SearchOptions":
        for name in keywords.keys() - option_names(cls):
            raise UserError(f"unknown setting '{name}'. {suggest(name, option_names(cls))}")
        return cls(**keywords)

    def refuse_all_but(self, names: Collection[str]) -> None:
        """A setting that a model's family does not follow must not pass unnoticed."""
        for name, field in self.__dataclass_fields__.items():
            if name not in names and getattr(self, name) != field.default:
                raise UserError(f"--{name} does not apply to this model")

    def for_model(self, has_decoder: bool) -> "SearchOptions":
        """Where no search is named, a model that has an attention decoder is decoded with it."""
        if self.search is None and has_decoder:
            return replace(self, search="rescore")
        if self.search is None and self.ctc_weight != SearchOptions.ctc_weight:
            raise UserError("--ctc_weight has no effect, since the model has no attention decoder")
        return self

    @property
    def needs_decoder(self) -> bool:
        return self.search in DECODER_SEARCHES

    def beam(self, usual_size: int = 32, for_hotwords: bool = True) -> int | None:
        """The beam's size, or None for a greedy search. ``for_hotwords`` is whether those need a beam."""
        nbest = self.nbest
        hotwords = self.hotwords if for_hotwords else None
        wishes = {"beam_size": self.beam_size, "hotwords": hotwords, "lm": self.lm, "nbest": nbest}
        wish = next((name for name, value in wishes.items() if value is not None), None)
        if self.search == "greedy" and wish:
            raise UserError(f"--{wish} needs a beam search. Leave out --search greedy.")
        if self.search in (None, "greedy") and not wish:
            return None
        size = self.beam_size or max(10 if self.needs_decoder else usual_size, min(2 * (nbest or 1), MAX_BEAM))
        if max(size, nbest or 1) > MAX_BEAM:
            raise UserError(f"--{'beam_size' if size > MAX_BEAM else 'nbest'} must be at most {MAX_BEAM}")
        if size < (nbest or 1):
            raise UserError("--beam_size must be at least --nbest")
        return size

"""The speech in a Praat TextGrid, as cues."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from praatio import textgrid
from praatio.utilities.errors import PraatioException

from framework.data.cues import Cue, without_descriptions
from framework.utils.errors import UserError, first_few, first_line

# What a tier holds, by a word in its name. The rest of the name is the speaker, as in "Anna - words".
_KINDS = {
    "other": "phon(e|eme|etic)?|syll(able)?|tone|translation|trans_?l|gloss|note|comment|noise|event|kan|pos|ipa"
    "|pinyin|morph(eme)?|language|emotion",
    "sentences": "sentence|utterance|utt|phrase|text|transcript(ion)?|ortho(graphy|graphic)?|speech|ipu|trn",
    "words": "word|token|ort(-mau)?",
}
_SILENCE = re.compile(r"sil|sp|#|<(eps|sil|p:?)>|\{[A-Z]+\}")
_UNKNOWN_WORD = re.compile(r"\b(spn|xxx)\b|<unk>", re.IGNORECASE)


def read_textgrid(path: Path) -> list[Cue]:
    """From the tiers of sentences, or else of words. Failing those each tier is a speaker, as MFA has it."""
    try:
        grid = textgrid.openTextgrid(str(path), False, reportingMode="silence", duplicateNamesMode="rename")
    except UnicodeError:
        raise UserError(f"{path}: not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    except (PraatioException, OSError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is not a TextGrid in Praat's text format: {first_line(error)}") from None
    tiers: dict[str, dict[str, list[Cue]]] = defaultdict(dict)
    for tier in grid.tiers:
        kind, speaker = _kind_and_speaker(tier.name)
        if isinstance(tier, textgrid.IntervalTier) and (cues := list(_cues(tier, speaker))):
            tiers[kind][tier.name] = cues
    chosen = tiers["sentences"] or tiers["words"] or tiers["speaker"]
    cues = [cue for tier_cues in chosen.values() for cue in tier_cues]
    if len({(cue.start, cue.end) for cue in cues}) < 0.75 * len(cues):
        raise UserError(
            f"{path}: the tiers {first_few(list(chosen))} label the same stretches. "
            "Call only the one with the transcript 'text'."
        )
    return cues


def _kind_and_speaker(name: str) -> tuple[str, str | None]:
    if name == "MAU":  # the phones of WebMAUS
        return "other", None
    for kind, words in _KINDS.items():
        if match := re.search(rf"(?<![^\W_])({words})s?(?![^\W_])", name, re.IGNORECASE):
            return kind, (name[: match.start()] + name[match.end() :]).strip(" -_@:") or None
    return "speaker", name


def _cues(tier: textgrid.IntervalTier, speaker: str | None) -> Iterator[Cue]:
    for start, end, label in tier.entries:
        if not _SILENCE.fullmatch(label):
            known, unknown = _UNKNOWN_WORD.subn(" ", label)
            text, is_complete = without_descriptions(re.sub(r"<[^<>]*>", " ", known))
            yield Cue(start, end, text, label, speaker, int(bool(speaker)), is_complete and not unknown)

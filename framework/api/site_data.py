"""What the tutor page needs to read and score as Python does. It is derived here, so that no table is kept twice."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from pypinyin import Style, lazy_pinyin
from pypinyin.constants import PHRASES_DICT, PINYIN_DICT
from pypinyin.contrib.tone_convert import to_tone3

from framework.pronunciation.assessor import MAX_CHARACTERS, MAX_SECONDS, Assessor
from framework.text import mandarin, mandarin_context, sandhi
from framework.text.numbers import grammar
from framework.text.numbers import mandarin as mandarin_numbers
from framework.text.pinyin import INTERJECTIONS, toneless_syllables
from framework.text.scripts import LETTER


def reading_tables() -> dict[str, Any]:
    """``characters`` maps readings, the usual one first, to the characters that have just those."""
    groups = defaultdict(list)
    for code, marked in PINYIN_DICT.items():
        groups[marked].append(chr(code))
    characters: dict[str, str] = defaultdict(str)
    for marked, group in groups.items():
        first = lazy_pinyin(group[0], Style.TONE3, neutral_tone_with_five=True)
        others = [to_tone3(reading, neutral_tone_with_five=True) for reading in marked.split(",")[1:]]
        characters[" ".join(first + others)] += "".join(group)

    # Most words are read as their characters are, and need only be listed.
    phrases = {}
    for word, readings in PHRASES_DICT.items():
        is_plain = [own[0] for own in readings] == [PINYIN_DICT.get(ord(c), "").split(",")[0] for c in word]
        phrases[word] = "" if is_plain else " ".join(lazy_pinyin(word, Style.TONE3, neutral_tone_with_five=True))
    phrases |= {word: " ".join(readings) for word, readings in mandarin.WORDS.items() if word in phrases}
    return {
        "characters": characters,
        "plainWords": " ".join(word for word, readings in phrases.items() if not readings),
        "words": {word: readings for word, readings in phrases.items() if readings},
        "syllables": sorted(toneless_syllables()),
        "interjections": INTERJECTIONS,
        "alone": {character: sorted(readings) for character, readings in mandarin.ALONE.items()},
        "anywhere": {character: sorted(readings) for character, readings in mandarin.ANYWHERE.items()},
        "grammar": mandarin.GRAMMAR_READINGS,
        "context": mandarin_context.RULES,
        "numbers": {
            "form": grammar.FORM,
            "letters": LETTER,
            "smallDigits": grammar.SMALL_DIGITS,
            "rules": [asdict(rule) | {"pattern": rule.whole_pattern} for rule in mandarin_numbers.RULES],
            "names": mandarin_numbers.NAMES,
            "otherReadings": mandarin.FROM_DIGITS,
        },
        "fullEr": mandarin.FULL_ER.pattern,
        "beforePlainYi": sandhi.BEFORE_PLAIN_YI,
        "afterPlainYi": sandhi.AFTER_PLAIN_YI,
        "maxCharacters": MAX_CHARACTERS,
    }


def scoring_tables(assessor: Assessor) -> dict[str, Any]:
    model, inventory, windows = assessor.model, assessor.inventory, assessor.emitter.windows
    units = list(zip(inventory.tokens, inventory.is_unit, strict=True))
    return {
        "tokens": inventory.tokens,
        "blank": inventory.blank,
        "parts": [model.phonology.parts(token) if is_unit else None for token, is_unit in units],
        "families": [model.phonology.family(token) if is_unit else None for token, is_unit in units],
        "weights": inventory.weights.tolist(),
        "errorNames": inventory.error_names,
        "calibration": model.calibration[0].tolist(),
        "mismatchBelow": float(model.mismatch_below),
        "rate": assessor.batcher.rate,
        "stride": windows.stride,
        "window": windows.size,
        "overlap": windows.overlap,
        "maxSeconds": MAX_SECONDS,
    }

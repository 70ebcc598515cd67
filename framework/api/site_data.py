"""What the tutor page needs to read and score as Python does. It is derived here, so that no table is kept twice."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from pypinyin.constants import PINYIN_DICT

from framework.data import audio, silence
from framework.data.decoding import scale
from framework.decoders import lattice
from framework.inference.ctc.emissions import NEIGHBOURHOOD
from framework.pronunciation import departures, evidence, timing, variants, verdicts
from framework.pronunciation.assessor import (
    MAX_CHARACTERS,
    MAX_SECONDS,
    MIN_FAMILY_SHARE,
    SHORT_TEXT,
    SURE_BLANK,
    UNITS_A_DIGIT,
    Assessor,
)
from framework.pronunciation.inventory import FURTHER_ERROR, MAX_ODDS
from framework.text import (
    mandarin,
    mandarin_context,
    mandarin_dictionary,
    mandarin_glosses,
    mandarin_layout,
    pinyin,
    sandhi,
)
from framework.text.numbers import grammar
from framework.text.numbers import mandarin as mandarin_numbers
from framework.text.scripts import LETTER


def reading_tables() -> dict[str, Any]:
    """``characters`` maps readings, the usual one first, to the characters that have just those."""
    characters: dict[str, str] = defaultdict(str)
    for character in map(chr, PINYIN_DICT):
        characters["/".join(pinyin.character_readings(character))] += character
    return {
        "dictionary": mandarin_dictionary.load_dictionary().table
        | {
            "characters": characters,
            "rules": list(map(asdict, mandarin_context.RULES)),
            "freeVariants": mandarin_context.FREE_VARIANTS,
            "maxWordLength": mandarin_dictionary.MAX_WORD_LENGTH,
            "rareCost": mandarin_dictionary.RARE_COST,
            "doubtCost": mandarin_dictionary.DOUBT_COST,
            "usual": mandarin_dictionary.USUAL,
        },
        "layout": {
            "unspoken": mandarin_layout.UNSPOKEN,
            "otherScript": mandarin_layout.OTHER_SCRIPT,
            "unfolded": mandarin_layout.UNFOLDED,
            "plainForms": mandarin_layout.PLAIN_FORMS,
            "piece": mandarin_layout.piece_pattern(r"[\p{L}\p{Nl}\p{No}]"),
        },
        "numbers": {
            "form": grammar.FORM,
            "letters": LETTER,
            "rules": [asdict(rule) | {"pattern": rule.whole_pattern} for rule in mandarin_numbers.RULES],
            "names": mandarin_numbers.NAMES,
        },
        "erhua": {"token": mandarin_dictionary.ERHUA, "ending": mandarin.ENDS_IN_ERHUA, "lost": mandarin.LOST_IN_ERHUA},
        "sandhi": list(map(asdict, sandhi.RULES)),
        "syllables": sorted(pinyin.toneless_syllables()),
        "fromDigits": mandarin.FROM_DIGITS,
        "minGlossFit": mandarin_glosses.MIN_FIT,
        "messages": mandarin.MESSAGES,
        "maxWordLetters": pinyin.MAX_WORD_LETTERS,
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
        "rhymes": [model.phonology.rhyme(token) if is_unit else None for token, is_unit in units],
        "weights": inventory.weights.tolist(),
        "errorNames": inventory.error_names,
        "calibration": model.calibration[0].tolist(),
        "mismatchBelow": float(model.mismatch_below),
        "rate": assessor.batcher.rate,
        "stride": windows.stride,
        "window": windows.size,
        "overlap": windows.overlap,
        "maxSeconds": MAX_SECONDS,
        "silence": {
            "marginSeconds": silence.MARGIN_SECONDS,
            "blockFrames": silence.BLOCK_FRAMES,
            "digitalSeconds": silence.DIGITAL_SILENCE_SECONDS,
            "faint": silence.FAINT,
            "faintSeconds": silence.FAINT_SECONDS,
            "aboveNoiseDb": silence.ABOVE_NOISE_DB,
            "belowPeakDb": silence.BELOW_PEAK_DB,
            "steadyDb": silence.STEADY_DB,
        },
        "shortText": SHORT_TEXT,
        "minFamilyShare": MIN_FAMILY_SHARE,
        "sureBlank": SURE_BLANK,
        "unitsADigit": UNITS_A_DIGIT,
        "pairGain": evidence.PAIR_GAIN,
        "tieBreak": evidence.TIE_BREAK,
        "maxOdds": MAX_ODDS,
        "furtherError": FURTHER_ERROR,
        "unsureBelow": verdicts.UNSURE_BELOW,
        "minReadingShare": variants.MIN_READING_SHARE,
        "maxAbsence": departures.MAX_ABSENCE,
        "maxReach": timing.MAX_REACH,
        "quietDb": timing.QUIET_DB,
        "negligible": lattice.NEGLIGIBLE,
        "floor": lattice.FLOOR,
        "neighbourhood": NEIGHBOURHOOD,
    }


def decoding_tables() -> dict[str, Any]:
    return {
        "cancelled": audio.CANCELLED,
        "overload": scale.OVERLOAD,
        "overloadedShare": scale.OVERLOADED_SHARE,
        "integerScales": scale.INTEGER_SCALES,
        "headroom": scale.HEADROOM,
    }

"""Which pronunciation of a word such as "live" or "record" the words before it call for.

A rule fires only on a cue that leaves little doubt. Without one, every pronunciation passes.
"""

import re


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_ADVERB = f"(?: {_any_of('not never always still also often usually really just all both already only now ever')})*"
_MODAL = _any_of("will would shall should could must might cannot can't won't don't doesn't didn't let's please")
_BEFORE_TO = _any_of("wants? wanted needs? like love have has had going able used how try trying learn where hope")
_SUBJECT = _any_of("i you we they he she")
_INFINITIVE = (
    rf"(?:(?<!the )(?<!\ba )(?<!my )(?<!his ){_MODAL}|\w+'ll|{_SUBJECT} (?:can|may|do|did)|{_BEFORE_TO} to"
    rf"|(?:{_MODAL}|can|may|do|does|did) {_SUBJECT}){_ADVERB}"
)
_VERB = f"(?:{_INFINITIVE}|(?<!are )(?<!were )(?:i|we|they|who|^you){_ADVERB})"
_VERB_WITH_S = f"(?:he|she|who){_ADVERB}"
_NOUN = _any_of("a an the my your his our their its every")
_DEGREE = _any_of("very so too quite is are was were")
_PARTICIPLE = (
    rf"(?:have|has|had|having|was|were|been|\w+'ve|haven't|hasn't|hadn't|(?:have|has|had) {_SUBJECT}){_ADVERB}"
)

# Verbs that are stressed on a later syllable than the noun or adjective.
_STRESS_PAIRS = _any_of(
    "conduct conflict contest contract contrast convert convict desert digest export extract import incline increase "
    "decrease insult object perfect permit present produce progress project protest rebel record refund refuse reject "
    "subject survey suspect transport upset"
)
_ATE = _any_of("advocate associate delegate duplicate estimate graduate moderate separate")
_FIRST_STRESS, _LATER_STRESS = r"^\D*1", r"^\D*[02]"

# The word, what comes before it, and what its phones must then match. The first rule that fits applies.
_RULES = [
    ("live", rf"{_VERB}|people|where (?:do|does|did) (?:{_NOUN}|her) \w+", "IH"),
    ("live", f"{_NOUN}|{_DEGREE}", "AY"),
    ("lives", _VERB_WITH_S, "IH"),
    ("lives", f"{_NOUN}|many|saves?|saved", "AY"),
    ("read", _INFINITIVE, "IY"),
    ("read", f"{_PARTICIPLE}|(?:^he|^she){_ADVERB}", "EH"),
    ("leads?", f"{_VERB}|{_VERB_WITH_S}", "IY"),
    ("close|use|excuse|abuse", _VERB, "Z$"),
    ("close", f"a|my|your|his|our|their|{_DEGREE}", "S$"),
    ("use|excuse|abuse", f"{_NOUN}|no|of", "S$"),
    ("wind", _INFINITIVE, "AY"),
    ("winds?", "the|a|strong|cold|north|south|east|west", "IH"),
    ("tear", _VERB, "EH"),
    ("tears", "in|into|my|your|his|our|their", "IH"),
    ("bow", _VERB, "AW"),
    ("wound", _NOUN, "UW"),
    ("dove", _NOUN, "AH"),
    ("minute", "one|per|every|last", "^M IH"),
    (f"{_STRESS_PAIRS}s?", f"{_VERB}|{_VERB_WITH_S}", _LATER_STRESS),
    # Many speakers stress the later syllable of these nouns too.
    (f"(?!increase|decrease|upset){_STRESS_PAIRS}s?", _NOUN, _FIRST_STRESS),
    (_ATE, _VERB, r"EY\d T$"),
    (_ATE, _NOUN, r"(?<!EY\d) T$"),
]


def in_context(word: str, before: str, pronunciations: list[list[str]]) -> list[list[str]]:
    """Those of a word's pronunciations that fit. ``before`` has the last words of its clause, in lower case."""
    if len(pronunciations) < 2:
        return pronunciations
    for words, cue, phones in _RULES:
        if re.fullmatch(words, word) and re.search(rf"(?:^| )(?:{cue})$", before):
            return [own for own in pronunciations if re.search(phones, " ".join(own))] or pronunciations
    return pronunciations

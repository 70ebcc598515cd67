"""Language codes, which are BCP 47 tags such as ``en``, ``yue`` and ``zh-TW``."""

import re

from framework.utils.errors import UserError

# Mistakes that neither a country's code nor the start of a language's name explains.
_MEANT = dict(mandarin="zh", cantonese="yue", japanese="ja", jap="ja", sp="es", esp="es", farsi="fa", kz="kk")


def _subtags(code: str) -> list[str]:
    return re.split("[-_]", code.lower())


def primary_language(code: str | None) -> str | None:
    """``zh`` for ``zh-CN`` or ``ZH_cn``. Any code passes, since a stored model may have one that is not real."""
    return None if code is None else _subtags(code)[0]


def is_traditional_chinese(code: str) -> bool:
    language, *rest = _subtags(code)
    return language in ("zh", "cmn") and "hans" not in rest and not {"hant", "tw", "hk", "mo"}.isdisjoint(rest)


def check_language(code: str | None) -> None:
    """Refuse a code that names no language, and one such as ``eng`` for which BCP 47 has two letters."""
    if code is None:
        return
    import langcodes
    from langcodes.data_dicts import LIKELY_SUBTAGS

    language = _subtags(code)[0]
    is_tag = re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]+)*", code) and langcodes.tag_is_valid(language)
    if is_tag and not (len(language) == 3 and _two_letter_code(language)):
        return
    meant = _MEANT.get(language) or _two_letter_code(language[:3])
    if not meant and f"und-{language.upper()}" in LIKELY_SUBTAGS:
        meant = primary_language(LIKELY_SUBTAGS[f"und-{language.upper()}"])  # that of the country: cn, jp
    advice = f"Did you mean '{meant}'?" if meant else "It takes a code such as en, es, yue or zh-TW."
    raise UserError(f"--language: unknown code '{code}'. {advice}")


def _two_letter_code(code: str) -> str | None:
    import langcodes

    if not (re.fullmatch("[a-z]{3}", code) and langcodes.tag_is_valid(code)):
        return None
    standard = primary_language(langcodes.standardize_tag(code))
    return standard if standard and len(standard) == 2 else None

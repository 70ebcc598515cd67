"""Opening an ARPA n-gram file with kenlm, however it was saved."""

import functools
import gzip
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from framework.inference.scorers import fold
from framework.utils.console import progress
from framework.utils.errors import UserError, first_line
from framework.utils.lazy import require_extra

_SPECIAL = ("<s>", "</s>", "<unk>")
_SECTION = re.compile(rb"\\(\d+)-grams:")
_UNSEEN = -20.0  # ARPA files give -99 to a word that never occurs


@dataclass(frozen=True, eq=False)
class Arpa:
    path: Path
    model: Any  # kenlm's
    spellings: dict[str, str]  # from a folded word to the file's commonest way of writing it
    unigrams: dict[str, float]  # from a folded word to its log10 probability


def open_arpa(path: Path) -> Arpa:
    """The last model stays open, since a program may ask for it with every clip."""
    require_extra("kenlm")
    try:
        status = path.stat()
        return _open(path.absolute(), (status.st_mtime_ns, status.st_size))
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}") from None


@functools.lru_cache(maxsize=1)
def _open(path: Path, version: object) -> Arpa:
    import kenlm

    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    words: dict[str, float] = {}
    # kenlm takes one strict layout, and gzip only if it was built beside zlib, so it gets a copy.
    with tempfile.TemporaryDirectory() as folder, (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        with open(strict := Path(folder, "lm.arpa"), "wb") as copy:
            copy.writelines(_strict_lines(progress(file, f"Reading {path.name}", unit=" lines"), path, words))
        try:
            model = kenlm.Model(str(strict), config)
        except (OSError, UnicodeDecodeError) as error:
            cause = re.sub(r"^.*threw \w+( because `.*?')?\.\s*|\s+(in the .* )?(at byte|Byte:) .*$", "", str(error))
            raise UserError(f"{path}: kenlm refuses it: {cause}") from None
    spellings = {
        folded: word
        for word in sorted(words, key=words.__getitem__)
        if word.lower() not in _SPECIAL and words[word] > _UNSEEN and (folded := fold(word).strip())
    }
    return Arpa(path, model, spellings, {folded: words[word] for folded, word in spellings.items()})


def _strict_lines(lines: Iterable[bytes], path: Path, words: dict[str, float]) -> Iterator[bytes]:
    """The file with no preamble and with tabs between fields. Fills ``words`` with the unigrams."""
    order = None  # 0 among the counts
    for number, line in enumerate(lines, start=1):
        if order is None:
            if line.removeprefix(b"\xef\xbb\xbf").strip() == b"\\data\\":
                order = 0
                yield b"\\data\\\n"
            elif number > 1000:
                break
        elif not (fields := line.split()):
            continue
        elif fields[0] == b"\\end\\":
            yield b"\n\\end\\\n"
            return
        elif fields[0].startswith(b"\\") and (section := _SECTION.fullmatch(fields[0])):
            order = int(section[1])
            yield b"\n" + fields[0] + b"\n"
        elif order == 0:
            yield fields[0] + b" " + b"".join(fields[1:]) + b"\n"
        else:
            if len(fields) - order not in (1, 2):
                raise UserError(f"{path}:{number}: expected a log-probability, {order} word(s) and perhaps a back-off")
            if order == 1:
                try:
                    words[fields[1].decode()] = float(fields[0])
                except ValueError:
                    raise UserError(f"{path}:{number}: expected a number, and then a word in UTF-8") from None
            yield b"\t".join([fields[0], b" ".join(fields[1 : order + 1]), *fields[order + 1 :]]) + b"\n"
    if order is None:
        raise UserError(
            f"{path} is not an ARPA language model in UTF-8: it has no \\data\\ line. "
            "A compressed one must be gzip and end in .gz; for a binary one, give the ARPA file that it was built from."
        )
    raise UserError(f"{path} is cut short: it has no \\end\\ line")

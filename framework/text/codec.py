"""Cleaner, tokenizer and token list as one object."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from framework.text.cleaner import TextCleaner
from framework.text.tokenizers import build_tokenizer
from framework.text.vocabulary import UNKNOWN, Vocabulary
from framework.utils.errors import ClipError
from framework.utils.files import read_lines

# A file with one entry a line, or the entries themselves.
FileOrList = str | Path | Sequence[str]


def read_symbols(source: FileOrList | None) -> list[str]:
    if isinstance(source, str | Path):
        return [line.strip() for _, line in read_lines(Path(source))]
    return list(source or ())


class TextCodec:
    """Turns a transcript into token ids, and token ids into text."""

    writes_any_text = False  # as tokens for bytes do

    def __init__(
        self,
        token_list: FileOrList,
        token_type: str = "char",
        bpemodel: str | Path | None = None,
        non_linguistic_symbols: FileOrList | None = None,
        cleaner: str | None = "default",
        language: str | None = None,
    ) -> None:
        self.cleaner = TextCleaner(cleaner, language, read_symbols(non_linguistic_symbols))
        self.vocabulary = Vocabulary.load(token_list)
        self.tokenizer = build_tokenizer(token_type, self.cleaner, bpemodel, self.vocabulary.tokens)
        self.surfaces = [self.tokenizer.surface(token) for token in self.vocabulary.tokens]
        for index in self.vocabulary.silent_ids:
            self.surfaces[index] = ""

    def encode(self, text: str) -> list[int]:
        ids = []
        for token in self.tokenizer.tokenize(self.cleaner(text)):
            index = self.vocabulary.find(token)
            if index is None and (index := self.vocabulary.find(UNKNOWN)) is None:
                raise ClipError(f"'{token}' is not in the token list, which has no {UNKNOWN} either")
            ids.append(index)
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Repeated ids stay repeated: collapsing belongs to CTC frames, not to tokens."""
        return " ".join("".join(self.texts(ids)).split())

    def texts(self, ids: Iterable[int]) -> list[str]:
        """What each of a run of tokens adds to the text."""
        return self.tokenizer.in_context([self.surfaces[index] for index in ids])

    def script_sample(self) -> str:
        """Letters of the scripts that the model writes, which decide the unit of its error rate."""
        return " ".join(text for text in self.surfaces if text.strip().isalpha())

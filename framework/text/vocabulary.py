"""The token list: a model's output units, in order."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from framework.utils.errors import UserError
from framework.utils.files import read_lines

BLANK = "<blank>"
UNKNOWN = "<unk>"
SPACE = "<space>"
SENTENCE_EDGE = "<sos/eos>"
WORD_START = "▁"  # how sentencepiece writes the space before a word
# Never part of a transcript. The last three come with imported models.
SILENT = (BLANK, SENTENCE_EDGE, "<s>", "</s>", "<pad>")
RESERVED = (*SILENT, UNKNOWN, SPACE)
_TAG_START = "<tag:"


def tag_token(name: str) -> str:
    """The token by which a model says something of a whole clip, such as its language. No transcript has it either."""
    return f"{_TAG_START}{name}>"


def escape(text: str) -> str:
    """The token for a piece of text: with a backslash in front, where it looks like a reserved one."""
    return "\\" + text if text.lstrip("\\").lower() in RESERVED else text


def unescape(token: str) -> str:
    return token.removeprefix("\\") if token.lstrip("\\").lower() in RESERVED else token


class Vocabulary:
    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = list(tokens)
        self._ids = {token: index for index, token in reversed(list(enumerate(tokens)))}
        self.silent_ids = [
            index for index, token in enumerate(tokens) if token in SILENT or token.startswith(_TAG_START)
        ]

    @property
    def blank_id(self) -> int:
        """Only a CTC head asks for it, so the tokens of other families need none."""
        if BLANK not in self._ids:
            raise UserError(f"the token list has no {BLANK}; CTC needs one")
        return self._ids[BLANK]

    @property
    def edge_id(self) -> int:
        """An attention decoder never predicts a blank, so that id is free to mark the sentence's edges."""
        return self._ids.get(SENTENCE_EDGE, self.blank_id)

    @classmethod
    def from_tokens_seen(cls, tokens: Iterable[str]) -> "Vocabulary":
        """Sorted, so that the same text gives the same ids in any order and on every run."""
        return cls([BLANK, UNKNOWN, *sorted(set(tokens))])

    @classmethod
    def load(cls, source: str | Path | Sequence[str]) -> "Vocabulary":
        """From a file, or from the tokens themselves."""
        return cls.read(Path(source)) if isinstance(source, str | Path) else cls(source)

    @classmethod
    def read(cls, path: Path) -> "Vocabulary":
        """Read one token a line."""
        first_lines: dict[str, int] = {}
        tokens = []
        for number, line in read_lines(path):
            token = line.strip()
            if len(token.split()) > 1:
                raise UserError(f"{path}:{number}: expected one token on the line, got '{token}'")
            if first_lines.setdefault(token, number) != number and token not in RESERVED:
                raise UserError(f"{path}:{number}: the token '{token}' is already on line {first_lines[token]}")
            tokens.append(token)
        return cls(tokens)

    def extended(self, tokens: Iterable[str], ignore_case: bool) -> "Vocabulary":
        """With those of the tokens that it lacks at its end, so that every id keeps its meaning."""
        missing = {token for token in (UNKNOWN, *tokens) if token not in self._ids}
        if ignore_case:
            missing = {token for token in missing if self.find(token) is None}
            if "".join(filter(str.isalpha, self.tokens)).isupper():
                missing = {token.upper() if token.isalpha() else token for token in missing}
        return Vocabulary([*self.tokens, *sorted(missing)])

    def __len__(self) -> int:
        return len(self.tokens)

    def to_text(self) -> str:
        return "".join(f"{token}\n" for token in self.tokens)

    def find(self, token: str) -> int | None:
        """The token's id, in another letter case if the list has only that."""
        for spelling in (token, token.upper(), token.lower()):
            if spelling in self._ids:
                return self._ids[spelling]
        return None

"""The flags of a task that predicts text, and the token list that it derives from its data."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from framework.config.argument_types import optional
from framework.config.options import option
from framework.text.scripts import is_spaced_letter
from framework.utils.console import progress
from framework.utils.errors import UserError, first_few
from framework.utils.files import write_file

if TYPE_CHECKING:
    from framework.data.corpus import Corpus
    from framework.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_BPE_CHARACTERS = 10_000_000  # of a larger text, sentencepiece gets an even sample and every character


@dataclass(frozen=True)
class CleanerOptions:
    cleaner: str | None = option("default", optional(str), "text normaliser: default or none", metavar="NAME")
    language: str | None = option(None, str, "spell out numbers and follow this language's rules", metavar="CODE")
    non_linguistic_symbols: str | None = option(
        None, str, "a file of symbols such as [noise], one a line: kept whole, and not scored", metavar="FILE"
    )


@dataclass(frozen=True)
class TextOptions(CleanerOptions):
    token_type: str = option("char", str, "the output units", choices=("char", "word", "bpe", "piece", "seg_dict"))
    token_list: str | None = option(None, str, "one token a line; by default built from the text", metavar="FILE")
    bpemodel: str | None = option(
        None, str, "a sentencepiece model, by default trained on the text; or a seg_dict", metavar="FILE"
    )


def derive_token_files(
    corpus: "Corpus", options: TextOptions, nbpe: int, folder: Path, known: "Vocabulary | None" = None
) -> dict[str, str]:
    """Write the BPE model and the token list unless they are given, and return the flags that name them.

    ``known`` is a pretrained model's token list, which the new one extends.
    """
    from framework.text.cleaner import TextCleaner
    from framework.text.codec import read_symbols
    from framework.text.tokenizers import build_tokenizer, train_bpe
    from framework.text.vocabulary import SPACE, Vocabulary

    cleaner = TextCleaner(options.cleaner, options.language, read_symbols(options.non_linguistic_symbols))

    def transcripts() -> Iterator[tuple[str, str]]:
        clips = progress(corpus.utterances, "Reading transcripts", total=corpus.clips, unit="clip")
        return ((clip.id, clip.text or "") for clip in clips)

    if not any(cleaner(text) for _, text in transcripts()):
        raise UserError("every training transcript is empty. Each line of `text` should be 'ID TEXT'.")
    flags = {}
    if options.token_type == "bpe" and options.bpemodel is None:
        flags["bpemodel"] = str(folder / "bpe.model")
        if not _keep_from_run(folder / "bpe.model"):
            sample = _sample(cleaner(text) for _, text in transcripts())
            write_file(folder / "bpe.model", train_bpe(sample, nbpe, cleaner.symbols))
    if options.token_list is not None:
        known = Vocabulary.read(Path(options.token_list))
    bpemodel = flags.get("bpemodel", options.bpemodel)
    tokenizer = build_tokenizer(options.token_type, cleaner, bpemodel, known.tokens if known else ())
    counts, with_unread, examples = Counter[str](), 0, list[str]()
    for uid, text in transcripts():
        counts.update(tokenizer.tokenize(cleaner(text)))
        if unread := cleaner.unread_numbers(text):
            with_unread, examples = with_unread + 1, [*examples, f"{uid} ({unread[0]})"][:5]
    if with_unread:
        logger.warning(
            "%d transcripts keep their digits, such as %s. `speechtask check` lists them all.",
            *(with_unread, cleaner.describe_unread(examples)),
        )
    if options.token_type == "char" and known is None and any(map(is_spaced_letter, counts)):
        counts.setdefault(SPACE, 0)  # a model that learns from single words still has to part them in a recording
    if known is None or options.token_list is None:
        vocabulary = known.extended(counts, cleaner.enabled) if known else Vocabulary.from_tokens_seen(counts)
        flags["token_list"] = str(folder / "tokens.txt")
        if not _keep_from_run(folder / "tokens.txt"):
            write_file(folder / "tokens.txt", vocabulary.to_text())
        return flags

    if unknown := [token for token, _ in counts.most_common() if known.find(token) is None]:
        share = sum(counts[token] for token in unknown) / counts.total()
        message = f"{options.token_list} lacks {share:.1%} of the training tokens: {first_few(unknown, 10)}"
        if share > 0.5:
            raise UserError(f"{message}. Is it a list for --token_type {options.token_type}?")
        logger.warning(message)
    return flags


def _keep_from_run(path: Path) -> bool:
    """Whether a resumed run has this cached file. Its weights fit those tokens, though cleaning may have changed."""
    from framework.train.experiment import Experiment

    experiment = Experiment(path.parent.parent)
    if not experiment.checkpoints.existing():
        return False
    if not path.is_file() and (published := experiment.model_folder / path.name).is_file():
        write_file(path, published.read_bytes())
    return path.is_file()


def _sample(texts: Iterator[str]) -> list[str]:
    """Every n-th text, with n as small as the limit allows, and each text that is the first to have some character."""
    sample, size, step = list[str](), 0, 1
    firsts, seen = [], set[str]()
    for number, text in enumerate(texts):
        if not seen.issuperset(text):
            seen.update(text)
            firsts.append(text)
        elif number % step == 0:
            sample.append(text)
            if (size := size + len(text)) > _BPE_CHARACTERS:
                sample, step = sample[::2], 2 * step
                size = sum(map(len, sample))
    return firsts + sample

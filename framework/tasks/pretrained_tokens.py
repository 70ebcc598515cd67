"""A run's output units, which continue those of its pretrained model."""

import argparse
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import boolean
from framework.config.options import read_options
from framework.tasks.pretrained_whisper import continue_tokenizer
from framework.tasks.text import TextOptions, derive_token_files
from framework.text.vocabulary import RESERVED, Vocabulary
from framework.utils.errors import ClipError, first_few

if TYPE_CHECKING:
    from framework.data.corpus import Corpus

logger = logging.getLogger(__name__)

DEFAULT_NBPE = 500
_LISTED_TYPES = ("piece", "seg_dict")  # whose pieces come with a token list, and cannot be learnt
SUBWORD_TYPES = ("bpe", *_LISTED_TYPES)


def add_keep_tokens_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--keep_tokens",
        type=boolean,
        nargs="?",
        const=True,
        default=False,
        metavar="BOOL",
        help="extend the token list of --pretrained; true for all but Hugging Face's character models",
    )


def continue_token_files(args: argparse.Namespace, corpus: "Corpus", folder: Path) -> dict[str, str]:
    """Write a recogniser's token list and any new BPE model, and return the flags that name what the run uses."""
    options, theirs = read_options(TextOptions, args), _pretrained_config(args)
    if args.whisper_tokenizer:
        return {}
    if theirs.get("whisper_tokenizer") and args.model == theirs["model"]:
        return {"whisper_tokenizer": continue_tokenizer(theirs, folder)}
    flags, known = {}, None
    if _keeps_units(args, theirs):
        known = Vocabulary.load(theirs["token_list"])
        if options.token_type in SUBWORD_TYPES and theirs.get("bpemodel"):
            flags["bpemodel"] = theirs["bpemodel"]
    elif options.token_type == theirs.get("token_type") in _LISTED_TYPES and options.token_list is None:
        flags["token_type"] = "bpe"  # new pieces have to be learnt
    options = replace(options, **flags)
    flags |= derive_token_files(corpus, options, args.nbpe or DEFAULT_NBPE, folder, known)
    if "token_list" in theirs:
        _report_settings(args, theirs)
        if options.token_type == "bpe" and options.bpemodel is None:
            logger.info("A new BPE model was trained on the text.")
        if known is not None and "token_list" in flags:
            _report_new_tokens(args, theirs, Vocabulary.read(Path(flags["token_list"])).tokens[len(known) :])
    return flags


def continue_units(args: argparse.Namespace, corpus: "Corpus") -> Vocabulary:
    """A pronunciation model's units: all that there are, or the pretrained model's and those that the text adds."""
    from framework.text.tokenizers import build_phonology

    phonology, theirs = build_phonology(args.token_type), _pretrained_config(args)
    _report_settings(args, theirs)
    if not _keeps_units(args, theirs):
        return Vocabulary.from_tokens_seen(phonology.inventory())
    known = Vocabulary.load(theirs["token_list"])
    if set(phonology.inventory()) <= set(known.tokens):
        return known
    seen = set[str]()
    for clip in corpus.utterances:
        with suppress(ClipError):  # training reports the clip
            seen.update(phonology.tokenize(clip.text or ""))
    vocabulary = known.extended(seen, ignore_case=False)
    _report_new_tokens(args, theirs, vocabulary.tokens[len(known) :])
    return vocabulary


def _pretrained_config(args: argparse.Namespace) -> dict[str, Any]:
    from framework.interop.sources import open_config

    return open_config(args.pretrained, vars(args).get("language")) if args.pretrained else {}


def _keeps_units(args: argparse.Namespace, theirs: dict[str, Any]) -> bool:
    """Whether the text is to be cut as the pretrained model's was."""
    if not args.keep_tokens or args.token_type != theirs.get("token_type"):
        return False
    if args.token_type not in SUBWORD_TYPES:
        return True
    return args.nbpe is None and args.bpemodel is None


def _report_settings(args: argparse.Namespace, theirs: dict[str, Any]) -> None:
    for key in ("token_type", "cleaner", "language", "non_linguistic_symbols"):
        if key not in theirs:
            continue
        if (ours := vars(args).get(key)) != theirs[key]:
            logger.info("%s is %s, where %s has %s.", key, ours or "none", args.pretrained, theirs[key] or "none")


def _report_new_tokens(args: argparse.Namespace, theirs: dict[str, Any], added: list[str]) -> None:
    if not (added := [token for token in added if token not in RESERVED]):
        return
    logger.info("Adding the tokens that %s lacks: %s", args.pretrained, first_few(added, 20))
    if (language := theirs.get("language")) and language == args.language:
        logger.warning(
            "the text is read as %s, like the model's. If it is another language, give --language.", language
        )

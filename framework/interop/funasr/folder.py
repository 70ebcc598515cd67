"""A model folder as FunASR publishes it: config.yaml, model.pt, am.mvn and the tokenizer's files."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from framework.config.yaml_io import read_yaml_mapping
from framework.interop.dialects.section import Flags, Section
from framework.interop.espnet.weights import import_decoder
from framework.interop.funasr.config import translate_model
from framework.interop.funasr.families import PARAFORMERS, SENSEVOICE, model_name
from framework.interop.funasr.weights import import_any_encoder, import_predictor, import_sanm_decoder, read_statistics
from framework.interop.huggingface import hub
from framework.interop.renaming import part_of, rename
from framework.models import storage
from framework.models.storage import StoredModel, Weights, read_weights
from framework.text.tokenizers import read_sentencepiece
from framework.text.vocabulary import BLANK, WORD_START, Vocabulary, tag_token
from framework.utils.errors import UserError

logger = logging.getLogger(__name__)

CONFIG_FILE, WEIGHTS_FILE, STATISTICS_FILE = "config.yaml", "model.pt", "am.mvn"
_INDEX_FILE = "configuration.json"  # which may give the other files other names
_TOKEN_FILES, _DICTIONARY_FILE = ("tokens.json", "tokens.txt"), "seg_dict"
# FunASR's short names, and ModelScope's, for what is also on the Hugging Face hub.
HUB_NAMES = {name: f"funasr/{name}" for name in ("paraformer-zh", "paraformer-en")}
HUB_NAMES |= dict.fromkeys(("SenseVoiceSmall", "iic/SenseVoiceSmall"), "FunAudioLLM/SenseVoiceSmall")


def is_model_folder(folder: Path) -> bool:
    is_ours = (folder / storage.WEIGHTS_FILE).exists() or (folder / "model").is_dir()
    has_their_files = any((folder / name).is_file() for name in (WEIGHTS_FILE, STATISTICS_FILE, _INDEX_FILE))
    return (folder / CONFIG_FILE).is_file() and has_their_files and not is_ours


def import_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_FILE
    config = Section(read_yaml_mapping(path), path)
    if model_name(config) not in (*PARAFORMERS, SENSEVOICE):
        config.refuse(
            f"model: {config.unread.get('model')}",
            "Of FunASR's models, Paraformer, BiCifParaformer, SeacoParaformer and SenseVoiceSmall open.",
        )
    tokenizer = config.choose("tokenizer", "CharTokenizer", ("CharTokenizer", "SentencepiecesTokenizer"))
    ours = {"task": "asr", "cleaner": None} | translate_model(config, is_flat=False)
    config.finish(others_matter=False)  # the other keys are about training
    if tokenizer == "CharTokenizer":
        return ours | _listed_tokens(folder)
    ours |= _sentencepiece_tokens(folder)
    if ours["model"] == "paraformer" and (folder / _token_list_name(folder)).is_file():
        ours["token_list"] = _listed_tokens(folder)["token_list"]  # the outputs' order, which is not sentencepiece's
    return ours


def import_model(folder: Path, source: object) -> StoredModel:
    config, file = import_config(folder), _required(folder, _named(folder, "init_param") or WEIGHTS_FILE)
    theirs = {name.removeprefix("module."): tensor for name, tensor in read_weights(file).items()}
    unused = {name.partition(".")[0] for name in theirs}

    def take(part: str) -> Weights:
        unused.discard(part)
        return part_of(theirs, part)

    weights = import_any_encoder(take("encoder"), file)
    if config["decoder"]:
        weights |= (import_sanm_decoder if config["decoder"] == "sanm" else import_decoder)(take("decoder"), file)
        weights |= import_predictor(take("predictor"), file)
        if (output := weights.get("decoder.output.weight")) is not None:
            # Only the sampler reads the embedding, so a file can do without it.
            drawn = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            weights.setdefault("decoder.embedding.weight", drawn)
    else:
        weights |= {f"acoustic.encoder.queries.{name}": tensor for name, tensor in take("embed").items()}
    if config["model_conf"].get("ctc_weight") != 0:
        weights |= rename(take("ctc"), {"ctc_lo": "ctc.output"}, file)
    if config["normalize"] == "global_mvn":
        weights |= read_statistics(_required(folder, _statistics_name(folder)))
    if unused:
        logger.warning("%s: these parts are not used: %s", source, ", ".join(sorted(unused)))
    return StoredModel(config, weights)


def _sentencepiece_tokens(folder: Path) -> Flags:
    """The first piece, ``<unk>``, serves as the blank."""
    beside = sorted(file.name for file in folder.glob("*bpe.model"))
    path = _required(folder, _named(folder, "tokenizer_conf", "bpemodel") or next(iter(beside), "bpe.model"))
    processor = read_sentencepiece(path)
    pieces = map(processor.id_to_piece, range(1, len(processor)))
    tokens = [tag_token(match[1]) if (match := re.fullmatch(r"<\|(.+)\|>", piece)) else piece for piece in pieces]
    return {"token_type": "bpe", "bpemodel": str(path), "token_list": [BLANK, *tokens]}


def _listed_tokens(folder: Path) -> Flags:
    path = _required(folder, _token_list_name(folder))
    tokens = hub.read_json_value(path) if path.suffix == ".json" else Vocabulary.read(path).tokens
    if not (isinstance(tokens, list) and tokens[:1] == [BLANK] and all(isinstance(token, str) for token in tokens)):
        raise UserError(f"{path}: expected a list of tokens that begins with {BLANK}")
    if any(token.startswith(WORD_START) and token != WORD_START for token in tokens):
        return {"token_type": "piece", "token_list": tokens}
    dictionary = folder / _dictionary_name(folder)
    bpemodel = str(dictionary) if dictionary.is_file() else None
    return {"token_type": "seg_dict", "bpemodel": bpemodel, "token_list": tokens}


def _token_list_name(folder: Path) -> str:
    beside = (name for name in _TOKEN_FILES if (folder / name).is_file())
    return _named(folder, "tokenizer_conf", "token_list") or next(beside, _TOKEN_FILES[0])


def _statistics_name(folder: Path) -> str:
    return _named(folder, "frontend_conf", "cmvn_file") or STATISTICS_FILE


def _dictionary_name(folder: Path) -> str:
    return _named(folder, "tokenizer_conf", "seg_dict_file") or _DICTIONARY_FILE


def _named(folder: Path, *keys: str) -> str | None:
    """The name that the index gives a file, if it does. It never leads out of the folder."""
    entry: Any = hub.read_json(folder / _INDEX_FILE)
    for key in ("file_path_metas", *keys):
        entry = entry.get(key) if isinstance(entry, dict) else None
    return Path(entry).name if isinstance(entry, str) else None


def _required(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise UserError(f"{folder} needs its {name}. Copy that file into the folder.")
    return folder / name


def _small_files(folder: Path) -> Iterator[str]:
    yield _INDEX_FILE  # which is fetched before the next names are looked up in it
    yield from (_statistics_name(folder), _dictionary_name(folder), _token_list_name(folder))
    yield _named(folder, "tokenizer_conf", "bpemodel") or "bpe.model"


HUB_LAYOUT = hub.Layout(CONFIG_FILE, _small_files, (WEIGHTS_FILE,))

"""Turn corpora into a Kaldi data directory (wav.scp, text, utt2spk), or one for each of their splits.

A SOURCE is a folder of audio or video with transcripts, subtitles or TextGrids; a CSV, TSV, JSON or Excel manifest;
a Hugging Face data set; a Kaldi directory; a corpus as Common Voice, LibriSpeech, LJ Speech, OpenSLR, lhotse,
SpeechBrain or FunASR has it; or tar files of audio.
"""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from framework.cli.shared import add_overwrite_argument, add_track_argument, load_model
from framework.config.argument_types import non_negative_int, output_folder, positive_int, probability
from framework.config.parser import ArgumentParser
from framework.text.languages import check_language
from framework.utils.errors import ClipError, UserError, first_few

if TYPE_CHECKING:
    from framework.data.prepared import UnpackedAudio

logger = logging.getLogger(__name__)

_SHARD_SIZE = 1000  # for audio from inside tables


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask prepare", __doc__)
    parser.add_argument(
        "sources", nargs="+", type=Path, metavar="SOURCE", help="a corpus folder, manifest or recording"
    )
    parser.add_argument(
        "--output_dir", required=True, type=output_folder, metavar="DIR", help="the data directory to write"
    )
    parser.add_argument("--max_per_source", type=positive_int, metavar="N", help="take at most N random clips of each")
    parser.add_argument(
        "--valid_share",
        type=probability,
        metavar="SHARE",
        help="write DIR/train and DIR/valid, with about this share in valid",
    )
    parser.add_argument("--test_share", type=probability, metavar="SHARE", help="the same for DIR/test")
    parser.add_argument(
        "--split_by",
        choices=("speaker", "recording", "clip"),
        default="speaker",
        help="what stays within one set; each choice includes those after it",
    )
    parser.add_switch("--merge_splits", help="take the corpus's own train, dev and test sets as one")
    parser.add_argument(
        "--shard_size", type=positive_int, metavar="N", help="copy the audio into WebDataset shards of N clips in DIR"
    )
    parser.add_argument("--seed", type=non_negative_int, default=0, metavar="N", help="seed of the cap and the split")
    parser.add_argument(
        "--align_with", metavar="M", help="cut long recordings and their transcripts into clips with this model"
    )
    parser.add_argument("--language", metavar="CODE", help="with --align_with: the one in which numbers are read")
    add_track_argument(parser)
    add_overwrite_argument(parser)
    parser.add_code_flags("allow_pipes")
    args = parser.parse(argv)
    if args.language and not args.align_with:
        raise UserError("--language has no effect without --align_with")
    check_language(args.language)
    shares = {"valid": args.valid_share, "test": args.test_share}
    if sum(filter(None, shares.values())) >= 1:
        flags = " plus ".join(f"--{name}_share" for name, share in shares.items() if share)
        raise UserError(f"{flags} must be below 1, such as 0.1 for a tenth")

    from framework.data.prepared import UnpackedAudio

    with UnpackedAudio(args.output_dir) as unpacked:
        return _prepare(args, shares, unpacked)


def _prepare(args: Namespace, shares: dict[str, float | None], unpacked: "UnpackedAudio") -> int:
    from framework.data.durations import clip_seconds
    from framework.data.prepare import Sharding, gather, write_data_dirs
    from framework.data.sources.split_names import split_order
    from framework.data.splits import describe_sets, divide
    from framework.data.utterance import choose_track

    clips, left_out = gather(
        args.sources, args.max_per_source, args.seed, args.allow_pipes, args.output_dir, args.merge_splits, unpacked
    )
    clips = choose_track(clips, args.audio_track)
    if args.align_with:
        from framework.inference.alignment.clips import cut_recordings

        recognizer = load_model(args.align_with, args, "align")
        if not (clips := cut_recordings(recognizer, clips, args.language, lambda *fault: left_out.append(fault))):
            raise ClipError(f"no clip is left, so nothing was written. {left_out[-1][0].id}: {left_out[-1][1]}")
    seconds = clip_seconds(clips)
    divided = divide(clips, seconds, shares, args.seed, args.split_by)
    sets = {args.output_dir / name: divided[name] for name in sorted(divided, key=split_order)}
    sharding = Sharding(args.shard_size or _SHARD_SIZE, args.seed, lambda *fault: left_out.append(fault))
    write_data_dirs(
        sets,
        args.overwrite,
        sharding if args.shard_size else replace(sharding, takes=unpacked.holds),
        args.sources,
        splits_of=args.output_dir if len(sets) > 1 else None,
    )
    unwritten = {id(clip) for clip, _ in left_out}
    sets = {folder: [clip for clip in own if id(clip) not in unwritten] for folder, own in sets.items()}
    if unread := [clip.id for own in sets.values() for clip in own if clip.audio not in seconds]:
        logger.warning("%d clips cannot be read: %s. `speechtask check` says why.", len(unread), first_few(unread))
    print(describe_sets(sets, seconds))
    for utterance, error in left_out:
        logger.error("%s: %s was left out: %s", utterance.origin, utterance.id, error)
    return 1 if left_out else 0

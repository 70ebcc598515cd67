"""Held-out data stays held out."""

import shutil

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from framework.data.audio import audio_duration, load_audio
from framework.data.copies import find_copies
from framework.data.kaldi import read_data_dir
from framework.data.splits import split_off
from framework.data.utterance import AudioRef, Utterance
from helpers import run, tone_speech, write_files, write_wav

SETS = {"train": ["t0", "t1", "t2"], "valid": ["v0"], "test": ["x0", "x1"]}


def texts(folder):
    return {path.parent.name: sorted(c.text for c in read_data_dir(path.parent)) for path in folder.rglob("wav.scp")}


def write_corpus(root, layout):
    """The sets under the names train, dev and test. Files are named by their place in a set where a layout allows."""
    seeds, everything = iter(range(99)), []
    for split, words in zip(("train", "dev", "test"), SETS.values(), strict=True):
        folder = {"folders": split.upper(), "deep": f"wav/{split}-clean/speaker"}.get(layout, split)
        in_one_folder = layout in ("column", "lists", "common voice", "beside metadata")
        paths = [f"clips/{word}.wav" if in_one_folder else f"{folder}/{n}.wav" for n, word in enumerate(words)]
        for path, word in zip(paths, words, strict=True):
            write_wav(root / path, tone_speech("abc", next(seeds))).with_suffix(".txt").write_text(word)
            everything.append(f"{path},{word},{split.title() if layout == 'column' else ''}\n")
        rows = "path\tsentence\n" + "".join(f"{path}\t{word}\n" for path, word in zip(paths, words, strict=True))
        if layout == "kaldi":
            scp, text = (
                "".join(f"{n} {n}.wav\n" for n in range(len(words))),
                "".join(f"{n} {w}\n" for n, w in enumerate(words)),
            )
            write_files(root / split, wav_scp=scp, text=text)
        elif layout == "inner lists":
            write_files(root / split, **{"list.tsv": rows})
        elif layout in ("inner metadata", "mixed"):
            name = "list.csv" if (layout, split) == ("mixed", "test") else "metadata.csv"
            write_files(root / split, **{name: rows})
        elif layout == "inner text":
            for path in paths:
                (root / path).with_suffix(".txt").unlink()
            write_files(root / split, text="".join(f"{n} {word}\n" for n, word in enumerate(words)))
        elif layout == "beside metadata":
            write_files(root, **{"metadata.csv" if split == "train" else f"metadata_{split}.csv": rows})
        elif layout in ("lists", "common voice"):
            write_files(root, **{f"my_{split}.tsv" if layout == "lists" else f"{split}.tsv": rows, "other.tsv": rows})
    if layout in ("column", "one list"):
        write_files(root, **{"metadata.csv": "file_name,text,split\n" + "".join(everything)})
    return root


INNER_LAYOUTS = ["inner lists", "inner metadata", "inner text", "mixed"]


@pytest.mark.parametrize(
    "layout",
    ["folders", "deep", "kaldi", "lists", "common voice", "column", "one list", "beside metadata", *INNER_LAYOUTS],
)
def test_a_corpus_keeps_its_own_splits(tmp_path, layout):
    run("prepare", write_corpus(tmp_path / "c", layout), "--output_dir", tmp_path / "out", "--valid_share", 0.5).check()
    assert texts(tmp_path / "out") == SETS


@pytest.mark.parametrize("layout", INNER_LAYOUTS)
def test_a_corpus_that_was_prepared_in_place_keeps_its_transcripts(tmp_path, layout):
    corpus = write_corpus(tmp_path / "c", layout)
    for sidecar in corpus.rglob("*.txt"):
        sidecar.unlink()
    for folder in (corpus, corpus, tmp_path / "out"):
        run("prepare", corpus, "--output_dir", folder, "--overwrite").check()
        assert texts(folder) == SETS


def test_overwrite_spares_the_hand_made_text_of_a_split(tmp_path):
    corpus = write_corpus(tmp_path / "c", "inner text")
    write_files(corpus / "train", text="0 a\n1 b\n2 c\n3 its audio is missing\n")
    run("prepare", corpus, "--output_dir", corpus, "--overwrite").refused("one of the inputs")


def test_the_name_of_a_corpus_with_splits_is_no_split(tmp_path):
    corpus = write_corpus(tmp_path / "speech_test", "column")
    (corpus / "metadata.csv").write_text((corpus / "metadata.csv").read_text().replace("Train", ""))
    run("prepare", corpus, "--output_dir", tmp_path / "out").check()
    assert texts(tmp_path / "out") == SETS


def test_a_corpus_with_no_training_set_says_so(tmp_path):
    shutil.rmtree(write_corpus(tmp_path / "c", "folders") / "TRAIN")
    assert "no training set" in run("prepare", tmp_path / "c", "--output_dir", tmp_path / "out").check().err


def test_a_copy_that_opens_with_silence_is_found(tmp_path):
    takes = [np.pad(tone_speech("abc", seed), (6 * 16000, 0)) for seed in (0, 0, 1)]
    clips = [AudioRef(str(write_wav(tmp_path / f"{number}.wav", take))) for number, take in enumerate(takes)]
    groups = find_copies(clips, list(map(audio_duration, clips)))
    assert groups.find(0) == groups.find(1) != groups.find(2)


def test_validation_comes_from_the_training_split_and_no_earlier_split_is_left(tmp_path):
    corpus = write_corpus(tmp_path / "c", "deep")
    words = ["--output_dir", tmp_path / "out", "--valid_share", 0.34]
    run("prepare", corpus / "wav/train-clean", corpus / "wav/test-clean", *words).check()
    found = texts(tmp_path / "out")
    assert found["test"] == SETS["test"] and sorted(found["train"] + found["valid"]) == SETS["train"]
    run("prepare", corpus, *words, "--merge_splits").refused("--overwrite")
    run("prepare", corpus, *words, "--merge_splits", "--overwrite").check()
    assert {name: len(own) for name, own in texts(tmp_path / "out").items()} == {"train": 4, "valid": 2}


def test_a_copy_of_a_test_clip_is_left_out_of_the_corpus_own_training_set(tmp_path):
    corpus = write_corpus(tmp_path / "c", "folders")
    write_wav(corpus / "TRAIN/extra.mp3", load_audio(corpus / "TEST/1.wav", 16000))
    assert "left out of train" in run("prepare", corpus, "--output_dir", tmp_path / "out").check().err
    assert texts(tmp_path / "out") == SETS


@pytest.fixture(scope="module")
def related(tmp_path_factory):
    """Clips, and groups of ids that belong on one side. All say the same, at the same length."""
    root, clips = tmp_path_factory.mktemp("related"), []

    def add(uid, path, speaker=None, span=()):
        clips.append(Utterance(uid, AudioRef(str(path), *span), "abc", speaker))

    for number in range(8):
        add(f"plain{number}", write_wav(root / f"{number}.wav", tone_speech("abc", number)))
    add("flac", write_wav(root / "0.flac", tone_speech("abc", 0)))
    add("mp3", write_wav(root / "other/quiet.mp3", soxr.resample(tone_speech("abc", 1), 16000, 44100) / 3, 44100))
    for number, speaker in enumerate(["Anna", "anna"], 10):
        add(speaker, write_wav(root / f"{number}.wav", tone_speech("abc", number)), speaker)
    talk = write_wav(root / "talk.wav", tone_speech("abc" * 3, 20))
    add("first", talk, "host", (0, 0.6))
    add("second", talk, "guest", (0.6, 1.2))
    add("third", shutil.copy(talk, root / "backup.wav"), None, (1.2, 1.8))
    return clips, [{"plain0", "flac"}, {"plain1", "mp3"}, {"Anna", "anna"}, {"first", "second", "third"}]


@settings(max_examples=12)
@given(seed=st.integers(0, 999), share=st.sampled_from([0.3, 0.5]))
def test_nothing_that_belongs_together_is_split(related, seed, share):
    clips, groups = related
    kept, held_out = ({clip.id for clip in side} for side in split_off(clips, share, seed))
    assert len(kept) + len(held_out) == len(clips) and abs(len(held_out) - share * len(clips)) <= 1.5
    assert all(group <= kept or group <= held_out for group in groups)


def test_a_test_split_has_its_own_speakers_and_each_set_is_described(tmp_path):
    rows = ["path,text,speaker"]
    for number in range(12):
        write_wav(tmp_path / f"{number}.wav", tone_speech("ab" * (1, 2, 42)[number % 3], number))
        rows.append(f"{number}.wav,{number},s{number // 3}")
    words = ["prepare", write_files(tmp_path, **{"list.csv": "\n".join(rows)}) / "list.csv", "--test_share", 0.25]
    table = run(*words, "--output_dir", tmp_path / "a", "--valid_share", 0.25).check().out.splitlines()
    assert [line.split()[:4] for line in table[1:]] == [
        [str(tmp_path / "a" / name), *figures.split()]
        for name, figures in {"train": "6 0.010 2", "valid": "3 0.005 1", "test": "3 0.005 1"}.items()
    ]
    assert all(line.split()[4::2] == ["0.4", "0.8", "16.8"] for line in table[1:])
    run(*words, "--output_dir", tmp_path / "b").check()
    sets = texts(tmp_path / "a")
    assert texts(tmp_path / "b") == {"test": sets["test"], "train": sorted(sets["train"] + sets["valid"])}
    run(*words, "--output_dir", tmp_path / "c", "--valid_share", 0.75).refused("must be below 1")


def test_a_split_of_two_speakers_says_which_set_is_not_as_asked(tmp_path):
    rows = ["path,text,speaker"]
    for number in range(20):
        write_wav(tmp_path / f"{number}.wav", tone_speech("ab" * (1 + number), number))
        rows.append(f"{number}.wav,{number},s{number % 2}")
    source = write_files(tmp_path, **{"list.csv": "\n".join(rows)}) / "list.csv"
    err = run("prepare", source, "--test_share", 0.1, "--valid_share", 0.1, "--output_dir", tmp_path / "a").check().err
    assert "the test set has 10 clips where 2 were asked for, since each speaker stays in one set" in err
    assert "The training clips have only one speaker, so the valid set is split off by recording" in err


def test_one_recording_is_split_only_on_request(tmp_path):
    write_wav(tmp_path / "c/talk.wav", tone_speech("abc" * 4))
    segments = "".join(f"u{n} talk {0.6 * n:.1f} {0.6 * n + 0.6:.1f}\n" for n in range(4))
    words = ["prepare", write_files(tmp_path / "c", wav_scp="talk talk.wav", segments=segments), "--valid_share", 0.25]
    run(*words, "--output_dir", tmp_path / "out").refused("one recording", "--split_by clip")
    run(*words, "--output_dir", tmp_path / "out", "--split_by", "clip").check()
    assert len(read_data_dir(tmp_path / "out/valid")) == 1


def test_real_takes_of_one_word_are_not_copies_and_their_lossy_copies_are(corpora, tmp_path):
    takes = sorted(corpora.glob("fsdd/recordings/6_[gy]*"))
    copies = [write_wav(tmp_path / f"{n}.mp3", load_audio(takes[n], 16000)) for n in range(0, len(takes), 10)]
    clips = [AudioRef(str(path)) for path in takes + copies]
    groups = find_copies(clips, list(map(audio_duration, clips)))
    assert len({groups.find(number) for number in range(len(takes))}) == len(takes) == 100
    assert all(groups.find(100 + number) == groups.find(10 * number) for number in range(10))

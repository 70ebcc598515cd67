"""Subtitles, TextGrids, Hugging Face tables, workbooks and other toolkits' manifests."""

import datetime
import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pysubs2
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from praatio import textgrid

from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.data.sources.timed_text import cut_recording
from framework.data.utterance import AudioRef, Utterance
from helpers import RATE, run, tone_speech, train, write_files, write_wav
from media import write_media


def prepare(*sources):
    return run("prepare", *sources, "--output_dir", sources[0].parent / "out")


def spans(folder):
    return [(c.audio.start, c.audio.end, c.text, c.speaker) for c in read_data_dir(folder)]


def labels(folder):
    return [(c.id, c.text, c.speaker) for c in read_data_dir(folder)]


def write_subtitles(path, *cues):
    subtitles = pysubs2.SSAFile()
    subtitles.events = [
        pysubs2.SSAEvent(round(1000 * start), round(1000 * end), text=text) for start, end, text in cues
    ]
    subtitles.save(str(path))
    return path


@pytest.fixture
def talk(tmp_path):
    return write_wav(tmp_path / "c/talk.wav", tone_speech("abcab" * 14))


@pytest.mark.parametrize("name", ["talk.srt", "talk.en-US.vtt", "talk.mkv.srt"])
def test_subtitles_cut_a_video_into_sentences_of_one_voice(tmp_path, name):
    (folder := tmp_path / "c").mkdir()
    write_media(folder / "talk.mkv", "flac", RATE, tone_speech("abcab" * 14), picture_seconds=1)
    write_subtitles(
        folder / name,
        (0, 1, "[music]"),
        (1, 2, r"ANNA: {\i1}One{\i0}\Nsentence"),
        (2.1, 3, "in two cues."),
        (3, 4, "Then a pause"),
        (5, 6, "before me"),
        (6, 7, "BOB: and me."),
        (7, 9, "Both"),
        (8, 10, "at once."),
        (10, 11, "Some [inaudible] words."),
        (11, 11.2, "Far too many words for this cue."),
        (13, 15, "The end."),
    )
    err = prepare(folder).check().err
    assert spans(tmp_path / "out") == [
        (1, 3, "One sentence in two cues.", "ANNA"),
        (3, 4, "Then a pause", None),
        (5, 6, "before me", None),
        (6, 7, "and me.", "BOB"),
        (13, 14, "The end.", None),
    ]
    assert "2 of 10 cues overlap another, and are left out: at 0:07.0, 0:08.0" in err
    run("check", tmp_path / "out").check()


def test_automatic_captions_that_stay_on_the_screen_do_not_overlap(talk):
    write_subtitles(talk.with_suffix(".srt"), *((n, n + 2, f"Line {n}.") for n in range(5)))
    prepare(talk).check()
    assert [span[:2] for span in spans(talk.parent / "out")] == [(0, 1), (1, 2), (2, 3), (3, 4), (4, 6)]


@pytest.fixture(scope="module")
def long_talk(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("long") / "talk.wav", np.zeros(400_000), 1000)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0.1, 0.4, 2]), st.integers(1, 9), st.sampled_from(["", "", ",", "."])),
        min_size=1,
        max_size=35,
    )
)
def test_each_cue_is_in_one_clip_that_training_takes(long_talk, shapes):
    cues, end = [], 0
    for number, (gap, length, mark) in enumerate(shapes):
        cues.append((start := round(end + gap, 1), end := round(start + length, 1), f"w{number}{mark}"))
    clips = cut_recording(
        Utterance("a", AudioRef(str(long_talk))), write_subtitles(long_talk.with_suffix(".srt"), *cues)
    )
    assert " ".join(clip.text for clip in clips) == " ".join(text for _, _, text in cues)
    for clip in clips:
        within = [text for start, end, text in cues if clip.audio.start <= start and end <= clip.audio.end]
        assert clip.text.split() == within and clip.audio.end - clip.audio.start <= 20.001


def test_which_file_gives_a_recording_its_text(talk):
    for language in ("en", "fr"):
        write_subtitles(talk.with_suffix(f".{language}.vtt"), (1, 2, language))
    prepare(talk.parent).refused("several languages", "*.en.vtt")
    run("prepare", talk.with_suffix(".fr.vtt"), "--output_dir", talk.parents[1] / "fr").check()
    assert spans(talk.parents[1] / "fr") == [(1, 2, "fr", None)]

    talk.with_suffix(".txt").write_text("short enough")
    for name in ("long.wav", "long.flac", "bare.wav", "broken.wav"):
        write_wav(talk.with_name(name), np.zeros(61_000), 1000)
    write_files(talk.parent, **{"long.txt": "too long", "broken.srt": "no times"})
    write_subtitles(talk.with_name("long.srt"), (3, 4, "cut"))
    prepare(talk.parent).refused("bare was left out", "broken.srt has no cues", status=1)
    assert spans(talk.parents[1] / "out") == [(3, 4, "cut", None), (0, None, "short enough", None)]


@pytest.mark.parametrize(
    ("tiers", "expected"),
    [
        (
            {
                "Ana - words": [(1, 1.4, "año"), (1.4, 1.5, "sp"), (1.5, 2, "dos"), (4, 5, "<unk>")],
                "Ana - phones": [(1, 2, "a")],
            },
            [(1, 2, "año dos", "Ana")],
        ),
        ({"words": [(1, 2, "x")], "Text": [(1, 3, "X y.")], "translation": [(1, 3, "z")]}, [(1, 3, "X y.", None)]),
        ({"words": [(1, 2, "你"), (2, 3, "好")]}, [(1, 3, "你好", None)]),
        (
            {"Ana": [(1, 2, "one"), (5, 7, "both")], "Bo": [(2, 3, "two [laughs]"), (6, 8, "talk")]},
            [(1, 2, "one", "Ana"), (2, 3, "two", "Bo")],
        ),
        ({"Spanish": [(1, 2, "uno")], "English": [(1, 2, "one")]}, None),
    ],
)
@pytest.mark.parametrize(("layout", "encoding"), [("long_textgrid", "utf-16"), ("short_textgrid", "utf-8-sig")])
def test_the_tiers_of_a_textgrid(talk, tiers, expected, layout, encoding):
    grid, path = textgrid.Textgrid(), talk.with_suffix(".TextGrid")
    for name, entries in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, 14))
    grid.addTier(textgrid.PointTier("marks", [(1, "H*")], 0, 14))
    grid.save(str(path), layout, includeBlankSpaces=True)
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    if expected is None:
        prepare(talk.parent).refused("label the same stretches")
    else:
        prepare(talk.parent).check()
        assert spans(talk.parents[1] / "out") == expected


def encoded(seed, kind="flac"):
    soundfile.write(buffer := io.BytesIO(), tone_speech("abcab", seed), RATE, format=kind)
    return buffer.getvalue()


def write_table(path, rows, **features):
    """As `datasets` does, which notes each column's type beside the schema."""
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=2)
    else:
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    return path


HUB_LAYOUTS = ["data/{}-0000{}-of-00002.parquet", "{}/data-0000{}-of-00002.arrow", "en/corpus-{}-0000{}-of-00002.arrow"]


@pytest.mark.parametrize("layout", HUB_LAYOUTS)
def test_a_hugging_face_data_set_is_copied_into_shards(tmp_path, layout):
    for number, (split, part) in enumerate([("train", 0), ("train", 1), ("validation", 0), ("invalidated", 0)]):
        rows = [
            {"id": 7, "audio": {"bytes": encoded(seed), "path": f"{seed}.mp3"}, "path": "/gone", "sentence": "abcab"}
            | {"speaker_id": 10 + seed, "gender": seed % 2, "begin_time": 60.0, "end_time": 61.0, "features": [0.5]}
            for seed in range(3 * number, 3 * number + 3)
        ]
        table = write_table(tmp_path / "c" / layout.format(split, part), rows, gender={"names": ["male", "female"]})
    write_table(table.with_name("cache-1.arrow"), [{"indices": 0}])
    assert "invalidated" in prepare(tmp_path / "c").check().err
    out = tmp_path / "out"
    assert labels(out / "train") + labels(out / "valid") == [(str(n), "abcab", f"1{n}") for n in range(9)]
    assert sorted(path.name for path in out.iterdir()) == ["train", "valid"]
    assert (out / "valid/gender").read_text() == "6 male\n7 female\n8 male\n" and not (out / "valid/features").exists()
    for clip in read_data_dir(out / "train"):
        np.testing.assert_allclose(load_audio(clip.audio, RATE), tone_speech("abcab", int(clip.id)), atol=1e-4)
    if layout == HUB_LAYOUTS[0]:
        run("check", out / "train").check()
        train(out, tmp_path / "exp", "--max_steps", 1).check()


@pytest.mark.parametrize(
    "cell",
    [lambda n: encoded(n, "wav"), lambda n: {"array": tone_speech("abcab", n).tolist(), "sampling_rate": RATE}],
    ids=["bytes", "samples"],
)
def test_audio_in_any_column_and_a_row_without(tmp_path, cell):
    rows = [{"clip": cell(0), "text": "a"}, {"clip": None, "text": "b"}, {"clip": cell(2), "text": "c"}]
    prepare(write_table(tmp_path / "rows.parquet", rows)).refused("rows.parquet:2", "holds no audio", status=1)
    assert labels(tmp_path / "out") == [("rows-000001", "a", None), ("rows-000003", "c", None)]


def test_times_cut_embedded_audio_that_is_longer(talk):
    rows = [{"audio": {"bytes": talk.read_bytes()}, "text": "a", "start": 2.0, "end": 3.0}]
    assert prepare(write_table(talk.with_name("t.arrow"), rows)).check().out.split()[-2] == "1.0"


def test_the_languages_of_a_data_set_are_not_mixed_unasked(tmp_path):
    for language in ("en", "fr"):
        write_table(tmp_path / "c" / language / "train/0000.parquet", [{"audio": encoded(0)}])
    prepare(tmp_path / "c").refused("holds en, fr")
    assert not (tmp_path / "out").exists()


def test_an_audiofolder_with_its_metadata_in_parquet(talk):
    write_table(talk.with_name("metadata.parquet"), [{"file_name": "talk.wav", "transcription": "hi"}])
    prepare(talk.parent).check()
    assert labels(talk.parents[1] / "out") == [("talk", "hi", None)]


def test_an_audiofolder_as_it_is_on_the_hub(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        folder = write_wav(tmp_path / "c/data" / split / "a.wav", tone_speech("abc", seed)).parent
        write_files(folder, **{"metadata.csv": f"file_name,transcription\na.wav,{split}"})
    prepare(tmp_path / "c").check()
    assert all(labels(tmp_path / "out" / split) == [("a", split, None)] for split in ("train", "test"))


def test_a_workbook_with_titles_times_and_a_sheet_for_each_split(talk):
    book = openpyxl.Workbook()
    book.active.append(["How we recorded"])
    times = {"Train": [1, datetime.timedelta(seconds=2.5)], "Test": [datetime.time(0, 0, 3), "4,5"]}
    for title, (start, end) in times.items():
        sheet = book.create_sheet(title)
        for row in (["Recordings"], [], [None, "File", "Start", "End", "Text", "Speaker"], []):
            sheet.append(row)
        sheet.append([None, r"D:\work\talk.wav", start, end, 1984, 7, "a note"])
    book.save(talk.with_name("list.xlsx"))
    openpyxl.Workbook().save(talk.with_name("budget.xlsx"))
    prepare(talk.parent).check()
    assert spans(talk.parents[1] / "out/train") == [(1, 2.5, "1984", "7")]
    assert spans(talk.parents[1] / "out/test") == [(3, 4.5, "1984", "7")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('a|"In 1455, source,|"In fourteen, source,\nb|two|\n', [('"In fourteen, source,', None), ("two", None)]),
        ("wavs/a.wav|one\r\n\r\nwavs/b.wav|two", [("one", None), ("two", None)]),
        ("a|one|\nb|one|\n||", [("one", None), ("one", None)]),
        ("a|1|one|\nb|Two!|Two!|", [("one", None), ("Two!", None)]),
        ("a|anna|one\nb|anna|two", [("one", "anna"), ("two", "anna")]),
        ("a|say one|0\nb|say two|1", [("say one", "0"), ("say two", "1")]),
    ],
)
def test_lj_speech(tmp_path, content, expected):
    for name in "ab":
        write_wav(tmp_path / f"c/wavs/{name}.wav", tone_speech("a"))
    prepare(write_files(tmp_path / "c", **{"metadata.csv": content})).check()
    assert [row[1:] for row in labels(tmp_path / "out")] == expected


@pytest.mark.parametrize(
    "files",
    [
        {"list.jsonl": '{"key": "u", "source": "talk.wav", "source_len": 1400, "target": "你好", "target_len": 2}'},
        {"my_wav.scp": "u talk.wav", "my_text.txt": "u 你好"},
        {"wav.scp": "u talk.wav", "text.txt": "u 你好"},
    ],
)
def test_funasr_lists(talk, files):
    for name, content in files.items():
        talk.with_name(name).write_text(content, "utf-8")
    prepare(talk.parent).check()
    assert spans(talk.parents[1] / "out") == [(0, None, "你好", None)]


def write_lhotse(path, *entries):
    path.write_bytes(gzip.compress("".join(json.dumps(entry) + "\n" for entry in entries).encode()))
    return path


def supervision(uid, start, duration, channel=0):
    times = {"start": start, "duration": duration, "channel": channel}
    return {"id": uid, "recording_id": "r", **times, "text": uid, "speaker": "s"}


def test_lhotse_manifests(talk):
    folder, source = talk.parent, {"type": "file", "channels": [0, 1], "source": str(talk)}
    recording = {"id": "r", "sources": [source], "sampling_rate": RATE, "duration": 14.0}
    write_lhotse(folder / "x_recordings_all.jsonl.gz", recording)
    crossing = supervision("b", 5, 2), supervision("c", 6, 2, channel=1)
    write_lhotse(folder / "x_supervisions_all.jsonl.gz", supervision("a", 1, 2), *crossing)
    assert "another channel talks too: b, c" in prepare(*folder.glob("*.gz")).check().err
    assert spans(folder / "out") == [(1, 3, "a", "s")]

    def cut(start, *supervisions, **changes):
        times = {"start": start, "duration": 4, "supervisions": supervisions}
        return {"id": f"cut{start}", **times, "recording": recording | changes, "type": "MonoCut"}

    faster = cut(0, supervision("fast", 1, 1), transforms=[{"name": "Speed"}])
    windows = cut(2, supervision("a", 3, 2)), cut(6, supervision("a", -1, 2))
    write_lhotse(folder / "x_cuts_train-clean.jsonl.gz", faster, *windows)
    write_lhotse(folder / "x_cuts_dev-clean.jsonl.gz", cut(10, supervision("d", 0, 4)))
    assert "perturbed copies are not read: cut0" in prepare(folder).check().err
    assert spans(folder.parent / "out/train") + spans(folder.parent / "out/valid") == [
        (5, 7, "a", "s"),
        (10, 14, "d", "s"),
    ]

    command = {"type": "command", "channels": [0], "source": f"touch {folder}/ran"}
    prepare(write_lhotse(folder / "piped.jsonl.gz", cut(0, sources=[command]))).refused("--allow_pipes")
    assert not (folder / "ran").exists()

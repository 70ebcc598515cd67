# ruff: noqa: E501
import os
import shutil

import pytest

from framework.data.kaldi import read_data_dir
from helpers import run, tone_speech, write_files, write_wav

EXPECTED = [("a", "a.wav", 'He said "hi", twice', "s1"), ("b_2", "b 2.wav", "año", "s2")]


@pytest.fixture
def corpus(tmp_path):
    for name in ("a", "b 2"):
        write_wav(tmp_path / "corpus/clips" / f"{name}.wav", tone_speech("abcab"))
    return tmp_path / "corpus"


def prepare(corpus, name, content, *flags):
    (corpus / name).write_bytes(content.encode())
    return run("prepare", corpus / name, "--output_dir", corpus.parent / "out", *flags)


def rows(folder):
    return [(c.id, c.audio.location.rpartition("/")[2], c.text, c.speaker) for c in read_data_dir(folder)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", 'path,text,speaker\nclips/a.wav,"He said ""hi"", twice",s1\nclips/b 2.wav,año,s2\n'),
        (
            "m.csv",
            '\ufeffMy list;;\r\n;;\r\nSpeaker;File Name;Transcript\r\ns1;a.wav;"He said ""hi"", twice"\r\n;;\r\ns2;b 2;año\r\n',
        ),
        ("m.csv", 'sep=,\nAudio, Text, Speaker,\nclips\\a.wav, "He said ""hi"",\ntwice", s1,\nb 2.wav, año, s2,'),
        ("m.tsv", 'SENTENCE\tClient_ID\tPath\nHe said "hi", twice\ts1\ta.mp3\naño\ts2\tb 2.mp3\n'),
        ("m.tsv", '"path"\t"text"\t"speaker"\n"a.wav"\t"He said ""hi"", twice"\t"s1"\nb 2.wav\taño\ts2\n'),
        ("m.tsv", 'path\ttext\tspeaker\r\na.wav\t"He said\n""hi"",\ntwice"\ts1\r\nb 2.wav\taño\ts2\r\n'),
        (
            "m.jsonl",
            '{"audio_filepath": "clips/a.wav", "text": "He said \\"hi\\", twice", "speaker": "s1", "duration": 1}\n\n{"audio": {"path": "b 2.wav"}, "Text": "año", "speaker_id": "s2"}',
        ),
        ("m.csv", 'path,text,speaker\nC:\\Users\\me\\clips\\a.wav,"He said ""hi"", twice",s1\n\\\\nas\\b 2.wav,año,s2'),
        (
            "m.csv",
            'ID,wav,wrd,spk_id\na,$data_root/clips/a.wav,"He said ""hi"", twice",s1\nb_2,$data_root/clips/b 2.wav,año,s2',
        ),
        (
            "m.json",
            '{\n"a": {"wav": "{data_root}/clips/a.wav", "length": 1.0, "words": "He said \\"hi\\", twice", "spk_id": "s1"},\n"b 2": {"wav": {"file": "clips/b 2.wav"}, "words": "año", "spk_id": "s2"}}',
        ),
    ],
    ids=range(10),
)
def test_manifests_as_people_save_them(corpus, name, content):
    prepare(corpus, name, content).check()
    assert rows(corpus.parent / "out") == EXPECTED


def test_a_lone_quote_in_common_voice_swallows_no_row(corpus):
    write_files(corpus, **{"validated.tsv": 'client_id\tpath\tsentence\nx\ta.mp3\t"Open\ny\tb 2.mp3\tclose"\n'})
    run("prepare", corpus, "--output_dir", corpus.parent / "out").check()
    assert [row[2] for row in rows(corpus.parent / "out")] == ['"Open', 'close"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "path,text\na.wav,one, two\n", "m.csv:2: more cells"),
        ("m.csv", 'path,text\na.wav,"open\nb 2.wav,shut"\n', "m.csv:2: a quote is not closed"),
        ("m.csv", "a.wav,one\n", "no header row"),
        ("m.csv", "path,text,Text\na.wav,x,y\n", "two columns"),
        ("m.csv", "path,text\na.wav,x\na.wav,y\n", "m.csv:3: duplicate id 'a'"),
        ("m.csv", "path,start,end\na.wav,0:01,2\n", "m.csv:2: start and end must be seconds"),
        ("m.csv", "path,text,start,end\na.wav,x,1600,8000\n", "m.csv:2: 8000 cannot be seconds"),
        ("m.csv", 'path,text,start_ms,end_ms\na.wav,x,0,"1,000"\n', "thousands or decimals"),
        ("m.csv", "path,text,start_frame,end_frame\na.wav,x,10,40\n", "'start_frame' looks like a time"),
        ("m.csv", "path,text,start,speech_end\na.wav,x,0.1,0.4\n", "'speech_end' looks like a time"),
        ("m.csv", "id,path,text,Anfang,Ende\n1,a.wav,x,0,0.4\n2,a.wav,y,0.4,1\n", "looks like a time"),
        ("m.csv", "id,path,text,von,bis\n1,a.wav,x,0,0.4\n2,a.wav,y,0.4,1\n", "times in 'von', 'bis'"),
        ("m.csv", "path,text,start_ms,duration\na.wav,x,100,0.4\n", "'duration' cannot be in ms"),
        ("m.csv", "path,text,offset,num_samples\na.wav,x,0.1,6400\n", "'num_samples' looks like a time"),
        ("m.jsonl", '{"path": "a.wav", "timestamp": [0.1, 0.4]}', "'timestamp' looks like a time"),
        ("m.csv", "path,text,start\na.wav,x,0\na.wav,y,0.4\n", "neither has an end"),
        ("m.jsonl", '{"path": "a.wav", "text": "hi \\ud83d"}', "m.jsonl:1: the text holds half of a character"),
        ("m.parquet", "PAR1\0", "not a whole Parquet"),
        ("m.parquet", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("m.xlsx", "path,text", "not an Excel workbook"),
        ("m.json", '{\n"a": {"wav": "a.wav"},\n}', "not valid JSON"),
        ("m.jsonl.gz", "{}", "cannot read"),
        ("m.csv", "a|one\nb 2|two|2|II", "m.csv:2: expected a clip's name"),
        ("m.csv", "path,text\nC:\\anna\\a.wav,x\nC:\\bob\\a.wav,y", "could be 'C:/anna/a.wav' or 'C:/bob/a.wav'"),
        ("m.csv", "PAR1\x15\x04\n\0", "is a Parquet file"),
        ("m.csv", "PK\x03\x04\0\0xl/workbook.xml", "is a spreadsheet"),
        ("m.zip", "PK\x03\x04\0\0", "is a zip archive"),
        ("m.dat", "RIFF\0\0", "is audio or video"),
        ("m.csv", "path,text\nx.wav,x\n", "none of its audio files"),
        ("m.jsonl", '{"path": "a.wav"}\n{"path": \n', "m.jsonl:2"),
        ("line_index.tsv", "a\tone\nb 2 two\n", "line_index.tsv:2"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_cause(corpus, name, content, message):
    prepare(corpus, name, content).refused(message)
    assert not (corpus.parent / "out").exists()


def test_segments_survive_and_a_missing_file_costs_only_its_row(corpus):
    content = "path;start;end;text\na.wav;0;0,4;x\ngone.wav;;;y\na.wav;0,4;1;z\nb 2.wav;;;w\n"
    prepare(corpus, "m.csv", content).refused("m.csv:3", "gone", status=1)
    spans = [(clip.text, clip.audio.start, clip.audio.end) for clip in read_data_dir(corpus.parent / "out")]
    assert spans == [("x", 0, 0.4), ("z", 0.4, 1), ("w", 0, None)]


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("start,stop", "0.1,0.5"),
        ("Start (s),End (s)", "0.1,0.5"),
        ("start_ms,end_ms", "100,500"),
        ("startTimeMs,durationMs", "100,400"),
        ("start_sample,end_sample", "1600,8000"),
        ("duration,start,stop", "0.4,1600,8000"),
        ("duration,begin,end", "0.4,100,500"),
        ("duration,start,end", "1.0,0.1,0.5"),
        ("onset,offset", "0.1,0.5"),
        ("t1,t2", "0.1,0.5"),
        ("startms,endms", "100,500"),
        ("clipstart,len", "0.1,0.4"),
        ("Start (hh:mm:ss),End (hh:mm:ss)", "0:00:00.1,0:00:00.5"),
        ("t0,length", "0.1,0.4"),
        ("offset,duration", "0.1,0.4"),
        ("From,To", '"00:00:00,100",0:00.5'),
    ],
)
def test_times_under_any_name_and_in_any_unit(corpus, columns, cells):
    err = prepare(corpus, "m.csv", f"path,text,mood,{columns}\na.wav,x,calm,{cells}\n").check().err
    assert [(clip.audio.start, clip.audio.end) for clip in read_data_dir(corpus.parent / "out")] == [(0.1, 0.5)]
    assert "files of their own: mood\n" in err


def test_further_columns_become_files(corpus):
    write_wav(corpus / "second.wav", tone_speech("b"))
    header = "path,Emotion Label,fold,segments,../../up,2nd,emotion_label"
    err = prepare(corpus, "m.csv", f'{header}\na.wav,"very\ncalm",3,x,y,z,w\nsecond.wav,,4,x,y,z,w\n').check().err
    out = corpus.parent / "out"
    assert {path.name for path in out.glob("[!.]*")} == {"wav.scp", "utt2spk", "emotion_label", "fold", "up"}
    assert (out / "emotion_label").read_text() == "a very calm\n" and (out / "fold").read_text() == "a 3\nsecond 4\n"
    assert "not used: segments, 2nd, emotion_label\n" in err

    prepare(
        corpus, "m.jsonl", '{"path": "a.wav", "tags": ["é", 1], "age": 30, "target": "dog"}\n', "--overwrite"
    ).check()
    assert (out / "tags").read_text() == 'a ["é", 1]\n' and (out / "age").read_text() == "a 30\n"
    assert (out / "target").read_text() == (out / "text").read_text() == "a dog\n"


def test_columns_that_only_sound_like_times_are_no_obstacle(corpus):
    prepare(
        corpus, "m.csv", "path,from,to,start_date,age_range,timestamp\na.wav,en,de,2020-01-31,20-29,1580428800"
    ).check()
    assert not (corpus.parent / "out/segments").exists()


@pytest.mark.parametrize(
    ("columns", "within", "other"),
    [("in,out", "0,1.5", "0,3"), ("time,duration", "1.0,1.0", "3.0,3.0"), ("inicio", "0:00:01", "10:30:00")],
)
def test_a_column_of_unclear_name_is_a_time_if_it_lies_within_the_recording(corpus, columns, within, other):
    write_wav(corpus / "talk.wav", tone_speech("abc" * 5))
    prepare(corpus, "m.csv", f"path,text,{columns}\ntalk.wav,x,{within}\n").refused("looks like a time")
    prepare(corpus, "m.csv", f"path,text,{columns}\ntalk.wav,x,{other}\n").check()


def test_a_folder_prepared_from_its_own_text_is_read_anew(tmp_path):
    for count in (1, 2):
        write_wav(tmp_path / f"{count}.wav", tone_speech("abc", count))
        write_files(tmp_path, text="".join(f"{number + 1} abc\n" for number in range(count)))
        assert "skipped" not in run("prepare", tmp_path, "--output_dir", tmp_path, "--overwrite").check().err
        assert len(read_data_dir(tmp_path)) == count


def test_a_name_that_wav_scp_cannot_hold_costs_only_its_clip(corpus):
    for name in (os.fsdecode(b"caf\xe9.wav"), "two\nlines.wav"):
        shutil.copy(corpus / "clips/a.wav", corpus / "clips" / name)
    run("prepare", corpus, "--output_dir", corpus.parent / "out").refused("not UTF-8", "line break", status=1)
    assert [row[0] for row in rows(corpus.parent / "out")] == ["a", "b_2"]


@pytest.mark.parametrize("flags", [[], ["--valid_share", 0.5], ["--shard_size", 1]], ids=str)
@pytest.mark.parametrize("inside", ["data", "."])
def test_an_earlier_output_within_a_corpus_is_not_read_for_it(corpus, inside, flags):
    write_wav(corpus / "clips/a.wav", tone_speech("cab", 1))
    write_files(corpus / "clips", **{"a.txt": "wrong", "b 2.txt": "two"})
    run("prepare", corpus, "--output_dir", corpus / inside, *flags).check()
    moved = corpus.rename(corpus.with_name("moved"))
    write_files(moved / "clips", **{"a.txt": "right"})
    run("prepare", moved, "--output_dir", corpus.parent / "out").check()
    assert [row[2] for row in rows(corpus.parent / "out")] == ["right", "two"]


def test_preparing_in_place_loses_no_transcript(corpus):
    words, text = ["prepare", corpus, "--output_dir", corpus, "--overwrite"], "a one\ngone three\nb_2 two\n"
    write_files(corpus, text=text)
    run(*words).refused("text is one of the inputs")
    run(*words, "--output_dir", corpus.parent / "out").check()
    assert [row[2] for row in rows(corpus.parent / "out")] == ["one", "two"]
    write_files(corpus, wav_scp="a clips/a.wav\ngone clips/gone.wav\nb_2 clips/b 2.wav\n")
    run(*words).refused("is one of the inputs")
    run("prepare", corpus / "clips", "--output_dir", corpus, "--overwrite").refused("text exists, and would not fit")
    assert (corpus / "text").read_text() == text


def test_a_plain_folder(corpus):
    write_wav(corpus / "more/a.flac", tone_speech("a"))
    write_files(corpus / "clips", **{"b 2.txt": "\ufefftwo\r\nlines\r\n", "._a.wav": "junk"})
    run("prepare", corpus, "--output_dir", corpus.parent / "out").check()
    assert [(row[0], row[2]) for row in rows(corpus.parent / "out")] == [
        ("b_2", "two lines"),
        ("clips-a", None),
        ("more-a", None),
    ]


def test_manifests_one_level_down_are_found_and_the_last_output_is_not(corpus):
    words = ["prepare", "--overwrite", corpus, "--output_dir", corpus / "data"]
    run(*words).check()
    write_wav(corpus / "new/c.wav", tone_speech("a"))
    assert "3 clips have an empty transcript or none" in run(*words).check().err
    write_files(corpus / "clips", **{"metadata.csv": "file_name,text\na.wav,one"})
    write_files(corpus / "new", **{"metadata.csv": "file_name,text\nc.wav,two"})
    run(*words).check()
    assert [row[2] for row in rows(corpus / "data")] == ["one", "two"]


def test_merging_capping_and_splitting_by_speaker(tmp_path):
    seeds = iter(range(80))
    for group in ("clf", "clm"):
        names = [f"{group}_{speaker:05d}_{clip:011d}" for speaker in range(10) for clip in range(4)]
        for name in names:
            write_wav(tmp_path / "slr" / group / f"{name}.wav", tone_speech("a", next(seeds)))
        write_files(tmp_path / "slr" / group, **{"line_index.tsv": "".join(f"{name}\thola\n" for name in names)})
    words = ["prepare", tmp_path / "slr", "--output_dir", tmp_path / "out", "--valid_share", 0.2, "--max_per_source"]
    run(*words, 30).check()
    train, valid = rows(tmp_path / "out/train"), rows(tmp_path / "out/valid")
    assert sum(row[0].startswith("clf") for row in train + valid) == 30 and len(train + valid) == 60
    assert 10 <= len(valid) <= 14 and not {row[3] for row in train} & {row[3] for row in valid}

    run(*words, 30).check()
    run(*words, 20).refused("--overwrite")
    assert rows(tmp_path / "out/train") == train
    run(*words, 20, "--overwrite").check()
    assert len(rows(tmp_path / "out/train")) < len(train)

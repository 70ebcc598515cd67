# ruff: noqa: E501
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
    ],
    ids=range(7),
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
    for group in ("clf", "clm"):
        names = [f"{group}_{speaker:05d}_{clip:011d}" for speaker in range(10) for clip in range(4)]
        for name in names:
            write_wav(tmp_path / "slr" / group / f"{name}.wav", tone_speech("a"))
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

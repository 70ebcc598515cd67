import pytest

from framework.data.cues import read_cues
from framework.utils.errors import UserError

ROLLING = """WEBVTT
Kind: captions
Language: en

00:00:00.160 --> 00:00:02.310 align:start position:0%
\x20
no<00:00:00.480><c> no</c><00:00:00.900><c> no</c>

00:00:02.310 --> 00:00:02.320 align:start position:0%
no no no
\x20

00:00:02.320 --> 00:00:04.000 align:start position:0%
no no no
no<00:00:02.480><c> no</c><00:00:02.900><c> no</c>

00:00:04.000 --> 00:00:04.010 align:start position:0%
no no no
\x20

00:00:04.010 --> 00:00:06.000 align:start position:0%
no no no
she<00:00:04.480><c> said</c>
"""


def cues_of(tmp_path, content):
    (tmp_path / "talk.srt").write_bytes(content.encode())
    return read_cues(tmp_path / "talk.srt")


@pytest.mark.parametrize(
    ("written", "text", "speaker", "turns", "is_complete"),
    [
        ('{\\an8}<i>Fish &amp;</i>\n<font color="red">chips</font>', "Fish & chips", None, 0, True),
        ("It was\n1984", "It was 1984", None, 0, True),
        ("-5 < 3, at 10:30", "-5 < 3, at 10:30", None, 0, True),
        ("[door\nslams] Who (SIGHS) is it? *gasps*", "Who is it?", None, 0, True),
        ("He (or so they say) left.", "He (or so they say) left.", None, 0, True),
        ("（笑）你好【音乐】", "你好", None, 0, True),
        ("♪ ♪", "", None, 0, True),
        ("♪ la la la ♪", "", None, 0, False),
        ("I saw [inaudible] there", "I saw there", None, 0, False),
        ("DR. WHO: Run!", "Run!", "DR. WHO", 1, True),
        ("[SPEAKER_00]: Run!", "Run!", "SPEAKER_00", 1, True),
        ("<v.loud Anna Lee>Run!</v>", "Run!", "Anna Lee", 1, True),
        ("HE SAID: RUN!", "HE SAID: RUN!", None, 0, True),
        ("Remember: run!", "Remember: run!", None, 0, True),
        ("- Run!\n- Why?", "Run! Why?", None, 2, True),
        ("Run!\n-Why?", "Run! Why?", None, 2, True),
        ("&gt;&gt; Run!", "Run!", None, 1, True),
    ],
)
def test_a_cue_has_the_words_that_are_said(tmp_path, written, text, speaker, turns, is_complete):
    cues = cues_of(tmp_path, f"\ufeff1\n00:00:01,500 --> 00:01:02,000\n{written}\n".replace("\n", "\r\n"))
    assert cues == [(1.5, 62, text, written, speaker, turns, is_complete)]


def test_names_and_notes_of_webvtt_are_not_text(tmp_path):
    cues = cues_of(
        tmp_path,
        "WEBVTT\n\nSTYLE\n::cue { color: red }\n\nintro\n00:01.000 --> 00:02.000\nAnna Lee: One\n\nNOTE check this\n\n"
        "a-1\n00:02.000 --> 00:03.000\n\na-2\n01:00:03.000 --> 01:00:04.000 line:0\nbob: Two\n",
    )
    assert [(cue.start, cue.text, cue.speaker) for cue in cues] == [
        (1, "One", "Anna Lee"),
        (2, "", None),
        (3603, "Two", "bob"),
    ]


def test_a_line_that_rolls_up_is_said_once_and_one_that_is_repeated_twice(tmp_path):
    assert [cue.text for cue in cues_of(tmp_path, ROLLING)] == ["no no no", "", "no no no", "", "she said"]
    repeated = "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\nNo.\n\n" for n in (1, 2))
    assert [cue.text for cue in cues_of(tmp_path, repeated)] == ["No.", "No."]


@pytest.mark.parametrize(
    "content", ["Just words.", "1\n00:00:01,000 --> 00:00:02,000\nA\n\n2\n00:00:03 --> 00:00:04\nB"]
)
def test_times_that_cannot_be_read_are_refused(tmp_path, content):
    with pytest.raises(UserError, match="times"):
        cues_of(tmp_path, content)

import re
import time
import unicodedata

import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.inference.formats import writer_for
from framework.inference.subtitles import SubtitleOptions, make_cues
from framework.text.scripts import display_width, word_spans
from helpers import run, tone_speech, write_wav

ENGLISH = (
    "When the last of the boats had left the harbour, the keeper of the lighthouse climbed to the top of the tower "
    "and lit the lamp for the first time in a year."
)
CHINESE = "他说：“今天天气很好，我们一起去公园散步吧。”「好啊！」于是我们带着iPhone走了很长的一段路，才到达那个地方。"
JAPANESE = "昨日は友達と一緒にスカイツリーへ行って、ショッピングセンターのレストランでコーヒーを飲みました。"
THAI = "ประเทศไทยเป็นประเทศที่ตั้งอยู่ในภูมิภาคเอเชียตะวันออกเฉียงใต้และมีประชากรประมาณเจ็ดสิบล้านคน น้ำท่วมกรุงเทพ"


def timed(text, pauses=None, seconds=0.25):
    """Each word takes the same time. ``pauses`` has the silence before some, by their number."""
    words, now = [], 0.0
    for number, (start, end) in enumerate(word_spans(text)):
        now += (pauses or {}).get(number, 0)
        words.append({"word": text[start:end], "start": now, "end": (now := now + seconds), "confidence": 1.0})
    return {"id": "u", "text": text, "duration": now, "words": words}


def cue_texts(transcript, **options):
    return [cue.text for cue in make_cues(transcript, SubtitleOptions(**options))]


def test_each_sentence_ends_a_cue_and_no_abbreviation_does():
    sentences = [
        "Mr. Smith of the U.S. Senate met J. K. Rowling.",
        "She lives in the U.K.",
        "The room was No. 5 then!",
        '"Really?" she asked.',
        "So did I.",
        "Yes.",
    ]
    assert [text.replace("\n", " ") for text in cue_texts(timed(" ".join(sentences)))] == sentences
    assert cue_texts(timed("it rains. we stay")) == ["it rains.", "we stay"]


def test_a_long_sentence_breaks_at_its_clause_into_even_lines():
    texts = cue_texts(timed(ENGLISH))
    assert texts[0] == "When the last of the boats\nhad left the harbour,"
    for lines in (text.split("\n") for text in texts):
        assert min(map(len, lines)) > max(map(len, lines)) / 2


@pytest.mark.parametrize("width", range(24, 60, 5))
@pytest.mark.parametrize("text", [ENGLISH, re.sub("[,.]", "", ENGLISH).upper(), "We told Mr. Li and Dr. Wu so " * 9])
def test_no_cue_ends_on_a_word_that_leads_to_the_next(text, width):
    endings = {text.split()[-1].lower() for text in cue_texts(timed(text), max_line_width=width)}
    assert not endings & {"the", "of", "a", "to", "and", "mr.", "dr."}


def test_pauses_end_cues_but_a_hesitation_after_the_does_not():
    text = "SHE OPENED THE DOOR SLOWLY NOBODY WAS WAITING OUTSIDE"
    expected = ["SHE OPENED THE DOOR SLOWLY", "NOBODY WAS WAITING OUTSIDE"]
    assert cue_texts(timed(text, {5: 0.6})) == cue_texts(timed(text, {3: 1.1, 5: 1.1})) == expected
    assert cue_texts(timed(text, {3: 3}))[0] == "SHE OPENED THE"


@pytest.mark.parametrize("width", [10, 13, 16, 26, 42])
@pytest.mark.parametrize("text", [CHINESE, JAPANESE, THAI])
def test_unspaced_scripts_fit_and_break_only_where_they_may(text, width):
    lines = "\n".join(cue_texts(timed(text), max_line_width=width)).split("\n")
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    for line in lines:
        assert line in text and display_width(line) <= width
        assert line[0] not in "，。、：！”」ーっョッะาำ" and unicodedata.category(line[0]) != "Mn"
        assert line[-1] not in "“「เแโใไ"


def test_display_width():
    assert [display_width(text) for text in ("ab", "你好！", "ที่นี่", "e\u0301", "a\u2060")] == [2, 6, 2, 1, 1]


WORDS = ["the", "of", "Mr.", "word", "end.", "WHY?", "so,", "你", "好", "。", "「", "น้ำ", "a&b", "-->", "x" * 50, "\n"]


@given(
    st.lists(st.tuples(st.sampled_from(WORDS), st.floats(-0.2, 1.5), st.floats(0, 1)), max_size=60),
    st.integers(10, 60),
    st.floats(1, 8),
    st.sampled_from(["srt", "vtt"]),
)
def test_any_words_give_cues_in_order_that_another_parser_reads(steps, width, seconds, name):
    words, now = [], 0.0
    for word, pause, length in steps:
        start = max(now + pause, 0)
        words.append({"word": word, "start": start, "end": (now := start + length), "confidence": 1.0})
    transcript = {"id": "u", "text": " ".join(word for word, *_ in steps), "duration": now, "words": words}
    options = SubtitleOptions(width, seconds)
    cues = make_cues(transcript, options)
    assert "".join("".join(cue.text for cue in cues).split()) == "".join(transcript["text"].split())
    previous_end = 0
    for cue in cues:
        assert previous_end <= cue.start < cue.end <= cue.start + 1000 * seconds + 1
        previous_end, lines = cue.end, cue.text.split("\n")
        assert len(lines) <= 2 and all(lines)
        assert all(display_width(line) <= width or re.search("x{50}|[「。]", line) for line in lines)
    parsed = pysubs2.SSAFile.from_string(writer_for(name, options)(transcript), name)
    assert [(event.start, event.end, event.plaintext.count("\n")) for event in parsed] == [
        (cue.start, cue.end, cue.text.count("\n")) for cue in cues
    ]


def test_time_is_linear_in_the_words():
    def seconds(repeats):
        transcript, start = timed("AND SO IT GOES ON " * repeats), time.process_time()
        make_cues(transcript, SubtitleOptions())
        return time.process_time() - start

    assert seconds(6000) < 30 * seconds(600)  # two hours, and a tenth of that


@pytest.mark.parametrize("command", [["transcribe"], ["align", "--text", "abc cab bca abc cab bca"]])
def test_the_commands_follow_the_flags(tone_model, tmp_path, command):
    words = [*command, "--model", tone_model, write_wav(tmp_path / "a.wav", tone_speech(".abc cab bca abc cab bca."))]

    def cues(*flags):
        return pysubs2.SSAFile.from_string(run(*words, "--format", "srt", *flags).check().out)

    assert [event.plaintext for event in cues("--max_line_width", 12)] == ["abc cab bca\nabc cab bca"]
    short = cues("--max_cue_seconds", 2)
    assert len(short) >= 3 and all(event.duration <= 2000 for event in short)
    run(*words, "--max_line_width", 20).refused("--format srt or vtt")
    run(*words, "--format", "srt", "--max_line_width", 3).refused("10 to 200")

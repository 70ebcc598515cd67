import itertools
import json
import re

import numpy as np
import pysubs2
import pytest
from praatio import textgrid

from framework import UserError, load
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.decoders.viterbi import forced_align
from framework.inference.alignment import anchors, letters
from framework.inference.alignment.matching import match
from framework.inference.alignment.spelling import read_words, spell
from framework.inference.levels import LevelMeter
from framework.text.codec import TextCodec
from framework.utils.errors import ClipError
from helpers import RATE, ROOT, run, tone_speech, write_files, write_wav

ALPHABET = "abcdefghijklmnopqrstuvwxyz"
CODEC = TextCodec(["<blank>", "<space>", *ALPHABET])
PHRASES = ["abc cab bca", "cca bb abca", "bab acb caa", "cbc aab bac"]
UNSAID = "aaaa aaaa aaaa"
SPEECH = "..." + ".....".join(PHRASES) + "..."  # so a phrase's sound starts at 0.64 + 3.2 n seconds


def random_words(seed, count):
    random = np.random.default_rng(seed)
    return ["".join(random.choice(list(ALPHABET), random.integers(2, 8))) for _ in range(count)]


def frames_of(words, error_rate=0.0):
    """Log-probabilities with a blank after each letter, of which some are misheard, and each word's first frame."""
    random = np.random.default_rng(0)
    tokens = np.array(CODEC.encode(" ".join(words)))
    labels = np.zeros(2 * len(tokens), int)
    labels[::2] = np.where(random.random(len(tokens)) < error_rate, random.integers(2, 28, len(tokens)), tokens)
    logits = 10 * np.eye(28, dtype=np.float32)[labels] + random.standard_normal((len(labels), 28), np.float32)
    logits[np.arange(0, len(labels), 2), tokens] += 5
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), 2 * np.cumsum([0, *(len(w) + 1 for w in words)])


def first_frames(log_probs, words, verbatim=False):
    tokens, spelled = spell(" ".join(words), CODEC, None)
    matching = match(np.array_split(log_probs, 5), tokens, spelled, 0, verbatim)
    return [matching.spans[word.first, 0] if matching.is_said[word.first] else None for word in spelled]


@pytest.fixture
def small_stretches(monkeypatch):
    """So that a few hundred words are cut up as hours of them are."""
    monkeypatch.setattr(anchors, "FEW_CELLS", 20_000)
    monkeypatch.setattr(anchors, "MOST_CELLS", 800_000)


@pytest.mark.parametrize("verbatim", [False, True])
@pytest.mark.parametrize("words", [random_words(1, 300), random_words(1, 10) * 30], ids=["prose", "repeats"])
def test_a_true_text_in_stretches_gets_the_exact_path(small_stretches, words, verbatim):
    log_probs, _ = frames_of(words, error_rate=0.1)
    tokens, spelled = spell(" ".join(words), CODEC, None)
    exact = forced_align([log_probs], tokens, 0)
    assert first_frames(log_probs, words, verbatim) == [exact[word.first].start for word in spelled]


@pytest.mark.parametrize(
    "parts",  # a range of the said words, or a number of unsaid ones
    [
        [range(200, 204)],
        [range(250, 400)],
        [range(50), range(350, 400)],
        [range(200), 900, range(200, 400)],
        [300, range(100, 200), 300],
        [range(60), 300, range(340, 400)],
        [range(100), 1, range(100, 200), range(201, 400)],
    ],
)
def test_gaps_of_any_length_in_text_and_speech_move_no_other_word(small_stretches, parts):
    said, unsaid = random_words(2, 400), iter(random_words(3, 900))
    log_probs, truth = frames_of(said, error_rate=0.05)
    pairs = []
    for part in parts:
        pairs += (
            [(said[n], truth[n]) for n in part] if isinstance(part, range) else zip(unsaid, [None] * part, strict=False)
        )
    assert first_frames(log_probs, [word for word, _ in pairs]) == [frame for _, frame in pairs]


@pytest.mark.parametrize("speech", ["it was a long day", "it was the theory", "a theory of it", "so is the e to it"])
def test_any_single_word_that_the_text_lacks_is_skipped(speech):
    said = [*random_words(6, 5), *speech.split(), *random_words(7, 5)]
    log_probs, truth = frames_of(said)
    for missing in range(5, len(said) - 5):
        tokens, spelled = spell(" ".join(said[:missing] + said[missing + 1 :]), CODEC, None)
        matching = match([log_probs], tokens, spelled, 0, False)
        assert matching.skipped[:, 0].tolist() == list(range(truth[missing], truth[missing + 1] - 2, 2))
        assert [matching.spans[word.first, 0] for word in spelled] == np.delete(truth[:-1], missing).tolist()


def test_an_unrelated_text_is_refused_though_it_shares_some_words(small_stretches):
    said, written = random_words(4, 300), random_words(5, 300)
    written[::20] = said[::20]
    with pytest.raises(ClipError, match="does not match"):
        first_frames(frames_of(said)[0], written)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("surpassed—than operations,with it--so", ["surpassed—", "than", "operations,", "with", "it--", "so"]),
        (
            "the end.Then U.S. forty-two 1,000 don't a.org",
            ["the", "end.", "Then", "U.S.", "forty-two", "1,000", "don't", "a.org"],
        ),
        ("Yes.\n- No « oui » (x)", ["Yes.", "- No", "« oui »", "(x)"]),
        ("他说：“好”", ["他", "说：", "“好”"]),
    ],
)
def test_words_and_their_punctuation(text, words):
    assert [word.written for word in read_words(text, None)] == words


@pytest.mark.parametrize(
    ("language", "heard", "text", "starts"),
    [
        ("en", "We paid 25 dollars um like you know for the old boat", "we payed twenty five dollars for the old boat",
         [0, 1, 2, 2, 3, 8, 9, 10, 11]),
        ("zh", "今 天 天 汽 很 好", "今天天氣很好，誰也沒有說過這句", [0, 1, 2, 3, 4, 5, *[None] * 8]),
    ],
)  # fmt: skip
def test_a_transcript_matches_by_its_letters(language, heard, text, starts):
    """Each heard word lasts most of a second."""
    timed = [{"word": word, "start": number, "end": number + 0.8} for number, word in enumerate(heard.split())]
    speller = letters.Letters(language)
    tokens, words = speller.spell(text)
    matching = match(speller.emissions(timed, len(timed)), tokens, words, letters.BLANK, False)
    assert [matching.spans[w.first, 0] // 100 if matching.is_said[w.first] else None for w in words] == starts
    with pytest.raises(ClipError, match="does not match"):
        match(speller.emissions([], len(timed)), tokens, words, letters.BLANK, False)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("recording") / "talk.wav", tone_speech(SPEECH))


def test_the_command_skips_speech_marks_text_and_covers_each_sound(tone_model, recording):
    words = ["align", "--model", tone_model, recording, "--text", f"{PHRASES[1]}. {PHRASES[2]}, {UNSAID}. {PHRASES[3]}"]
    outcome = run(*words).check()
    (result,) = outcome.json()
    assert [word["aligned"] for word in result["words"]] == [True] * 6 + [False] * 3 + [True] * 3
    assert "not said: aaaa, aaaa, aaaa." in outcome.err and "lacks the speech at 0.6-2.8 s" in outcome.err
    assert [list(span.values()) for span in result["skipped"]] == [pytest.approx([0.64, 2.76], abs=0.06)]
    assert [result["words"][0]["start"], result["words"][2]["end"]] == pytest.approx([3.84, 5.96], abs=0.06)
    for name in ("srt", "textgrid"):
        assert "aaaa" not in (written := run(*words, "--format", name).check().out) and "acb" in written
    assert all(word["aligned"] for word in run(*words, "--verbatim").check().json()[0]["words"])


def test_an_unrelated_text_fails(tone_model, recording):
    assert not run("align", "--model", tone_model, recording, "--text", UNSAID).refused("does not match", status=1).out
    with pytest.raises(UserError, match="can spell no word"):
        load(tone_model).align(recording, "你好")


def test_a_data_directory_is_aligned_but_for_its_bad_clips(tone_model, recording, tmp_path):
    segments = "a r 0 3.2\nb r 3.2 6.4\nc r 6.4 9.6\nd r 9.6 12.8\n"
    text = f"a {PHRASES[0]}\nb {UNSAID}\nc\nd {PHRASES[3]}\n"
    words = [
        "align",
        "--model",
        tone_model,
        write_files(tmp_path, wav_scp=f"r {recording}\n", segments=segments, text=text),
    ]
    outcome = run(*words).refused("b: the text does not match", "c: the text has no words", status=1)
    assert [(result["id"], result["text"]) for result in outcome.json()] == [("a", PHRASES[0]), ("d", PHRASES[3])]
    run(*words, "--format", "textgrid").refused("--output_dir")
    run(*words, "--text", "a").refused("a data directory alone")


@pytest.mark.parametrize("name", ["srt", "vtt"])
def test_subtitles_are_retimed_cue_for_cue(tone_model, recording, tmp_path, name):
    texts = [r"<i>abc cab</i>\Nbca.", "[music]", "ANNA: cca bb abca", "- " + PHRASES[3], UNSAID]
    late = [(5000, 7000), (7500, 7900), (8200, 9000), (15000, 17000), (17000, 18000)]
    cues = [
        f"{n}\n00:00:{a / 1000:06.3f} --> 00:00:{b / 1000:06.3f}\n{text}\n\n"
        for n, ((a, b), text) in enumerate(zip(late, texts, strict=True), 1)
    ]
    path = tmp_path / f"late.{name}"
    path.write_text("WEBVTT\n\n" * (name == "vtt") + "".join(cues).replace(r"\N", "\n"))
    outcome = run("align", "--model", tone_model, recording, "--text_file", path).check()
    events = pysubs2.SSAFile.from_string(outcome.out, name, keep_html_tags=True)
    assert [event.text for event in events] == texts and "only move with their neighbours: 5" in outcome.err
    assert [event.start for event in events[:4]] == pytest.approx([640, 3140, 3840, 10240], abs=60)
    assert all(one.start < one.end <= other.start for one, other in itertools.pairwise(events))
    as_json = run("align", "--model", tone_model, recording, "--text_file", path, "--format", "json").check().out
    assert json.loads(as_json)["text"].startswith("abc cab bca. cca bb")


def test_retiming_changes_only_the_times(tone_model, recording, tmp_path):
    """The cues are out of order, and an editor has added .txt to the name."""
    template = (
        "WEBVTT - Talk\n\nSTYLE\n::cue {{ color: red }}\n\nNOTE checked from 00:01.000 to 00:02.000\n\n"
        "second\n{} line:0 align:start\n<v Anna>cca bb abca\n\nfirst\n{}\nabc cab bca\n\n"
    )
    path = tmp_path / "late.vtt.txt"
    path.write_text(template.format("00:09.000 --> 00:10.000", "00:05.000 --> 00:07.000"))
    words = ["align", "--model", tone_model, recording, "--text_file"]
    retimed = run(*words, path).check().out
    times = re.findall(r"\S+ --> \S+", retimed)
    assert retimed == template.format(*times)
    assert [float(line[6:12]) for line in times] == pytest.approx([3.84, 0.64], abs=0.06)
    converted = pysubs2.SSAFile.from_string(run(*words, path, "--format", "srt").check().out)
    assert [event.text for event in converted] == ["abc cab bca", "[Anna]: cca bb abca"]
    run(*words, path.rename(tmp_path / "late.ass")).refused("would be taken for words")


def test_a_transcripts_words_cover_their_sound(tone_model):
    words = load(tone_model).transcribe((tone_speech("...abc... ...cb..."), RATE))["words"]
    assert [(word["start"], word["end"]) for word in words] == [
        pytest.approx(span, abs=0.05) for span in [(0.64, 1.16), (2.64, 2.96)]
    ]


@pytest.mark.parametrize("rate", [16000, 22050])
def test_levels_keep_time_at_any_rate_and_in_any_blocks(rate):
    samples = np.zeros((int(60.5 * rate), 2), np.float32)
    samples[[int(59.505 * rate), int(60.255 * rate)]] = 1
    meter = LevelMeter(rate)
    for block in np.array_split(samples, 77):
        meter.add(block)
    assert np.flatnonzero(meter.levels() > -100).tolist() == [5949, 5950, 5951, 6024, 6025, 6026]


def test_a_textgrid_has_the_models_phones(tmp_path):
    clip = next(c for c in read_data_dir(ROOT / "egs/demo/asr/synthetic_speech/train") if "for seven" in c.text)
    path = write_wav(tmp_path / "a.wav", load_audio(clip.audio, RATE))
    run(
        "align",
        "--model",
        "english-scorer",
        path,
        "--text",
        clip.text,
        "--format",
        "textgrid",
        "--output_dir",
        tmp_path,
    ).check()
    words, phones = textgrid.openTextgrid(str(tmp_path / "a.TextGrid"), includeEmptyIntervals=False).tiers
    start, end, _ = next(entry for entry in words.entries if entry.label == "seven")
    own = [entry for entry in phones.entries if start <= entry.start < end]
    assert phones.name == "phones" and [entry.label for entry in own] == ["S", "EH", "V", "AH", "N"]
    assert (own[0].start, own[-1].end) == (start, end)


def test_clips_keep_their_text_and_leave_out_what_does_not_match(tone_model, tmp_path):
    write_wav(tmp_path / "in/talk.wav", tone_speech(SPEECH * 3))
    sentences = ["“Abc cab—bca!”", "Cca, bb abca.", "Bab acb caa;", "cbc aab bac."] * 3
    written = [*sentences[:7], UNSAID, *sentences[7:9], "Cca, abca.", *sentences[11:]]
    write_files(tmp_path / "in", **{"talk.txt": "\n".join(written), "other.txt": UNSAID})
    write_wav(tmp_path / "in/other.wav", tone_speech(SPEECH))
    outcome = run("prepare", tmp_path / "in", "--align_with", tone_model, "--output_dir", tmp_path / "out")
    outcome.refused("other was left out: the text does not match", f"s: {UNSAID}", "s: Cca, abca.", status=1)
    clips = read_data_dir(tmp_path / "out")
    assert " ".join(clip.text for clip in clips) == " ".join([*sentences[:9], sentences[11]])
    assert len(clips) == 4 and all(clip.audio.end - clip.audio.start <= 15 for clip in clips)
    heard = load(tone_model).transcribe([clip.audio for clip in clips])
    for clip, result in zip(clips, heard, strict=True):  # the tone model writes no space for a pause
        assert result["text"].replace(" ", "") == CODEC.cleaner(clip.text).replace(" ", "")

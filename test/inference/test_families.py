"""The searches, long audio and streams of the transducer and of attention alone."""

import itertools
import queue

import numpy as np
import pytest
import torch

from framework import UserError, load
from framework.decoders.abs_decoder import AbsDecoder
from framework.decoders.transformer import TransformerDecoder
from framework.inference.attention.decoding import beam_search
from framework.inference.beams import Pruning
from framework.inference.hotwords import Hotwords
from framework.inference.live import LiveRecognizer
from framework.inference.scorers import TokenScorer
from framework.inference.streaming import Stream
from framework.inference.transducer import beam_search as transducer_search
from framework.models.storage import read_model_folder
from framework.tasks import ASRTask
from helpers import LETTER_SECONDS, RATE, TINY, read_log, run, tone_speech, train, write_files, write_wav

TRANSDUCER = ["--model", "transducer", "--model_conf", "{predictor_size: 4, joint_size: 32}"]
ATTENTION = ["--decoder", "transformer", "--decoder_conf", "{num_blocks: 2, linear_units: 16}"]
ATTENTION += ["--model_conf", "ctc_weight=0"]


def plain_text(random, words):
    """No letter comes twice in a row, which would take longer to learn."""
    return " ".join("".join(random.permutation(list("abc"))[: random.integers(1, 4)]) for _ in range(words))


@pytest.fixture(scope="module")
def transducer(tmp_path_factory):
    """It reads the tones without errors, offline and in chunks."""
    data, exp, random = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("transducer"), np.random.default_rng(0)
    for split, count in (("train", 64), ("valid", 2)):
        texts = {f"{split}{number}": plain_text(random, 2) for number in range(count)}
        for seed, (uid, text) in enumerate(texts.items()):
            pauses = "." * random.integers(2), "." * random.integers(2)
            write_wav(
                data / split / f"{uid}.wav", tone_speech(text.replace(" ", " ".join(pauses)).join(pauses), count + seed)
            )
        audio_list = "".join(f"{uid} {uid}.wav\n" for uid in texts)
        write_files(data / split, wav_scp=audio_list, text="".join(f"{uid} {text}\n" for uid, text in texts.items()))
    flags = ["--encoder", "streaming_conformer", "--encoder_conf", "num_blocks=1", "--specaug", "none"]
    flags += ["--max_steps", 200, "--valid_interval", 200, "--batch_size", 8, "--optim_conf", "lr=1e-2"]
    flags += ["--gain_db_range", 0, 0, "--speed_perturb", 1, "--join_seconds", 0, "--regularization_warmup", 100]
    train(data, exp, *TRANSDUCER, *flags).check()
    return exp


@pytest.fixture(scope="module")
def attention(tones, tmp_path_factory):
    exp = tmp_path_factory.mktemp("attention")
    train(tones, exp, *ATTENTION, "--max_steps", 10, "--valid_interval", 10, "--join_seconds", 0).check()
    return exp


def text_of(recognizer, samples, **settings):
    return recognizer.transcribe((samples, RATE), **settings)["text"]


@pytest.mark.parametrize(("predictor", "monotonic"), [("stateless", True), ("stateless", False), ("lstm", False)])
@torch.no_grad()
def test_the_transducers_beam_sums_every_alignment_and_adds_the_hotwords(predictor, monotonic, monkeypatch):
    monkeypatch.setattr(transducer_search, "_MOST_TOKENS_PER_FRAME", 2)
    args = ASRTask.parse_args([*TINY, *TRANSDUCER, "--model_conf", str(dict(predictor=predictor, monotonic=monotonic))])
    args.token_list = tokens = ["<blank>", "a", "b"]
    torch.manual_seed(0)
    decoder, frames, lengths = ASRTask.build_model(args).eval().transducer, torch.randn(2, 3, 32), [3, 2]
    scorer = TokenScorer(tokens, [Hotwords(["ab"], 1.0)])
    search = transducer_search.BeamSearch(decoder, 2, 1000, scorer, Pruning(99, 99, merge=False))
    search.advance(frames[:, :1], [1, 1])
    search.advance(frames[:, 1:], [2, 1])
    for row, length, found in zip(frames, lengths, search.results(), strict=True):
        scores = {tuple(span.token for span in spans): score for score, spans in found}
        assert len(scores) == 2 ** (length * (1 if monotonic else 2) + 1) - 1
        for text in [(), (1,), (2,), (1, 1), (1, 2), (2, 1)]:  # a longer one has alignments beyond the limit
            loss = decoder(row[None], torch.tensor([length]), torch.tensor([text]).long(), torch.tensor([len(text)]))
            assert scores[text] == pytest.approx(2 * (text == (1, 2)) - loss.item(), abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"beam_size": 4}, {"nbest": 3}])
@pytest.mark.parametrize("latency", [None, 0.2])
def test_a_transducer_reads_and_times_clips_of_any_length(transducer, latency, settings):
    texts = ["abc", "a", "... ...".join(["bca", "acb", "cb", "acb", "cab"] * 2), "cab ba"]
    results = load(transducer, "cpu", latency=latency).transcribe([(tone_speech(t), RATE) for t in texts], **settings)
    assert results[2]["duration"] > 18
    for text, result in zip(texts, results, strict=True):
        assert result["text"] == text.replace(".", "") == " ".join(word["word"] for word in result["words"])
        letters = [place for place, letter in enumerate(text) if letter in "abc" and text[place - 1 : place] in " ."]
        starts = [word["start"] for word in result["words"]]
        assert starts == pytest.approx([place * LETTER_SECONDS for place in letters], abs=0.2)
        assert all(word["start"] < word["end"] and 0.1 < word["confidence"] <= 1 for word in result["words"])
        if "nbest" in settings:
            assert result["nbest"][0]["text"] == result["text"] and len({e["text"] for e in result["nbest"]}) == 3


def test_a_transducer_streams_what_the_whole_file_gives(transducer):
    recognizer, random = load(transducer, "cpu", latency=0.2), np.random.default_rng(0)
    for words in (3, 45):  # a batched clip, and one of two blocks
        clean = tone_speech(plain_text(random, words))
        samples = clean + np.roll(clean, 4000) / 3  # so that it is often in doubt
        stream = Stream(recognizer, RATE)
        partials = [stream.feed(piece) for piece in np.array_split(samples, 4 * words)]
        assert stream.finish() == text_of(recognizer, samples) != ""
        assert all(stream.text.startswith(partial) for partial in partials) and len(set(partials)) > words / 2


def test_a_transducer_gives_partial_and_final_text_live(transducer):
    live, pieces = LiveRecognizer(load(transducer, "cpu", latency=0.2), RATE), queue.Queue()
    results = live.transcribe(pieces.get(timeout=60) for _ in range(4))
    for text, start in (("abc ba", 0.4), ("cab ca", 3.2)):
        pieces.put(tone_speech(f"..{text}"))
        partial = next(results)
        assert partial["type"] == "partial" and partial["text"][:2] == text[:2] and text.startswith(partial["text"])
        pieces.put(tone_speech("......"))
        final = next(result for result in results if result["type"] == "final")
        assert final["text"] == text and final["start"] == pytest.approx(start, abs=0.2)
    assert list(results) == []


def test_a_transducer_in_chunks_writes_nothing_far_from_speech(transducer, monkeypatch):
    from framework.inference import vad

    samples = tone_speech("abc" + "." * 25 + " cb " + "." * 25 + " ba")
    speech = [vad.Span(0, RATE // 2), vad.Span(len(samples) - RATE // 2, len(samples))]
    monkeypatch.setattr(vad, "find_speech", lambda *_: speech)
    result = load(transducer, "cpu", latency=0.2, vad=True).transcribe((samples, RATE))
    assert result["text"] == "abc ba" and result["words"][1]["start"] == pytest.approx(11.6, abs=0.2)


def test_a_hotword_decides_where_the_transducer_is_in_doubt(transducer):
    clips = [((1 - share) * tone_speech("ca") + share * tone_speech("cb"), RATE) for share in np.linspace(0, 1, 21)]
    recognizer = load(transducer, "cpu")
    counts = [
        sum(result["text"] == "cb" for result in recognizer.transcribe(clips, beam_size=4, hotwords=hotwords))
        for hotwords in (["ca"], ["cb"])
    ]
    assert 0 < counts[0] < counts[1] < len(clips)


def test_a_transducer_aligns_with_its_ctc_layer(transducer):
    words = load(transducer, "cpu").align((tone_speech("ab ca"), RATE), "ab ca")["words"]
    assert [word["start"] for word in words] == pytest.approx([0, 0.6], abs=0.2)


@pytest.mark.parametrize("family", ["transducer", "attention"])
def test_silence_and_faults_cost_only_their_own_clip(family, request, tmp_path):
    exp = request.getfixturevalue(family)
    for latency in (None, 0.2) if family == "transducer" else (None,):
        clips = [("silent", np.zeros(8 * RATE)), ("tiny", tone_speech("a")[:90]), ("nan", np.full(RATE, np.nan))]
        recognizer = load(exp, "cpu", latency=latency)
        silent, tiny, fault, sound = recognizer.transcribe_each(
            [(uid, (samples, RATE)) for uid, samples in [*clips, ("sound", tone_speech("abc"))]], nbest=2
        )
        assert silent["text"] == tiny["text"] == "" and "NaN" in str(fault)
        assert sound["text"] == text_of(recognizer, tone_speech("abc"), nbest=2)
    recognizer.model.acoustic.encoder.norm.bias.data[0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        text_of(recognizer, tone_speech("abc"))
    audio = write_wav(tmp_path / "a.wav", tone_speech("a"))
    run("transcribe", "--model", exp, audio, "--search", "joint").refused("Use --search beam")


def test_pretrained_continues_a_transducer_with_other_tokens_and_gives_its_encoder_to_others(
    transducer, attention, tones, tmp_path
):
    def continued(name, source, *flags):
        flags = ["--pretrained", source, "--max_steps", 1, "--optim_conf", "lr=0", *flags]
        words = ["--train_data", tones / "train", "--valid_data", tones / "valid", "--output_dir", tmp_path / name]
        run("train", "asr", *words, *flags, "--batch_size", 2, "--use_tensorboard", "false").check()
        return load(tmp_path / name, "cpu")

    (tmp_path / "tokens").write_text("c\nd\nb\n<blank>\na\n<space>\n")
    reordered = continued("reordered", transducer, "--token_list", tmp_path / "tokens")
    assert text_of(reordered, tone_speech("cab ba")) == "cab ba" and reordered.model.ctc_weight == 0.3
    assert text_of(continued("ctc", transducer, "--model", "ctc_attention"), tone_speech("cab ba")) == "cab ba"
    name = "acoustic.encoder.layers.1.attention.output.weight"
    new = continued("new", attention, "--model", "transducer").model
    assert torch.equal(new.get_parameter(name), read_model_folder(attention).weights[name])


def test_attention_alone_has_no_ctc_layer_and_is_validated_by_what_it_transcribes(attention):
    assert not any(name.startswith("ctc.") for name in read_model_folder(attention).weights)
    recognizer, speech = load(attention, "cpu"), torch.from_numpy(tone_speech("ab"))[None]
    heard = text_of(recognizer, speech[0].numpy())
    batch = speech, torch.tensor([speech.shape[1]]), torch.tensor([[3] * 5]), torch.tensor([5])
    assert recognizer.model(*batch, reference=[heard])[1]["cer"] == (0, len(heard)) and heard
    assert read_log(attention, "valid")[-1]["loss_count"] > 0
    with pytest.raises(UserError, match="--hotwords does not apply"):
        text_of(recognizer, tone_speech("a"), hotwords=["ab"])


def test_attention_alone_takes_a_window_whole_and_longer_audio_in_halves(attention):
    decoding, samples = load(attention, "cpu", window_seconds=2).decoding, tone_speech("abc " * 6)
    assert [len(piece) for _, piece, _ in decoding.cut(iter([samples[: 2 * RATE]]))] == [2 * RATE]
    pieces = [piece for _, piece, _ in decoding.cut(iter(np.array_split(samples, 3)))]
    assert max(map(len, pieces)) <= RATE and np.array_equal(np.concatenate(pieces), samples)


class Uncached(TransformerDecoder):
    step, step_each, attention_weights = AbsDecoder.step, AbsDecoder.step_each, AbsDecoder.attention_weights


@pytest.mark.parametrize("decoder_class", [TransformerDecoder, Uncached])
@torch.no_grad()
def test_a_batched_greedy_search_is_a_beam_of_one_and_a_wide_beam_scores_as_the_loss_does(decoder_class):
    torch.manual_seed(1)
    decoder, lengths = decoder_class(4, 8, 2, 16, 2).eval(), torch.tensor([9, 2, 5, 7])
    decoder.output.bias[0] -= 1
    clips = [3 * torch.randn(length, 8) for length in lengths]
    texts = decoder.greedy_search(torch.nn.utils.rnn.pad_sequence(clips, True, torch.nan), lengths, 0, lengths)
    assert texts == [beam_search(decoder, clip[None], 0, 1, 1)[0].tokens for clip in clips] and any(texts)

    expected = {}
    for text in (text for count in range(3) for text in itertools.product([1, 2, 3], repeat=count)):
        logits = decoder(clips[1][None], lengths[1:2], torch.tensor([[0, *text]]))[0]
        expected[text] = -torch.nn.functional.cross_entropy(logits, torch.tensor([*text, 0])).item()
    found = beam_search(decoder, clips[1][None], 0, 100, 100)
    assert {tuple(tokens): score for score, tokens in found} == pytest.approx(expected, abs=1e-5)
    assert decoder.attention_weights(clips[0][None], torch.tensor([[0, 1, 2]])).shape == (3, 9)

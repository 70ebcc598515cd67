import itertools

import numpy as np
import pytest
import torch

from framework import load
from framework.decoders.cif import integrate
from framework.inference.beams import SearchPlan
from framework.inference.options import SearchOptions
from framework.inference.paraformer import _search_places, token_spans
from framework.tasks import ASRTask
from framework.text.codec import TextCodec
from helpers import RATE, TINY, tone_speech, train

SMALL = ["--model", "paraformer", "--decoder_conf", "{num_blocks: 1, linear_units: 32, dropout_rate: 0}"]


def build(*flags):
    args = ASRTask.parse_args([*TINY, *SMALL, "--specaug", "none", *flags])
    args.token_list = ["<blank>", "<unk>", *"abc"]
    torch.manual_seed(0)
    return ASRTask.build_model(args)


def batch(*texts):
    clips = [torch.from_numpy(tone_speech(text + ".")) for text in texts]
    ids = [torch.tensor([2 + "abc".index(letter) for letter in text], dtype=torch.long) for text in texts]
    speech, text = (torch.nn.utils.rnn.pad_sequence(rows, True, fill) for rows, fill in ((clips, 50), (ids, -1)))
    return speech, torch.tensor(list(map(len, clips))), text, torch.tensor(list(map(len, ids)))


def test_integrating_is_the_papers_loop():
    torch.manual_seed(0)
    frames, weights = torch.randn(1, 30, 4), 1.5 * torch.rand(1, 30)
    expected, sound, held = [], 0, 0.0
    for frame, weight in zip(frames[0], weights[0].tolist(), strict=True):
        while held + weight >= 1:
            expected.append(sound + (1 - held) * frame)
            sound, held, weight = 0, 0.0, weight - (1 - held)
        sound, held = sound + weight * frame, held + weight
    torch.testing.assert_close(integrate(frames, weights, len(expected))[0], torch.stack(expected))


def test_a_tokens_time_leaves_out_the_pauses():
    weights = np.array([0, 0, 0.5, 0.5, 0.01, 0.01, 0, 0, 0.98, 0])
    np.testing.assert_allclose(token_spans(weights, 2, predicts_end=False), [[2, 4], [8, 9]], atol=0.35)


@pytest.mark.parametrize("decoder", ["sanm", "transformer"])
@torch.no_grad()
def test_neither_loss_nor_output_depends_on_the_batch(decoder):
    model = build("--decoder", decoder, "--model_conf", "{timestamp_upsampling: 2, predicts_end: true}").eval()
    texts = ["abcabcab", "b", ""]
    assert model(*batch(*texts))[0] == pytest.approx(np.mean([model(*batch(text))[0] for text in texts]), abs=1e-4)
    logits, counts, _ = model.recognize(*model.acoustic(*batch(*texts)[:2]))
    for text, row, count in zip(texts, logits, counts, strict=True):
        alone = model.recognize(*model.acoustic(*batch(text)[:2])).logits[0]
        torch.testing.assert_close(row[:count], alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("decoder", ["sanm", "transformer"])
def test_every_weight_learns_in_half_precision_beside_clips_that_are_empty_or_too_short(decoder):
    model = build("--decoder", decoder, "--model_conf", "sampling_ratio=1")
    speech, speech_lengths, text, text_lengths = batch("abcab", "", "abcabc")
    speech_lengths[2] = 1000
    with torch.autocast("cpu", torch.bfloat16):
        loss, stats, weight = model(speech, speech_lengths, text, text_lengths)
    loss.backward()
    assert list(stats["dropped"]) == [2] and weight == 2
    assert all(p.grad is not None and p.grad.isfinite().all() and p.grad.any() for p in model.decoder.parameters())


def test_the_beam_finds_the_best_texts_with_their_hotwords():
    torch.manual_seed(0)
    log_probs, codec = torch.randn(4, 4).log_softmax(dim=1), TextCodec([*"你好世界"])
    plan = SearchPlan(codec, SearchOptions(hotwords=["世界"], nbest=3, beam_size=300), 8)
    texts = map(list, itertools.product(range(4), repeat=4))
    expected = sorted(texts, key=lambda ids: -log_probs[range(4), ids].sum() - plan.scorer.total(ids))
    assert [found.tokens for found in _search_places(log_probs, plan)[:3]] == expected[:3]
    plan = SearchPlan(codec, SearchOptions(hotwords=["世界"]), 8)
    assert _search_places(log_probs, plan)[0].tokens == expected[0] != log_probs.argmax(dim=1).tolist()


def test_a_hotword_needs_more_than_its_share_of_the_label_smoothing():
    plan = SearchPlan(TextCodec(["one", "seven", *"abcdefgh"], "word"), SearchOptions(hotwords=["seven"]), 8)
    sure, in_doubt = torch.tensor([[0.91, *[0.01] * 9]]), torch.tensor([[0.82, 0.1, *[0.01] * 8]])
    assert [_search_places(probs.log(), plan, 0.1)[0].tokens for probs in (sure, in_doubt)] == [[0], [1]]


def test_it_learns_and_times_a_long_recording(tones, tmp_path):
    flags = ["--max_steps", 120, "--valid_interval", 120, "--batch_size", 8, "--optim_conf", "lr=1e-2"]
    flags += ["--encoder_conf", "{num_blocks: 1, dropout_rate: 0}", "--specaug", "none", "--join_seconds", 0]
    train(tones, tmp_path, *SMALL, *flags, "--speed_perturb", 1).check()
    words = ["abc", "cab", "bca", "cba"] * 2
    audio = tone_speech("".join(f".{word}." for word in words)), RATE  # one each second
    recognizer = load(tmp_path, "cpu", window_seconds=1.5)
    result, short = recognizer.transcribe([audio, (tone_speech(".bca."), RATE)])
    assert result["text"] == " ".join(words) and short["text"] == "bca"
    assert [word["start"] for word in result["words"]] == pytest.approx(np.arange(8) + 0.25, abs=0.2)


@torch.no_grad()
def test_the_decoders_own_graph_takes_its_place():
    from framework.api.onnx_export import TracedPart

    model = build().eval()
    frames, lengths = model.acoustic(*batch("abcabcab", "b", "")[:2])
    expected, part = model.recognize(frames, lengths), TracedPart("decoder", model.subgraphs(frames[:1])["decoder"])
    model.use_subgraphs({"decoder": part.checked(part.graph)[1]})
    torch.testing.assert_close(model.recognize(frames, lengths), expected, rtol=0, atol=1e-4)


def test_a_decoder_that_cannot_see_a_whole_text_is_refused(tones, tmp_path):
    train(tones, tmp_path, "--model", "paraformer", "--decoder", "none").refused("--decoder sanm or transformer")

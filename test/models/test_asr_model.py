import itertools

import numpy as np
import pytest
import torch

from framework.decoders.ctc import collapse, ctc_losses, ctc_losses_with_priors, frames_needed
from framework.tasks import ASRTask
from helpers import TINY, tone_speech


def build(*flags):
    args = ASRTask.parse_args([*TINY, *flags])
    args.token_list = ["<blank>", "<unk>", "<space>", "a", "l", "m"]
    torch.manual_seed(0)
    return ASRTask.build_model(args).eval()


def batch(*texts, samples=8000):
    tokens = [torch.tensor(text, dtype=torch.long) for text in texts]
    return dict(
        speech=torch.randn(1, samples, generator=torch.Generator().manual_seed(0)).expand(len(texts), -1),
        speech_lengths=torch.full((len(texts),), samples),
        text=torch.nn.utils.rnn.pad_sequence(tokens, True, -1),
        text_lengths=torch.tensor([len(text) for text in texts]),
    )


@pytest.mark.parametrize("text", [[], [1], [1, 1], [1, 2, 2], [2, 2, 2]])
def test_ctc_agrees_with_enumerating_every_path(text):
    log_probs = torch.randn(1, 4, 3, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    paths = [p for p in itertools.product(range(3), repeat=4) if [k for k, _ in itertools.groupby(p) if k] == text]
    tokens, lengths = torch.tensor([text], dtype=torch.long), torch.tensor([len(text)])
    assert (frames_needed(tokens, lengths) <= 4) == bool(paths)
    if paths:
        expected = -torch.stack([log_probs[0, range(4), path].sum() for path in paths]).logsumexp(0)
        torch.testing.assert_close(ctc_losses(log_probs, torch.tensor([4]), tokens, lengths, 0)[0], expected)


def test_only_frame_labels_are_collapsed():
    assert build().codec.decode(collapse(torch.tensor([4, 4, 0, 4, 3, 3, 5, 0, 3]), 0)) == "llama"


@pytest.mark.parametrize("flags", [[], ["--decoder", "transformer"], ["--model_conf", "loss_reduction=mean"]])
def test_the_loss_is_the_mean_of_each_clips_own(flags):
    model, texts = build(*flags), ([3, 4, 4], [], [5])
    loss, _, weight = model(**batch(*texts))
    assert weight == 3
    torch.testing.assert_close(loss, sum(model(**batch(text))[0] for text in texts) / 3)


def test_the_joint_loss_with_label_smoothing():
    model = build("--decoder", "transformer", "--model_conf", "{ctc_weight: 0.4, lsm_weight: 0.2}")
    inputs = batch([3, 4])
    loss, stats, _ = model(**inputs)
    frames, lengths = model.acoustic(inputs["speech"], inputs["speech_lengths"])
    log_probs = model.decoder(frames, lengths, torch.tensor([[0, 3, 4]]))[0].log_softmax(-1)
    expected = -(0.8 * log_probs[range(3), [3, 4, 0]] + 0.2 * log_probs.mean(-1)).sum()
    torch.testing.assert_close(loss, 0.4 * stats["loss_ctc"] + 0.6 * expected)


def test_a_transcript_that_does_not_fit_is_left_out():
    model = build()
    loss, stats, weight = model(**batch([3, 4, 3], [4, 4, 4], samples=1600))  # three frames
    assert list(stats["dropped"]) == [1] and weight == 1
    torch.testing.assert_close(loss, model(**batch([3, 4, 3], samples=1600))[0])


def test_references_are_scored_as_written():
    model = build()
    model.ctc.output.bias.data[1] = 100  # it always says <unk>, which is what "xyz" becomes in this vocabulary
    assert model(**batch([1]), reference=["xyz"])[1]["wer"] == (1, 1)


@pytest.mark.parametrize("weight", [0.3, 1.0])
def test_label_priors_change_the_gradient_as_enumeration_says_and_not_the_loss(weight):
    logits = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    log_probs = logits.log_softmax(-1)
    # The first clip has a frame of padding, and the second's text does not fit.
    rest = torch.tensor([4, 1]), torch.tensor([[1, 2], [1, 2]]), torch.tensor([2, 2]), 0
    losses = ctc_losses_with_priors(log_probs, *rest, weight)
    torch.testing.assert_close(losses, ctc_losses(log_probs, *rest))

    scores = log_probs[0, :4] - weight * log_probs[0, :4].detach().exp().mean(dim=0).log()
    paths = [p for p in itertools.product(range(3), repeat=4) if [k for k, _ in itertools.groupby(p) if k] == [1, 2]]
    expected = -torch.stack([scores[range(4), path].sum() for path in paths]).logsumexp(0)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits, retain_graph=True) for x in (losses.sum(), expected)))


@pytest.mark.parametrize("gain_db", [-60, -30, 20])
def test_volume_changes_no_logit(gain_db):
    speech = torch.from_numpy(np.pad(tone_speech("ab ca"), 4000))[None]
    model, lengths = build(), torch.tensor([speech.shape[1]])
    expected = model.logits(speech, lengths)[0]
    torch.testing.assert_close(model.logits(speech * 10 ** (gain_db / 20), lengths)[0], expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("flags", [["--frontend", "kaldi_fbank"], ["--encoder", "sanm_chunk_opt"]])
def test_features_that_depend_on_volume_are_trained_at_many(flags):
    assert ASRTask.parse_args(flags).gain_db_range == [-30, 10] and not any(ASRTask.parse_args([]).gain_db_range)

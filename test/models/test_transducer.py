import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from framework.api.onnx_export import TracedPart
from framework.decoders import transducer_loss
from framework.tasks import ASRTask
from helpers import TINY

TOKENS = ["a", "<blank>", "b"]


def build(tokens=TOKENS, **conf):
    conf = dict(predictor_size=4, joint_size=8, predictor_layers=2, monotonic=False) | conf
    args = ASRTask.parse_args([*TINY, "--model", "transducer", "--model_conf", str(conf)])
    args.token_list = tokens
    torch.manual_seed(0)
    return ASRTask.build_model(args).eval()


def padded(*texts):
    rows = [torch.tensor(text, dtype=torch.long) for text in texts]
    return torch.nn.utils.rnn.pad_sequence(rows, True, -1), torch.tensor(list(map(len, rows)))


def predictions(decoder, text):
    """One token at a time, as a search computes them."""
    outputs, state = [], None
    for token in [decoder.blank, *text]:
        output, state = decoder.predict([token], state)
        outputs.append(output)
    return torch.cat(outputs)


def enumerated_loss(decoder, frames, text):
    lattice = decoder.log_probs(decoder.project(frames)[:, None], predictions(decoder, text))
    paths = []
    if decoder.monotonic:
        for times in itertools.combinations(range(len(frames)), len(text)):
            labels = dict.fromkeys(range(len(frames)), decoder.blank) | dict(zip(times, text, strict=True))
            paths.append(sum(lattice[frame, sum(t < frame for t in times), label] for frame, label in labels.items()))
        return -torch.stack(paths).logsumexp(0)
    for times in itertools.combinations_with_replacement(range(len(frames)), len(text)):
        steps = [lattice[time, place, text[place]] for place, time in enumerate(times)]
        steps += [lattice[frame, sum(time <= frame for time in times), decoder.blank] for frame in range(len(frames))]
        paths.append(sum(steps))
    return -torch.stack(paths).logsumexp(0)


@pytest.mark.parametrize(("predictor", "activation"), [("stateless", "tanh"), ("lstm", "relu"), ("gru", "swish")])
@pytest.mark.parametrize("sharpness", [1, 60])  # the second leaves most nodes out of the backward pass
@pytest.mark.parametrize("monotonic", [True, False])
def test_the_loss_and_its_gradients_agree_with_enumerating_every_path(
    predictor, activation, sharpness, monotonic, monkeypatch
):
    monkeypatch.setattr(transducer_loss, "_CPU_ELEMENTS", 0)
    monkeypatch.setattr(transducer_loss, "_FEWEST_NODES", 7)
    decoder = build(predictor=predictor, joint_activation=activation, monotonic=monotonic).transducer
    decoder.output.weight.data *= sharpness
    texts, lengths = ([0, 0, 2], [], [2, 0, 2, 2], [2]), [5, 3, 4 if monotonic else 1, 2]
    frames = torch.randn(4, 5, 32, requires_grad=True)
    clips = [row[:length] for row, length in zip(frames, lengths, strict=True)]
    expected = torch.stack([enumerated_loss(decoder, *pair) for pair in zip(clips, texts, strict=True)])
    batch = torch.nn.utils.rnn.pad_sequence(clips, True, torch.nan)
    losses = decoder(batch, torch.tensor(lengths), *padded(*texts))
    inputs, probe = [frames, *decoder.parameters()], torch.randn(4)
    results = [(loss, torch.autograd.grad(loss, inputs, probe, retain_graph=True)) for loss in (losses, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5 * sharpness)


def test_the_logits_of_all_nodes_are_never_held():
    made, saved = [], []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            made.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    def note(tensor):
        saved.append(tensor.numel())
        return tensor

    decoder = build(["<blank>", *map(str, range(4999))]).transducer
    frames, text = torch.randn(2, 60, 32, requires_grad=True), torch.randint(1, 5000, (2, 19))
    with Sizes():
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss = decoder(frames, torch.tensor([60, 60]), text, torch.tensor([19, 19])).sum()
        loss.backward()
    logits = 2 * 60 * 20 * 5000
    assert max(made) < logits / 9 and sum(saved) < logits / 200


def test_a_loss_that_is_not_finite_has_no_finite_gradient():
    decoder = build().transducer
    decoder.output.bias.data[0] = torch.nan
    decoder(torch.randn(1, 3, 32), torch.tensor([3]), *padded([0])).sum().backward()
    assert decoder.output.weight.grad.isnan().all()


def test_the_auxiliary_ctc_loss_and_transcripts_that_do_not_fit():
    model, speech = build(ctc_weight=0.4), torch.randn(1, 1600).expand(3, -1)  # three frames
    texts = [0, 2], [0, 0, 2, 2], [0] * 7  # the second is too long only for CTC
    loss, stats, weight = model(speech, torch.tensor([1600] * 3), *padded(*texts))
    frames = model.acoustic(speech[:1], torch.tensor([1600]))[0][0]
    ctc = torch.nn.functional.ctc_loss(model.ctc(frames).log_softmax(1), torch.tensor(texts[0]), [3], [2], 1, "sum")
    assert list(stats["dropped"]) == [2] and weight == 2
    expected = (sum(enumerated_loss(model.transducer, frames, text) for text in texts[:2]) + 0.4 * ctc) / 2
    torch.testing.assert_close(loss, expected)
    assert list(build(monotonic=True)(speech, torch.tensor([1600] * 3), *padded(*texts))[1]["dropped"]) == [1, 2]
    assert not hasattr(build(ctc_weight=0), "ctc")


def plain_greedy_search(decoder, frames, tokens_per_frame):
    found = []
    for time, frame in enumerate(decoder.project(frames)):
        for _ in range(tokens_per_frame):
            token = int(decoder.log_probs(frame, predictions(decoder, [token for token, _ in found])[-1]).argmax())
            if token == decoder.blank:
                break
            found.append((token, time))
    return found


@pytest.mark.parametrize(("predictor", "tokens_per_frame"), [("stateless", 1), ("lstm", 3), ("gru", 2)])
@torch.no_grad()
def test_the_greedy_search_gives_a_plain_loops_tokens_in_a_batch_and_in_parts(predictor, tokens_per_frame):
    model = build(predictor=predictor, greedy_tokens_per_frame=tokens_per_frame)
    model.transducer.output.bias.zero_()
    frames, lengths = 3 * torch.randn(3, 14, 32), [14, 1, 9]
    frames[0, 2:12] = frames[0, 2]
    batched = model.greedy_search(3).advance(frames, lengths)
    for row, length, spans in zip(frames, lengths, batched, strict=True):
        assert [span[:2] for span in spans] == plain_greedy_search(model.transducer, row[:length], tokens_per_frame)
    search = model.greedy_search(1)
    in_parts = [span for part in frames[:1].split([3, 0, 11], 1) for span in search.advance(part, [part.shape[1]])[0]]
    assert [span[:2] for span in in_parts] == [span[:2] for span in batched[0]] != []


@torch.no_grad()
def test_a_frame_is_left_once_a_stateless_predictor_sees_no_change():
    model = build()
    model.transducer.output.bias[0] = 100
    (spans,) = model.greedy_search(1).advance(torch.randn(1, 3, 32), [3])
    assert [span.start for span in spans] == [0, 0, 0, 1, 2]


@pytest.mark.parametrize("predictor", ["stateless", "lstm"])
@torch.no_grad()
def test_the_exported_graphs_write_the_same_tokens(predictor):
    model, frames = build(predictor=predictor, monotonic=True), 3 * torch.randn(2, 12, 32)
    model.transducer.output.bias.zero_()
    expected = model.greedy_search(2).advance(frames, [12, 7])
    parts = [TracedPart(name, subgraph) for name, subgraph in model.subgraphs(frames[:1]).items()]
    model.use_subgraphs({part.name: part.checked(part.graph)[1] for part in parts})
    found = model.greedy_search(2).advance(frames, [12, 7])
    assert [span[:3] for spans in found for span in spans] == [span[:3] for spans in expected for span in spans] != []
    assert not model.transducer.state_dict()

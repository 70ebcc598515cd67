"""What ``framework.load`` returns for a model of any task."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from framework.data.audio import join_blocks
from framework.data.audio_inputs import Audio, Clips, as_recording, is_one_clip, named_clips
from framework.inference.batching import NOT_FINITE, Batcher, Clip, Piece, finish_each
from framework.inference.windows import Windows, join_windows
from framework.utils.errors import ClipError, UserError

Result = TypeVar("Result")

MAX_PREDICTED_SECONDS = 300  # a prediction is of the whole clip at once, and attention's memory grows with its square
_TOO_LONG = (
    f"the recording is longer than {MAX_PREDICTED_SECONDS} s, the most for one prediction. "
    "Give its parts as the `segments` of a data directory."
)
_METHODS = ("transcribe", "align", "assess", "predict", "encode")


class MissingMethodError(UserError, AttributeError):
    """A model was asked for what only models of another task can do."""


class Predictor:
    """Runs a model on recordings. A clip's result never depends on its batch.

    A clip is a path, bytes, a binary file, ``(array, rate)`` or ``{"array", "sampling_rate"}``. A list or a generator
    of clips gives a list of results. ``audio_track`` chooses among a file's audio tracks, from 0.
    """

    def __init__(self, model: Any, batcher: Batcher) -> None:
        self.model = model
        self.batcher = batcher

    def require(self, method: str) -> None:
        """Refuse to go on if the model does not offer this, such as ``transcribe``, and say what it does offer."""
        offered = [name for name in _METHODS if hasattr(type(self), name)]
        if not self.model.defines_predict:
            offered.remove("predict")
        if not hasattr(self.model, "acoustic"):
            offered.remove("encode")
        if method in offered:
            return
        if method == "predict" and "transcribe" not in offered:
            advice = f"{type(self.model).__name__} has no predict method."
        elif offered == ["encode"]:
            advice = "It is only an encoder, with no tokens to output. Fine-tune it with --pretrained."
        else:
            advice = f"It can {', '.join(offered) or 'only be trained'}."
        raise MissingMethodError(f"this model cannot {method}. {advice}")

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            self.require(name)
        raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")

    def predict(self, audio: Audio | Clips, *, audio_track: int | None = None) -> Any:
        """The dict that the model's own ``predict`` gives for a clip, in plain Python values and with the ``id``."""
        return one_or_all(audio, self.predict_each(named_clips(audio, audio_track)))

    def predict_each(self, clips: Iterable[tuple[str, Audio]]) -> Iterator[dict[str, Any] | ClipError]:
        """For each (id, audio) in order, its prediction or what is wrong with it."""
        self.require("predict")

        def finish(_: Clip, pieces: Iterator[Piece]) -> dict[str, Any]:
            (piece,) = pieces
            return _plain(piece.result)

        def predictions(audios: Iterable[Audio]) -> Iterator[dict[str, Any] | ClipError]:
            return finish_each(self.batcher(audios, self._whole, self._predict_batch), finish)

        for uid, result in with_ids(clips, predictions):
            yield result if isinstance(result, ClipError) else {"id": uid, **result}

    def encode(
        self, audio: Audio | Clips, layers: int | Sequence[int] | str | None = None, *, audio_track: int | None = None
    ) -> Any:
        """The encoder's output for a clip of any length, as a (frames, size) array.

        ``layers`` chooses a layer's output instead, counted from 1, or back from -1. Several numbers, or ``"all"``,
        give a list of arrays.
        """
        self.require("encode")
        numbers = [layers] if isinstance(layers, int) else layers
        if not (numbers in (None, "all") or (isinstance(numbers, Sequence) and set(map(type, numbers)) == {int})):
            raise UserError(f'layers is a number, a list of numbers or "all", got {layers!r}')

        def finish(_: Clip, pieces: Iterator[Piece]) -> Any:
            by_layer = zip(*(piece.result for piece in pieces), strict=True)
            outputs = [np.concatenate(list(join_windows(windows, self._windows.hop_frames))) for windows in by_layer]
            return outputs[0] if layers is None or isinstance(layers, int) else outputs

        def encodings(audios: Iterable[Audio]) -> Iterator[Any]:
            compute = functools.partial(self._encode_batch, layers=numbers)
            return finish_each(self.batcher(audios, self._windows.cut, compute), finish)

        return one_or_all(audio, (result for _, result in with_ids(named_clips(audio, audio_track), encodings)))

    @property
    def frame_seconds(self) -> float:
        """The time from one frame of ``encode`` to the next."""
        return self._windows.stride / self.batcher.rate

    @functools.cached_property
    def _windows(self) -> Windows:
        return Windows(self.batcher.window_seconds, self.batcher.rate, self.model.acoustic.samples_per_frame())

    def _whole(self, blocks: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        yield 0, join_blocks(blocks, MAX_PREDICTED_SECONDS * self.batcher.rate, _TOO_LONG)

    def _predict_batch(self, pieces: Sequence[Piece]) -> Sequence[Any]:
        results = self.model.predict(*self.batcher.pad(pieces))
        is_list = isinstance(results, Sequence) and len(results) == len(pieces)
        if not (is_list and all(isinstance(result, Mapping) for result in results)):
            raise UserError(f"{type(self.model).__name__}.predict must return a list with one dict for each clip")
        return results

    def _encode_batch(self, pieces: Sequence[Piece], layers: Any) -> list[list[np.ndarray]]:
        """For each piece, the (frames, size) output of each layer that is wanted."""
        outputs, lengths = self.model.acoustic.layer_outputs(*self.batcher.pad(pieces), layers)
        arrays = [output.float().cpu().numpy() for output in outputs]
        return [[array[row, :count] for array in arrays] for row, count in enumerate(lengths.tolist())]


def with_ids(
    clips: Iterable[tuple[str, Audio]], run: Callable[[Iterable[Audio]], Iterable[Result | ClipError]]
) -> Iterator[tuple[str, Result | ClipError]]:
    """Pair the results of ``run``, which reads ahead in clips that may come from a generator, with their ids."""
    ids: deque[str] = deque()

    def recordings() -> Iterator[Audio]:
        for uid, audio in clips:
            ids.append(uid)
            yield as_recording(audio)

    for result in run(recordings()):
        uid = ids.popleft()
        yield uid, ClipError(f"{uid}: {result}") if isinstance(result, ClipError) else result


def one_or_all(audio: Audio | Clips, results: Iterable[Any]) -> Any:
    """One clip's result, or a list of many clips'. The first ClipError among them is raised."""
    done = []
    for result in results:
        if isinstance(result, ClipError):
            raise result
        done.append(result)
    return done[0] if is_one_clip(audio) else done


def _plain(value: Any) -> Any:
    """Tensors and arrays as the lists and numbers that JSON has."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ClipError(NOT_FINITE)
    if not isinstance(value, str | int | float | None):
        raise UserError(f"a prediction holds text, numbers, tensors, lists and dicts, not a {type(value).__name__}")
    return value

"""Audio as it arrives: from the microphone, and from a pipe."""

import itertools
import logging
import queue
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
import numpy as np

from framework.data.audio import at_one_rate, is_silent
from framework.data.decoding.decoder import Block, checked_rate
from framework.data.decoding.ffmpeg import frame_blocks, open_container
from framework.utils.errors import ClipError, UserError, first_line
from framework.utils.lazy import is_installed

logger = logging.getLogger(__name__)

_PIECE_SECONDS = 0.05
_MUTE_SECONDS = 3  # of digital silence at the start, which no working microphone gives
_STALL_SECONDS = 5
_MOST_BEHIND_SECONDS = 600
_MOST_DAMAGED_PACKETS = 100  # in a row
# FFmpeg would read seconds of audio ahead to learn about the stream.
_PIPE_OPTIONS = {"formatprobesize": "65536", "analyzeduration": "100000", "max_probe_packets": "1"}


class Microphone:
    """Records from the moment that it is made, at the device's own rate. Iterating gives (samples, channels) pieces.

    Args:
        device: its number or a part of its name; by default the system's input.
    """

    def __init__(self, device: int | str | None = None) -> None:
        sounddevice = _import_sounddevice()
        self._recorded: queue.SimpleQueue[np.ndarray | ClipError | None] = queue.SimpleQueue()
        self._is_recording = True
        try:
            about = sounddevice.query_devices(device, "input")
            self.name: str = about["name"]
            self.sample_rate: int = round(about["default_samplerate"])
            self._stream = sounddevice.InputStream(
                samplerate=self.sample_rate,
                blocksize=round(_PIECE_SECONDS * self.sample_rate),
                device=device,
                channels=min(about["max_input_channels"], 2),  # an audio interface may have the microphone on either
                dtype="float32",
                callback=self._record,
            )
            self._stream.start()
        except (sounddevice.PortAudioError, ValueError) as error:
            inputs = [each for each in sounddevice.query_devices() if each["max_input_channels"]]
            if not inputs:
                raise UserError("no microphone was found") from None
            listing = ", ".join(f"{each['index']} ({each['name']})" for each in inputs)
            cause = first_line(error).rstrip(":")
            raise UserError(f"cannot open the microphone: {cause}. The inputs are {listing}.") from None

    def __enter__(self) -> "Microphone":
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()
        self._stream.close()

    def __iter__(self) -> Iterator[np.ndarray]:
        is_mute = True
        for number in itertools.count():
            try:
                piece = self._recorded.get(timeout=_STALL_SECONDS)
            except queue.Empty:
                raise ClipError("the microphone has stopped. Was it unplugged?") from None
            if piece is None:
                return
            if isinstance(piece, ClipError):
                raise piece
            is_mute = is_mute and is_silent(piece)
            if is_mute and number == round(_MUTE_SECONDS / _PIECE_SECONDS):
                logger.warning("the microphone '%s' gives only silence. Is it muted, or not permitted?", self.name)
            yield piece

    def stop(self) -> None:
        """Record no more, from any thread. The pieces end once those that are waiting have been read."""
        self._is_recording = False
        self._recorded.put(None)

    def _record(self, samples: np.ndarray, *_: Any) -> None:
        if not self._is_recording:
            return
        self._recorded.put(samples.copy())
        if self._recorded.qsize() * _PIECE_SECONDS > _MOST_BEHIND_SECONDS:
            self._recorded.put(ClipError(f"the model fell {_MOST_BEHIND_SECONDS} s behind. Use a smaller one."))
            self.stop()


def _import_sounddevice() -> Any:
    if not is_installed("sounddevice"):
        raise UserError("the microphone is an extra. Install it with: pip install 'speechtask[microphone]'")
    try:
        import sounddevice
    except OSError:
        raise UserError(
            "the microphone needs the PortAudio library. On Debian or Ubuntu, install libportaudio2."
        ) from None
    return sounddevice


def read_pipe(pipe: BinaryIO, raw_rate: int | None = None) -> tuple[int, Iterator[np.ndarray]]:
    """The sample rate and the (samples,) pieces of an unbuffered stream, such as a recorder's WAV, as it comes.

    With ``raw_rate``, the bytes have no header, and are 16-bit little-endian mono samples at that rate.
    """
    if raw_rate is not None:
        return checked_rate(raw_rate), pcm_pieces(iter(lambda: pipe.read(1 << 16), b""))
    try:
        container = open_container(_Unseekable(pipe), _PIPE_OPTIONS)
        blocks = _decoded(container, container.streams.audio[0])
        first = next(blocks)
    except (av.FFmpegError, IndexError, StopIteration):
        raise ClipError(
            "the input holds no audio in a format that can be read as a stream, such as WAV, FLAC, Ogg or MP3. "
            "For 16-bit samples with no header, give their --raw_rate."
        ) from None
    return first.rate, at_one_rate(itertools.chain([first], blocks), first.rate)


def pcm_pieces(chunks: Iterator[bytes]) -> Iterator[np.ndarray]:
    """Bytes that are cut anywhere, to 16-bit little-endian samples."""
    rest = b""
    for chunk in chunks:
        chunk = rest + chunk
        rest = chunk[len(chunk) // 2 * 2 :]
        yield np.frombuffer(chunk, "<i2", len(chunk) // 2)


class _Unseekable:
    """Has only ``read``, so that FFmpeg neither seeks nor goes by a name."""

    def __init__(self, pipe: BinaryIO) -> None:
        self.read = pipe.read


def _decoded(container: av.container.InputContainer, stream: av.AudioStream) -> Iterator[Block]:
    """A damaged packet is left out, as where a broadcast is joined in the middle of one."""
    damaged = 0
    with container:
        try:
            for packet in container.demux(stream):
                try:
                    frames, damaged = stream.codec_context.decode(packet), 0
                except av.InvalidDataError:
                    if (damaged := damaged + 1) > _MOST_DAMAGED_PACKETS:
                        raise
                else:
                    yield from (block for frame in frames for block in frame_blocks(frame))
        except av.FFmpegError:
            raise ClipError("the stream is damaged") from None

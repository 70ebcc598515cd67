"""Audio and video files of any codec, made with PyAV."""

from fractions import Fraction

import av
import numpy as np


def melody(rate, seconds):
    """A sweep that never repeats itself, so that a shift of one sample shows."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (600 * time + 30 * time**2 + 40 * np.sin(time)))).astype(np.float32)


def write_media(path, codec, rate, *tracks, shift=None, default=None, picture_seconds=0, **options):
    """Write each of ``tracks``, an array of (samples,) or (channels, samples), as an audio track.

    ``shift`` gives the seconds to add to a packet's time, or None to leave that packet out.
    """
    with av.open(str(path), "w", options=options) as file:
        packets = _picture(file, picture_seconds) if picture_seconds else []
        tracks = [np.atleast_2d(samples) for samples in tracks]
        layouts = [{1: "mono", 2: "stereo", 8: "7.1"}[len(samples)] for samples in tracks]
        streams = [file.add_stream(codec, rate, layout=layout) for layout in layouts]
        for number, stream in enumerate(streams):
            stream.codec_context.bit_rate = {"wmav2": 48000, "mp2": 64000}.get(codec, 0)
            stream.codec_context.options = {"aac": {"aac_coder": "fast"}, "vorbis": {"strict": "-2"}}.get(codec, {})
            if number == default:
                stream.disposition = av.stream.Disposition.default.value
        for stream, samples, layout in zip(streams, tracks, layouts, strict=True):
            packets += _shifted(_encoded(stream, samples, layout), shift or (lambda seconds: 0))
        file.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return path


def _encoded(stream, samples, layout):
    rate = stream.codec_context.rate
    for start in range(0, samples.shape[1], 4000):
        interleaved = np.ascontiguousarray(samples[:, start : start + 4000].T).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
        frame.rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _shifted(packets, shift):
    for packet in packets:
        if packet.size and (seconds := shift(float(packet.pts * packet.time_base))) is not None:
            packet.pts = packet.dts = packet.pts + round(seconds / packet.time_base)
            yield packet


def _picture(file, seconds):
    stream = file.add_stream("mpeg4", 5, width=16, height=16)
    frames = [av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8)) for _ in range(5 * seconds)]
    for number, frame in enumerate(frames):
        frame.pts = number

    return [packet for frame in [*frames, None] for packet in stream.encode(frame)]

"""A transcript in the response formats of OpenAI's audio API."""

import bisect
import json
import math
import statistics
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from babel import Locale
from starlette.responses import JSONResponse, Response

from framework.inference.formats import writer_for
from framework.inference.results import Transcript
from framework.inference.subtitles import SubtitleOptions, make_cues
from framework.text.codec import TextCodec
from framework.text.scripts import join_texts
from framework.utils.errors import ClipError

# A segment is a sentence, or a part of a long one: a cue with more room than a subtitle has.
_SEGMENTS = SubtitleOptions(max_line_width=120, max_cue_seconds=30)
_LEAST_CONFIDENCE = 1e-3  # confidences are rounded to this


def respond(transcript: Transcript, name: str, granularities: Collection[str], codec: TextCodec) -> Response:
    """``granularities`` says which of ``word`` and ``segment`` the format ``verbose_json`` lists."""
    if name == "text":
        return Response(transcript["text"] + "\n", media_type="text/plain")
    if name in ("srt", "vtt"):
        return Response(writer_for(name)(transcript), media_type="text/vtt" if name == "vtt" else "text/plain")
    body = {"text": transcript["text"], "usage": {"type": "duration", "seconds": math.ceil(transcript["duration"])}}
    if name == "json":
        return JSONResponse(body)
    verbose: dict[str, Any] = {"language": _language_name(transcript["language"]), "duration": transcript["duration"]}
    if "word" in granularities:
        verbose["words"] = transcript["words"]
    if "segment" in granularities:
        verbose["segments"] = list(_segments(transcript, codec))
    return JSONResponse(verbose | body)


def server_sent_event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _language_name(code: str | None) -> str:
    """OpenAI gives ``english``, and not ``en``."""
    return Locale("en").languages.get(code, code).lower() if code else "unknown"


def _segments(transcript: Transcript, codec: TextCodec) -> Iterator[dict[str, Any]]:
    words, previous = transcript["words"], ""
    starts, ends = ([round(word[edge] * 1000) for word in words] for edge in ("start", "end"))
    for number, cue in enumerate(make_cues(transcript, _SEGMENTS)):
        own = words[bisect.bisect_right(ends, cue.start) : bisect.bisect_left(starts, cue.end)]
        log_probs = [math.log(max(word["confidence"], _LEAST_CONFIDENCE)) for word in own]
        line = join_texts(cue.text.split("\n"))
        # Each opens with the space that parts it from the one before, since clients join them with none.
        text, previous = join_texts([previous, line]).removeprefix(previous), line
        yield {
            "id": number,
            "seek": 0,
            "start": cue.start / 1000,
            "end": min(own[-1]["end"], cue.end / 1000) if own else cue.end / 1000,  # a cue lingers after its words
            "text": text,
            "tokens": _tokens(line, codec),
            "temperature": 0.0,
            "avg_logprob": round(statistics.fmean(log_probs or [0]), 3),
            "compression_ratio": round(len(line.encode()) / len(zlib.compress(line.encode())), 3),
            "no_speech_prob": 0.0,  # where nobody speaks, there is no segment
        }


def _tokens(text: str, codec: TextCodec) -> list[int]:
    try:
        return codec.encode(text)
    except ClipError:  # the cleaner has changed a letter into one that has no token
        return []

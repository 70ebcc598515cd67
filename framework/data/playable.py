"""Audio for a report's page."""

import base64
import io

import soundfile

from framework.data.audio import load_audio
from framework.data.utterance import AudioRef

_PLAYBACK_RATE = 16000


def playable(audio: AudioRef) -> str:
    """A recording as MP3, which every browser plays, in base64."""
    file = io.BytesIO()
    soundfile.write(file, load_audio(audio, _PLAYBACK_RATE).clip(-1, 1), _PLAYBACK_RATE, format="MP3")
    return base64.b64encode(file.getvalue()).decode()

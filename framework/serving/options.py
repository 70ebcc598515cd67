"""What a server allows: flags of ``speechtask serve``."""

from dataclasses import dataclass

from framework.config.argument_types import positive_float, positive_int
from framework.config.options import option

API_KEY_VARIABLE = "SPEECHTASK_API_KEY"
MEGABYTE = 1 << 20
_UPLOADS_IN_MEMORY = 10  # of the largest size


@dataclass(frozen=True)
class Limits:
    max_upload_mb: float = option(100.0, positive_float, "the largest request", metavar="MB")
    max_audio_seconds: float = option(7200.0, positive_float, "the longest recording in a request", metavar="S")
    max_queue: int = option(64, positive_int, "the most requests that are being received, waiting or running")
    max_streams: int = option(16, positive_int, "the most WebSockets that are open at once")
    idle_seconds: float = option(30.0, positive_float, "how long to wait for a client that sends nothing", metavar="S")

    @property
    def upload_bytes(self) -> int:
        return round(self.max_upload_mb * MEGABYTE)

    @property
    def queue_bytes(self) -> int:
        """The most that all requests together may hold in memory."""
        return _UPLOADS_IN_MEMORY * self.upload_bytes

"""An acoustic model that passes the pitch on, past its encoder."""

import torch
from torch import Tensor

from framework.layers.padding import zero_padding
from framework.layers.pitch import FEATURES, POINTS_A_FRAME, PitchTracker
from framework.models.acoustic import AcousticModel


class PitchedAcousticModel(AcousticModel):
    """Each frame ends with the pitch features at a few points within it. They need no weights."""

    pitch_size = POINTS_A_FRAME * FEATURES

    def __init__(self, plain: AcousticModel) -> None:
        super().__init__(sample_rate=plain.sample_rate, **dict(plain.named_children()))  # type: ignore[arg-type]
        self.pitch = PitchTracker(self.sample_rate)
        self.stride = plain.eval().samples_per_frame()
        self.train()

    def output_size(self) -> int:
        return super().output_size() + self.pitch_size

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, frame_lengths = super().forward(speech, lengths)
        with torch.autocast(speech.device.type, enabled=False):
            features = self.pitch.features(speech, lengths)
        points = torch.arange(frames.shape[1] * POINTS_A_FRAME, device=speech.device)
        points = points * self.stride // (POINTS_A_FRAME * self.pitch.hop_length)
        points = torch.minimum(points, lengths[:, None] // self.pitch.hop_length)
        pitch = features.gather(1, points[:, :, None].expand(-1, -1, FEATURES)).reshape(
            len(frames), frames.shape[1], -1
        )
        return torch.cat([frames, zero_padding(pitch, frame_lengths)], dim=2), frame_lengths

    def samples_per_frame(self) -> int:
        return self.stride

    def why_not_streamable(self) -> str | None:
        return "its pitch is measured against the whole clip's"

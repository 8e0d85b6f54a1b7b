"""The plan's `patch:` section, which every site must cut alike."""

from pydantic import Field

from fedrock.settings import Settings


class PatchShape(Settings):
    samples: int = Field(default=32, ge=8, le=512)
    traces: int = Field(default=5, ge=1, le=512)
    interval_ms: float = Field(default=4.0, ge=0.125, le=32)

    @property
    def centre(self) -> tuple[int, int]:
        """The sample and the trace that a patch's label belongs to."""
        return self.samples // 2, self.traces // 2

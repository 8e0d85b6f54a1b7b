"""What a push or pull did. One bad file or drop never holds up the others."""

from dataclasses import dataclass, field

from fedrock.errors import FedrockError, Waiting


@dataclass(frozen=True)
class Move:
    file: str
    drop: str
    bytes: int
    sha256: str


@dataclass
class Outcome:
    sent: list[Move] = field(default_factory=list)
    fetched: list[Move] = field(default_factory=list)
    arriving: list[str] = field(default_factory=list)
    refused_before: list[str] = field(default_factory=list)  # Reported once as faults, and unchanged since.
    faults: list[FedrockError] = field(default_factory=list)

    def fault(self, where: object, error: FedrockError) -> None:
        self.faults.append(type(error)(f"{where}: {error}"))

    def raise_faults(self) -> None:
        """Raise them all as one, of the kind of the first that waiting will not mend."""
        if self.faults:
            worst = min(self.faults, key=lambda fault: isinstance(fault, Waiting))
            raise type(worst)("\n".join(dict.fromkeys(map(str, self.faults))))

"""The `wells:` section of site.yaml: what a site's files do not say about themselves."""

import hashlib
from collections.abc import Collection
from typing import Annotated

from pydantic import BeforeValidator, Field

from fedrock.errors import UsageError
from fedrock.porosity.wells.settings import Mnemonic, Mnemonics, listed
from fedrock.settings import Settings

WELLS_PER_HELD_OUT = 5


class WellsSection(Settings):
    aliases: dict[Mnemonic, Mnemonics] = Field(default={})  # For a curve, or WELL, DEPTH, X, Y or FACIES.
    units: dict[Mnemonic, str] = Field(default={})  # For curves whose files give none.
    ignore: Mnemonics = ()  # Curves to treat as missing.
    nulls: Annotated[tuple[float, ...], BeforeValidator(listed)] = ()  # Beside the usual ones.
    hold_out: Annotated[tuple[str, ...] | None, BeforeValidator(listed)] = None

    def held_out(self, wells: Collection[str]) -> set[str]:
        """The wells that calibrate the intervals: those named, or else one in five, and never the only one.

        The default looks at names alone, so that no measurement moves a well from one side to the other.
        """
        if self.hold_out is None:
            order = sorted(wells, key=lambda name: hashlib.sha256(name.casefold().encode()).digest())
            return set(order[::WELLS_PER_HELD_OUT]) if len(order) > 1 else set()
        known = {name.casefold(): name for name in wells}
        if unknown := [name for name in self.hold_out if name.casefold() not in known]:
            raise UsageError(
                f"site.yaml: wells.hold_out names {', '.join(unknown)}, which is not in the data. "
                f"The wells are: {', '.join(sorted(wells)[:50])}."
            )
        return {known[name.casefold()] for name in self.hold_out}

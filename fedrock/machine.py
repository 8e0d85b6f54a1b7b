"""What this machine offers."""

import os


def cores() -> int:
    """The cores that this process may use, which under Slurm or taskset is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def rank() -> tuple[int, int]:
    """This process's number and how many there are, under torchrun; otherwise (0, 1)."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

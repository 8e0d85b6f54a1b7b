"""What this machine offers."""

import os


def cores() -> int:
    """The cores that this process may use, which under Slurm or taskset is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

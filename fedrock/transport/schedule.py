"""Cron, systemd and Slurm files for one workspace, with its paths quoted as each of them needs."""

import hashlib
import re
import shlex
import string
import sys
from importlib import resources
from pathlib import Path

from fedrock import files
from fedrock.errors import UsageError

INTERVALS = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440)

_UNQUOTABLE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")  # Cron's dialects disagree on a backslash.


class _Template(string.Template):
    delimiter = "@"  # The shell needs the dollar sign.


def write(root: Path, out: Path, every: int = 15, *, slurm: bool = True) -> list[Path]:
    """Write the files that run the workspace at `root` every so many minutes."""
    if every not in INTERVALS:
        raise UsageError(f"Cron can repeat evenly only every {', '.join(map(str, INTERVALS))} minutes.")
    python, workspace = Path(sys.executable).as_posix(), root.absolute().as_posix()
    for path in (python, workspace):
        if _UNQUOTABLE.search(path):
            raise UsageError(f"{path!r} has a character that a crontab cannot hold. Rename the folder.")
    # -P keeps the job's working folder, which may hold another `fedrock`, out of the import path.
    command = (python, "-P", "-m", "fedrock.cli", "-C", workspace)
    place = hashlib.sha256(workspace.encode()).hexdigest()[:6]
    unit = "-".join(["fedrock", *re.findall(r"[A-Za-z0-9]+", root.absolute().name[:40]), place])
    values = {
        "unit": unit,
        "every": every,
        "minutes": f"*/{every} * * * *" if every < 60 else f"0 */{every // 60} * * *".replace("*/24", "0"),
        "cron_command": shlex.join(command).replace("%", r"\%"),
        "systemd_command": " ".join(map(_systemd_word, command)),
        "python": shlex.quote(python),
        "workspace": shlex.quote(workspace),
    }
    written = []
    for template in sorted((resources.files("fedrock.templates") / "schedule").iterdir(), key=str):
        suffix = Path(template.name).suffix
        if suffix == ".sbatch" and not slurm:
            continue
        written.append(out / (unit + suffix if suffix in (".service", ".timer") else template.name))
        files.write(written[-1], _Template(template.read_text(encoding="utf-8")).safe_substitute(values))
    return written


def _systemd_word(word: str) -> str:
    escaped = word.replace('"', r"\"").replace("%", "%%").replace("$", "$$")
    return word if re.fullmatch(r"[\w./-]+", word, re.ASCII) else f'"{escaped}"'

"""Build a folder from which pip installs fedrock, checked by hash, with no network and no root.

The wheels suit the operating system, processor and Python version that run this script.
Options that it does not know go to `pip wheel`.
"""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ("fedrock", "cli", "templates", "setup.cfg", "pyproject.toml", "README.md", "LICENSE")
HEADING = "--no-index\n--find-links .\n--require-hashes\n"


def build(wheels: Path, extras: str, options: list[str]) -> None:
    # From a copy, because setuptools would pack whatever an earlier build left in build/.
    with tempfile.TemporaryDirectory() as source:
        for name in SOURCES:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, Path(source, name), ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(ROOT / name, source)
        wanted = [f"{source}[{extras}]" if extras else source]
        if "--no-deps" not in options:
            wanted.append("pip")  # For a Python that lacks it, as Debian's does.
        pinned = ["--constraint", (ROOT / "constraints.txt").as_uri()]
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", str(wheels)]
        if status := subprocess.run([*command, *pinned, *options, *wanted]).returncode:
            sys.exit(status)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def requirement(wheel: Path) -> str:
    name, version, *_ = wheel.name.split("-")
    return f"{name}=={version} --hash=sha256:{sha256(wheel)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("wheelhouse"))
    parser.add_argument(
        "--extras", default="", help="such as rock, porosity or all; none is the base install"
    )
    arguments, options = parser.parse_known_args()
    out, listing = arguments.out, arguments.out / "requirements.txt"
    with tempfile.TemporaryDirectory() as built:
        build(Path(built), arguments.extras, options)
        out.mkdir(parents=True, exist_ok=True)
        wheels = [Path(shutil.copy(wheel, out)) for wheel in sorted(Path(built).glob("*.whl"))]
    listing.write_text(HEADING + "".join(map(requirement, wheels)), encoding="utf-8")
    print(f"{len(wheels)} wheels are in {out}. Install them with: pip install -r {listing}")
    print(f"SHA-256 of {listing}, which vouches for them all: {sha256(listing)}")


if __name__ == "__main__":
    main()

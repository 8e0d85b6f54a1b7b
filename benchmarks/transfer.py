"""One large file up and down over SFTP, against plain paramiko and OpenSSH's scp, on a loopback sshd.

Every speed includes connecting and logging in, and fedrock's downloads also a flush to the disk. The start-up
times of the commands that operators type most come last. Needs Debian's openssh-server.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import paramiko

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.harness import best_seconds, parser, report
from fedrock import files
from fedrock.federation.server import Server as Coordinator
from fedrock.federation.site import Site
from fedrock.transport.copying import download, upload
from fedrock.transport.link import connect
from fedrock.transport.section import DropSettings
from tests.transport.servers import HOST, Server, sshd

Move = Callable[[str, Path, Path], None]  # Direction, local file, file in the drop.


def ours(server: Server, scheme: str) -> Move:
    def move(direction: str, local: Path, remote: Path) -> None:
        settings = server.settings(remote.parent)
        if scheme == "scp":
            settings |= {"url": settings["url"].replace("sftp", "scp", 1), "ssh_config": os.devnull}
        with closing(connect(DropSettings(**settings))) as drop:
            if direction == "put":
                upload(drop, local, "0" * 64)
            else:
                download(drop, drop.entries(bool)[0], local)

    return move


def plain_paramiko(server: Server) -> Move:
    def move(direction: str, local: Path, remote: Path) -> None:
        with paramiko.SSHClient() as client:
            client.load_host_keys(str(server.options["known_hosts"]))
            key = paramiko.PKey.from_path(server.options["identity"])
            client.connect(HOST, server.port, server.user, pkey=key, allow_agent=False, look_for_keys=False)
            if direction == "put":
                client.open_sftp().put(str(local), str(remote))
            else:
                client.open_sftp().get(str(remote), str(local))

    return move


def openssh(server: Server) -> Move:
    def move(direction: str, local: Path, remote: Path) -> None:
        options = ["-q", "-F", os.devnull, "-P", str(server.port), "-i", server.options["identity"]]
        options += ["-oIdentitiesOnly=yes", f'-oUserKnownHostsFile="{server.options["known_hosts"]}"']
        ends = [str(local), f"{server.user}@{HOST}:{remote}"]
        subprocess.run(["scp", *options, *(ends if direction == "put" else ends[::-1])], check=True)

    return move


def seconds(move: Move, direction: str, source: Path, folder: Path) -> float:
    remote, back = folder / "drop" / source.name, folder / "back"
    local, made = (source, remote) if direction == "put" else (back, back)

    def once() -> float:
        made.unlink(missing_ok=True)
        os.sync()  # So that nobody pays for flushing what the previous run wrote.
        return best_seconds(lambda: move(direction, local, remote), repeats=1)

    best = min(once() for _ in range(3))
    assert files.sha256(made) == files.sha256(source)
    return best


def start_up(folder: Path) -> dict[str, float]:
    server = Coordinator.create(folder / "server", "well-logs")
    sites = [Site.create(folder / name, name, folder) for name in ("north", "south", "west")]
    server.admit(path for site in sites for path in site.outbox.iterdir())
    commands = {
        "help": ["--help"],
        "status": ["status"],
        "verify": ["verify", server.start().bundle],
        "run": ["run"],
    }
    fedrock = [sys.executable, "-m", "fedrock.cli", "-C", server.root]
    return {
        f"{name}_seconds": best_seconds(partial(subprocess.check_output, [*fedrock, *arguments]), repeats=5)
        for name, arguments in commands.items()
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--megabytes", type=int, default=200)
    options, figures = arguments.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch, sshd(folder := Path(scratch)) as server:
        (folder / "drop").mkdir()
        source = folder / "round-0001.north.safetensors"
        source.write_bytes(os.urandom(options.megabytes * 10**6))
        moves = {
            "fedrock_sftp": ours(server, "sftp"),
            "fedrock_scp": ours(server, "scp"),
            "paramiko": plain_paramiko(server),
            "openssh": openssh(server),
        }
        for direction in ("put", "get"):
            speeds = {
                name: options.megabytes / seconds(move, direction, source, folder)
                for name, move in moves.items()
            }
            figures |= {f"{direction}_{name}_mb_per_s": speed for name, speed in speeds.items()}
            for peer in ("paramiko", "openssh"):
                figures[f"{direction}_sftp_over_{peer}"] = speeds["fedrock_sftp"] / speeds[peer]
        figures |= start_up(folder)
    report(figures, options.json)


if __name__ == "__main__":
    main()

import functools
import os
from contextlib import ExitStack

import pytest

from fedrock.transport import link
from tests.transport import servers

_NO_SECOND_LOOK = "internal-sftp -P rename,posix-rename,remove,opendir,stat,lstat,read"
_KINDS = {
    "sftp": (servers.sshd, {}),
    "scp": (servers.sshd, {"scheme": "scp"}),
    "scp-only": (servers.sshd, {"scheme": "scp", "subsystem": None}),
    "sftp-plain-rename": (servers.sshd, {"subsystem": "internal-sftp -P posix-rename,limits"}),
    "sftp-upload-only": (servers.sshd, {"subsystem": _NO_SECOND_LOOK}),
    "sftp-full": (servers.sshd, {"room": 1_000_000}),
    "scp-only-full": (servers.sshd, {"scheme": "scp", "subsystem": None, "room": 1_000_000}),
    "ftps-full": (servers.vsftpd, {"room": 1_000_000}),
    "ftps": (servers.vsftpd, {}),
    "ftps-implicit": (servers.vsftpd, {"implicit_ssl": "YES"}),
    "ftps-upload-only": (
        servers.vsftpd,
        {"anon_other_write_enable": "NO", "dirlist_enable": "NO", "download_enable": "NO"},
    ),
    "ftps-other-name": (servers.vsftpd, {"name": "DNS:other.invalid"}),
    "ftp": (servers.vsftpd, {"ssl_enable": "NO", "force_anon_logins_ssl": "NO"}),
}


class _Folder:
    def settings(self, folder):
        return {"url": str(folder), "retries": 0}


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """The server of a named kind, started when it is first asked for."""
    with ExitStack() as running:

        @functools.cache
        def start(kind):
            if kind == "folder":
                return _Folder()
            launch, options = _KINDS[kind]
            program = servers.SSHD if launch is servers.sshd else servers.VSFTPD
            if not program.exists():
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
            return running.enter_context(launch(tmp_path_factory.mktemp(kind), **options))

        yield start


@pytest.fixture(autouse=True)
def _nothing_of_the_user(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(link, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def remote(tmp_path):
    """A drop's folder, whose name would upset a careless shell, URL or FTP command."""
    folder = tmp_path / "dépôt d'essai; $x #1"
    folder.mkdir()
    return folder

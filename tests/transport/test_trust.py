import os
import socket
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import paramiko
import pytest

from fedrock.errors import Refused, UsageError
from fedrock.transport import link
from fedrock.transport.drop import Untrusted
from fedrock.transport.section import DropSettings
from tests.transport import servers
from tests.transport.servers import HOST, PASSWORD, public, ssh_fingerprint, ssh_key, tls_fingerprint, tool

SSH = pytest.mark.parametrize("kind", ["sftp", "scp"])
TLS = pytest.mark.parametrize("kind", ["ftps", "ftps-implicit"])


@pytest.fixture
def reaches(remote):
    (remote / "marker").touch()

    def attempt(server, **changes):
        with closing(link.connect(DropSettings(**server.settings(remote, **changes)))) as drop:
            return [entry.name for entry in drop.entries(bool)] == ["marker"]

    return attempt


def logins(server):
    return (server.home / "log").read_text().count("Accepted publickey")


@SSH
@pytest.mark.parametrize("key", ["ed25519", "ecdsa", "rsa"])
def test_a_pin_of_any_of_the_hosts_keys_is_enough(kind, key, serve, reaches):
    printed = tool("ssh-keygen", "-l", "-f", serve(kind).home / f"{key}.pub")
    assert reaches(serve(kind), known_hosts=None, fingerprint=printed)


@SSH
def test_a_wrong_pin_is_refused_before_logging_in(kind, serve, reaches, tmp_path):
    server, before = serve(kind), logins(serve(kind))
    with pytest.raises(Untrusted) as refusal:
        reaches(server, known_hosts=None, fingerprint=ssh_fingerprint(ssh_key(tmp_path / "other")))
    assert ssh_fingerprint(server.home / "ed25519") in str(refusal.value)
    assert logins(server) == before


@SSH
@pytest.mark.parametrize(
    ("lines", "trusted"),
    [
        ("", False),
        ("{name} {other}", False),
        ("elsewhere {own}", False),
        ("{name} {own}\n@revoked * {own}", False),
        ("*,!*127.0.0.1* {own}", False),
        ("# a comment\nnonsense\n@cert-authority *.invalid {other}\r\nalias,[127.0.0.?]:* {own} words", True),
    ],
)
def test_known_hosts_means_what_it_means_to_openssh(kind, lines, trusted, serve, reaches, tmp_path):
    server, known = serve(kind), tmp_path / "known"
    keys = {"own": public(server.home / "ed25519"), "other": public(ssh_key(tmp_path / "other"))}
    known.write_text(lines.format(name=f"[{HOST}]:{server.port}", **keys) + "\n")
    if trusted:
        assert reaches(server, known_hosts=known)
    else:
        with pytest.raises(Untrusted):
            reaches(server, known_hosts=known)


def test_the_users_hashed_known_hosts_and_default_key_are_found(serve, reaches):
    server, folder = serve("sftp"), Path.home() / ".ssh"  # A temporary home.
    folder.mkdir()
    (folder / "id_ed25519").write_bytes((server.home / "client key").read_bytes())
    with pytest.raises(Untrusted):
        reaches(server, known_hosts=None, identity=None)
    (folder / "known_hosts").write_bytes((server.home / "known hosts").read_bytes())
    tool("ssh-keygen", "-H", "-f", folder / "known_hosts")
    assert reaches(server, known_hosts=None, identity=None)


def test_an_ssh_config_cannot_switch_the_check_off(serve, reaches, tmp_path):
    (tmp_path / "config").write_text("StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\n")
    (tmp_path / "known").touch()
    with pytest.raises(Untrusted):
        reaches(serve("scp"), ssh_config=tmp_path / "config", known_hosts=tmp_path / "known")


@SSH
def test_a_company_ca_vouches_for_a_host_certificate(kind, serve, reaches, tmp_path):
    server = serve(kind)
    common = {"known_hosts": None, "ssh_config": server.home / "ssh_config"}
    assert reaches(server, ca=server.home / "ca.pub", **common)
    with pytest.raises(Untrusted):
        reaches(server, ca=f"{ssh_key(tmp_path / 'other')}.pub", **common)


def test_scp_follows_an_alias_through_a_jump_host(serve, reaches, remote, tmp_path):
    jump, target = serve("scp"), serve("scp-only")
    (tmp_path / "config").write_text(
        f"Host drop\n HostName {HOST}\n Port {target.port}\n ProxyJump gate\n"
        f'Host gate\n HostName {HOST}\n Port {jump.port}\n IdentityFile "{jump.home}/client key"\n'
        f' UserKnownHostsFile "{jump.home}/known hosts"\n'
    )
    before = logins(jump)
    assert reaches(target, url=f"scp://drop{remote}", ssh_config=tmp_path / "config")
    assert logins(jump) > before


@SSH
def test_an_unknown_identity_is_refused(kind, serve, reaches, tmp_path):
    with pytest.raises(Refused, match="refused the login"):
        reaches(serve(kind), identity=ssh_key(tmp_path / "other"))


def test_sftp_to_a_server_without_it_names_scp(serve, reaches, remote):
    settings = serve("scp-only").settings(remote)
    with pytest.raises(Refused, match="Use scp://"):
        reaches(serve("scp-only"), url=settings["url"].replace("scp", "sftp", 1), ssh_config=None)


def test_a_passphrase_comes_from_the_environment(serve, reaches, tmp_path, monkeypatch):
    key = tmp_path / "locked"
    key.write_bytes((serve("sftp").home / "client key").read_bytes())
    key.chmod(0o600)
    tool("ssh-keygen", "-p", "-a", "1", "-P", "", "-N", PASSWORD, "-f", key)
    with pytest.raises(UsageError, match="passphrase"):
        reaches(serve("sftp"), identity=key)
    monkeypatch.setenv("SECRET", PASSWORD)
    assert reaches(serve("sftp"), identity=key, password_env="SECRET")


class _PasswordServer(paramiko.ServerInterface):
    """OpenSSH checks passwords only for real accounts."""

    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == PASSWORD else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


class _OneFile(paramiko.SFTPServerInterface):
    def list_folder(self, path):
        return [paramiko.SFTPAttributes.from_stat(Path(__file__).stat(), "marker")]


def test_sftp_takes_a_password_from_a_file(reaches, tmp_path):
    key = paramiko.ECDSAKey.generate()

    def answer():
        session = paramiko.Transport(listener.accept()[0])
        session.add_server_key(key)
        session.set_subsystem_handler("sftp", paramiko.SFTPServer, _OneFile)
        session.start_server(threading.Event(), _PasswordServer())

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=lambda: [answer() for _ in range(4)], daemon=True).start()
        options = {"fingerprint": key.fingerprint, "password_file": tmp_path / "secret"}
        server = servers.Server(tmp_path, "sftp", "me", listener.getsockname()[1], options)
        (tmp_path / "secret").write_text(PASSWORD, encoding="utf-8")
        assert reaches(server)
        (tmp_path / "secret").write_text("wrong")
        with pytest.raises(Refused, match="refused the login"):
            reaches(server)


def test_a_key_comes_from_an_agent(serve, reaches, tmp_path_factory, monkeypatch):
    address = tmp_path_factory.mktemp("agent") / "s"
    monkeypatch.setenv("SSH_AUTH_SOCK", os.fspath(address))
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            while agent.poll() is None and not address.exists():
                time.sleep(0.01)
            tool("ssh-add", serve("sftp").home / "client key")
            assert reaches(serve("sftp"), identity=None)
        finally:
            agent.terminate()


@TLS
def test_a_certificate_needs_the_right_ca_or_pin(kind, serve, reaches, tmp_path):
    server, other = serve(kind), servers.certificate(tmp_path / "other.pem")
    printed = tool("openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", server.home / "server.pem")
    assert reaches(server, ca=None, fingerprint=printed)
    assert reaches(server, max_tls=1.2)
    for wrong in ({"ca": None}, {"ca": other}, {"ca": None, "fingerprint": tls_fingerprint(other)}):
        with pytest.raises(Untrusted):
            reaches(server, **wrong)


def test_a_certificate_for_another_host_is_refused(serve, reaches):
    with pytest.raises(Untrusted, match="mismatch"):
        reaches(serve("ftps-other-name"))


def test_a_server_without_tls_is_refused(serve, reaches):
    with pytest.raises(Untrusted, match="clear text"):
        reaches(serve("ftp"))


@pytest.mark.parametrize("wrong", ["hunter2", "hunter2\r\nNOOP"])
def test_a_wrong_password_is_refused_and_never_shown(wrong, serve, reaches, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("SECRET", wrong)
    with pytest.raises(Refused, match="refused the login") as refusal:
        reaches(serve("ftps"), password_file=None, password_env="SECRET")
    assert "hunter2" not in str(refusal.getrepr(style="native").reprcrash) + caplog.text

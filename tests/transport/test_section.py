from pathlib import Path

import pytest

from fedrock.errors import UsageError
from fedrock.settings import validate
from fedrock.transport.address import Address, parse
from fedrock.transport.section import TransportSection

ROOT = Path("/work space")
PIN = "SHA256:" + "A" * 43


def section(**content):
    return validate(TransportSection, content, "site.yaml", under="transport")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sftp://me@Host:2222/srv/drop", Address("sftp", "/srv/drop", "host", 2222, "me")),
        (" SFTP://host ", Address("sftp", ".", "host")),
        ("scp://host/~/in%20box", Address("scp", "in box", "host")),
        ("ftps://me@corp.example@[::1]:990/a #1?", Address("ftps", "/a #1?", "::1", 990, "me@corp.example")),
        ("ftps://CORP%5Cme@host/", Address("ftps", "/", "host", None, "CORP\\me")),
        ("file:///media/cl%C3%A9", Address("file", "/media/clé")),
        ("../100% full", Address("file", "../100% full")),
        (r"E:\drop", Address("file", r"E:\drop")),
        (r"\\nas\share", Address("file", r"\\nas\share")),
    ],
)
def test_a_url_is_read_as_people_write_it(url, expected):
    assert parse(url) == expected


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ({"url": "ftp://me:hunter2@host/"}, "not offered"),
        ({"url": "sftp://me:hunter2@host/"}, "password_file"),
        ({"url": "sftp://me:hunter2/x@host/"}, "HOST:PORT"),
        ({"url": "sftp://me:123/hunter2@host/"}, "%40"),
        ({"url": "me@host:/drop"}, "sftp://USER@HOST/FOLDER"),
        ({"url": "scp://-oOption/"}, "HOST:PORT"),
        ({"url": "scp://-l@host/"}, "user name"),
        ({"url": "sftp://host:70000/"}, "HOST:PORT"),
        ({"url": "ftps://host/a%0D%0ANOOP"}, "one line"),
        ({"url": "x" * 5000}, "4096"),
        ({"password": "hunter2"}, "nearest known key is `transport.password_"),
        ({"fingerprint": "MD5:aa:bb"}, "SHA-256"),
        ({"fingerprint": PIN, "ca": "ca.pem"}, "only one"),
        ({"sites": {"north": {"timeout": 5}}}, "north has no url"),
    ],
)
def test_a_bad_setting_gets_a_remedy_and_no_password_is_repeated(content, remedy):
    with pytest.raises(UsageError, match=remedy) as error:
        section(**content)
    assert "hunter2" not in str(error.value)


def test_a_secret_or_pin_is_never_offered_to_another_account():
    shared = section(
        url="sftp://me@hub/all",
        password_file="secret",
        fingerprint=PIN,
        timeout=5,
        sites={"north": "sftp://me@hub/north", "south": "sftp://me@elsewhere/in"},
    )
    _, north, south = shared.drops(ROOT)
    assert (north.password_file, north.fingerprint) == (ROOT / "secret", PIN)
    assert (south.password_file, south.fingerprint, south.timeout) == (None, None, 5)
    assert shared.overridden(section(url="sftp://me@elsewhere/x")).drops(ROOT)[0].password_file is None


def test_settings_without_a_url_are_the_defaults_of_every_site():
    sites = {"north": "sftp://a/", "south": {"url": "sftp://b/", "fingerprint": PIN}}
    north, south = section(identity="key", known_hosts="hosts", sites=sites).drops(ROOT)
    assert north.identity == south.identity == ROOT / "key"
    assert (north.known_hosts, south.known_hosts) == (ROOT / "hosts", None)


def test_a_folder_in_the_settings_is_relative_to_the_workspace_and_a_typed_one_to_the_shell():
    both = section(url="out", pull_url="in", sites={"north": "out"})
    assert [drop.url for drop in both.drops(ROOT)] == [str(ROOT / "out")]
    assert both.drops(ROOT, pulling=True)[0].url == str(ROOT / "in")
    assert [drop.url for drop in both.overridden(section(url="stick")).drops(ROOT)] == [
        str(Path.cwd() / "stick")
    ]


def test_a_password_file_from_notepad_is_read(tmp_path):
    (tmp_path / "secret").write_bytes("\ufeff pass é\r\n".encode())
    assert section(password_file=tmp_path / "secret").password() == " pass é"

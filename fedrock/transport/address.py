"""Where a drop is: a URL or a folder, taken apart and checked."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

MAX_URL_CHARACTERS = 4096
FOLDER = "file"

_SCHEMES = ("sftp", "scp", "ftps")
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://(?P<authority>[^/]*)(?P<path>.*)")
_HOST = re.compile(r"(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])(?::(?P<port>\d{1,5}))?")
_USER = re.compile(r"\w[\w.@\\+ -]*")
_SCP_STYLE = re.compile(r"[\w.@-]{2,}:")  # One letter before the colon is a Windows drive.
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True)
class Address:
    scheme: str
    path: str  # On a server: absolute, or relative to the login folder.
    host: str = ""
    port: int | None = None
    user: str | None = None

    @property
    def account(self) -> tuple[str, str, int | None, str | None]:
        return self.scheme, self.host, self.port, self.user


def parse(url: str) -> Address:
    """Raise `ValueError` with a remedy. No message repeats the URL, which may hold a password."""
    if not url.strip() or len(url) > MAX_URL_CHARACTERS or _CONTROL.search(unquote(url)):
        raise ValueError(f"write a folder or a URL on one line, in at most {MAX_URL_CHARACTERS} characters")
    found = _URL.fullmatch(url.strip())
    if found is None:
        if _SCP_STYLE.match(url):
            raise ValueError("write a server as sftp://USER@HOST/FOLDER, or with scp:// or ftps://")
        return Address(FOLDER, url)
    scheme, authority, path = found["scheme"].lower(), found["authority"], found["path"]
    if scheme == FOLDER:
        from urllib.request import url2pathname

        local = authority.lower() in ("", "localhost")
        return Address(FOLDER, url2pathname(path if local else f"//{authority}{path}"))
    if scheme not in _SCHEMES:
        raise ValueError(f"{scheme}:// is not offered. Use sftp://, scp://, ftps:// or a folder")
    user, _, place = authority.rpartition("@")
    if ":" in user:
        raise ValueError("a URL must not hold a password. Use password_file or password_env")
    host, port = _host_and_port(place)
    if port and not user and "@" in path:  # It may be USER:PASSWORD, with a slash in the password.
        raise ValueError("a URL must not hold a password. In a folder's name, write @ as %40")
    if user and not _USER.fullmatch(unquote(user)):
        raise ValueError("the user name may hold only letters, digits, spaces and . @ \\ + _ -")
    folder = re.sub(r"^/~(/+|$)", "", unquote(path))
    return Address(scheme, folder or ".", host, port, unquote(user) or None)


def _host_and_port(place: str) -> tuple[str, int | None]:
    found = _HOST.fullmatch(place)
    if found is None or not 0 < int(found["port"] or 1) < 2**16:
        raise ValueError("write the server as HOST or HOST:PORT, followed by /FOLDER")
    return (found["name"] or found["ipv6"]).lower(), int(found["port"]) if found["port"] else None

"""Making others' text safe to show or store."""

import re

# A password may hold an unescaped `@`, so this runs to the last one before the path.
_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
# To a web client the host ends at any of these marks, so what precedes one is not a login.
_HOST_FIRST = re.compile(r"(?:[^?#\\]*@)?((?:\[[^\]@]*\]|[^@:?#\\]+)(?::[0-9]*)?[?#\\])")
_PLAIN_SSH_USER = re.compile(r"[\w.-]+@")
# Holds nothing that a shell would act on, or that would end a URL's host.
_PLAIN_LOGIN = re.compile(r"(?<=://)(?:[A-Za-z0-9._~+=:@-]|%[0-9A-Fa-f]{2})+@")
MASK = "***@"
TRUE_WORDS = ("1", "true", "yes", "on", "y", "t")
FALSE_WORDS = ("0", "false", "no", "off", "n", "f")
_SECRET_PARAMETER = re.compile(
    r"x-(amz|goog)-.*|.*(token|secret|password|signature|credential|api[-_]?key)|sig|key|auth|jwt",
    re.IGNORECASE,
)


def printable(text: str) -> str:
    """One line in which controls, escapes and invisible characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def mask_logins(text: str) -> str:
    """A command or other text for review: as written, but with `***` for each plain login."""
    return _PLAIN_LOGIN.sub(lambda login: login[0] if _is_ssh_user(login) else MASK, text)


def without_logins(text: str, replacement: str = "") -> str:
    """Drop the login from every URL, whatever it holds. For addresses, never for commands."""

    def strip(login: re.Match[str]) -> str:
        if host := _HOST_FIRST.match(login[0]):
            return f"{host[1]}{MASK}"
        return login[0] if _is_ssh_user(login) else replacement

    return _LOGIN.sub(strip, text)


def _is_ssh_user(login: re.Match[str]) -> bool:
    """An SSH user name is part of the address, and no secret."""
    over_ssh = login.string.endswith("ssh://", 0, login.start())
    return over_ssh and _PLAIN_SSH_USER.fullmatch(login[0]) is not None


def without_secrets(url: str) -> str:
    """One URL without its login, and without the query parameters that stand for one."""
    address, _, query = without_logins(url).partition("?")
    secret = set(secret_parameters(f"?{query}"))
    kept = [each for each in query.split("&") if each and each not in secret]
    return f"{address}?{'&'.join(kept)}" if kept else address


def secret_parameters(url: str) -> list[str]:
    """Each `name=value` of its query that stands for a login."""
    query = url.partition("?")[2].split("&")
    return [each for each in query if _SECRET_PARAMETER.fullmatch(each.partition("=")[0])]


def parse_boolean(text: str, *, initials: bool = False) -> bool | None:
    """None if it is neither. `initials` adds `y`, `t`, `n` and `f` to what Claude Code accepts."""
    word = text.lower()
    if word not in TRUE_WORDS + FALSE_WORDS or (word in ("y", "t", "n", "f") and not initials):
        return None
    return word in TRUE_WORDS


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def show_age(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return count(int(seconds // length), unit)
    return count(max(0, int(seconds)), "second")

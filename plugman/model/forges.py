"""Links to the web pages of the services that host git repositories."""

import re
from urllib.parse import quote, unquote

from plugman.model import urls

# A self-hosted forge is known only by its name, as in `gitlab.example.com`.
_COMPARE_PAGES = {
    r"(github|gitea|forgejo)\..+|.+\.ghe\.com|codeberg\.org": "compare/{old}...{new}",
    r"gitlab\..+": "-/compare/{old}...{new}",
    r"bitbucket\.org": "branches/compare/{new}%0D{old}",
}


def compare_url(repository: str, old: str, new: str) -> str | None:
    """The page that shows the commits from `old` to `new`. None on an unknown forge."""
    host, _, path = urls.repository_of(repository.partition("?")[0]).partition("/")
    if not repository.startswith("https://"):
        host = re.sub(r"^(alt)?ssh\.|:\d+$", "", host)
    for pattern, page in _COMPARE_PAGES.items():
        if host.isascii() and re.fullmatch(pattern, host):
            return f"https://{host}/{quote(unquote(path))}/{page.format(old=old, new=new)}"
    return None

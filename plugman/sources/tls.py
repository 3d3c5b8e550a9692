"""The certificate authorities that plugman trusts, for downloads and for remote MCP servers."""

import os
import ssl
import sys
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import truststore

from plugman.store.home import Home, extra_bundle
from plugman.system.errors import Invalid

_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")
_loading = threading.Lock()


def tls_context(home: Home, more: Iterable[Path | str] = ()) -> ssl.SSLContext:
    """Return a context that trusts the system's CAs, the user's, and the bundles in `more`."""
    inherited = filter(Path.is_file, (Path(os.environ.get(name, "")) for name in _VARIABLES))
    bundles = tuple(filter(None, [extra_bundle(home), *more, *inherited]))
    # Where the system's CAs are one file, truststore reads it again for each connection.
    if sys.platform == "linux" and (system := ssl.get_default_verify_paths().cafile):
        with _loading:
            return _of_openssl(Path(system), bundles)
    return _trusting(truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT), bundles)


@cache
def _of_openssl(system: Path, bundles: tuple[Path | str, ...]) -> ssl.SSLContext:
    """Return a shared context. Since Python 3.13 the default one refuses many private CAs."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()
    return _trusting(context, (each for each in bundles if each != system))


def _trusting(context: ssl.SSLContext, bundles: Iterable[Path | str]) -> ssl.SSLContext:
    for bundle in bundles:
        try:
            if isinstance(bundle, Path):
                context.load_verify_locations(cafile=bundle)
            else:
                # Python takes only ASCII, and the comments in a bundle may hold more.
                context.load_verify_locations(cadata=bundle.encode("ascii", "replace").decode())
        except OSError:
            name = bundle if isinstance(bundle, Path) else "ca"
            raise Invalid(f"`{name}` is not a readable bundle of PEM certificates") from None
    return context

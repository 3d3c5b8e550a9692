"""The CAs that a TLS connection trusts: the system's, and those that the user has added."""

import os
import ssl
import sys
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import truststore

from plugman.model.errors import Invalid
from plugman.store.config import extra_bundle
from plugman.store.home import Home

_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")
_loading = threading.Lock()


def tls_context(home: Home, more: Iterable[Path | str] = ()) -> ssl.SSLContext:
    """Each of `more` is a bundle's file, or the text of one."""
    inherited = filter(Path.is_file, (Path(os.environ.get(name, "")) for name in _VARIABLES))
    bundles = tuple(filter(None, [extra_bundle(home), *more, *inherited]))
    # Where the system's CAs are one file, truststore reads it again for each connection.
    if sys.platform == "linux" and (system := ssl.get_default_verify_paths().cafile):
        with _loading:
            return _of_openssl(Path(system), bundles)
    return _trusting(truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT), bundles)


@cache
def _of_openssl(system: Path, bundles: tuple[Path | str, ...]) -> ssl.SSLContext:
    """Not `create_default_context`, which since Python 3.13 refuses many private CAs."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()
    return _trusting(context, (each for each in bundles if each != system))


def _trusting(context: ssl.SSLContext, bundles: Iterable[Path | str]) -> ssl.SSLContext:
    for bundle in bundles:
        try:
            if isinstance(bundle, Path):
                context.load_verify_locations(cafile=bundle)
            else:
                context.load_verify_locations(cadata=bundle)
        except OSError:
            name = bundle if isinstance(bundle, Path) else "ca"
            raise Invalid(f"`{name}` is not a readable bundle of PEM certificates") from None
    return context

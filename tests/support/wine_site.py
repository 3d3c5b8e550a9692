"""`sitecustomize` for each Python under Wine. It makes up for how Wine 8 differs from Windows."""

import _frozen_importlib_external as importing
import _winapi
import os
import sys

# Wine sets `PATH` and `USERPROFILE` itself, in the first process.
if variables := os.environ.pop("TEST_VARIABLES", None):
    import json

    os.environ.update(json.loads(variables))

# pytest and its like, if wine_suite.py has put them there.
sys.path.append(os.path.join(sys.prefix, "test-packages"))


def refuse(*arguments, **options):
    raise OSError(22, "A required privilege is not held by the client", None, 1314)


# Wine pretends to make a symbolic link. Windows refuses, outside Developer Mode.
os.symlink = refuse

# Wine crashes in it, and `shutil` can do without.
del _winapi.CopyFile2


def shorten_chain_engine_config(truststore):
    """Wine refuses the structure if it has `dwExclusiveFlags`, which came with Windows 8."""
    create = truststore.CertCreateCertificateChainEngine

    def create_as_on_windows_7(config, engine):
        config.contents.cbSize = truststore.CERT_CHAIN_ENGINE_CONFIG.dwExclusiveFlags.offset
        return create(config, engine)

    truststore.CertCreateCertificateChainEngine = create_as_on_windows_7


def exec_module(loader, module, usual=importing.SourceFileLoader.exec_module):
    usual(loader, module)
    if module.__name__ == "truststore._windows":
        shorten_chain_engine_config(module)


importing.SourceFileLoader.exec_module = exec_module

SOURCES = (sys.prefix, *filter(None, os.environ.get("PYTHONPATH", "").split(";")))
listings = {}


def stat_from_listing(path):
    """`stat` would take half of Python's start, and one listing tells the same of a whole folder."""
    folder, _, name = path.rpartition("\\")
    if not path.startswith(SOURCES):
        return os.stat(path)
    if folder not in listings:
        listings[folder] = {each.name: each for each in os.scandir(folder)}
    return listings[folder][name].stat() if name in listings[folder] else os.stat(path)


importing._path_stat = stat_from_listing

"""Zip files and tarballs as people make them, and those that must be refused."""

import gzip
import io
import stat
import struct
import tarfile
import tracemalloc
import zipfile

import pytest

from plugman.model.archives import measure_tar, read_bundle, read_packed, read_tar, read_zip
from plugman.model.sources import ArchiveSource
from plugman.model.trees import extract
from plugman.sources.http import HttpBackend
from plugman.system import limits
from plugman.system.errors import Invalid
from support.daemons import packed
from support.files import Executable, Link
from support.sites import zipped


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "archive").write_bytes(data)
        return tmp_path / "archive"

    return save


def zip_of(name, mode=stat.S_IFREG, system=3):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        member = zipfile.ZipInfo(name)
        member.external_attr, member.create_system = mode << 16, system
        archive.writestr(member, b"")
    return buffer.getvalue()


def tar_header(kind=tarfile.REGTYPE, size=0, linkname=""):
    member = tarfile.TarInfo("package/file")
    member.type, member.size, member.linkname = kind, size, linkname
    return member.tobuf(tarfile.GNU_FORMAT) + bytes(1024)


def claiming(size, data):
    """A zip of one file, with another unpacked size in its index."""
    at = data.rindex(b"PK\x01\x02") + 24
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


@pytest.mark.parametrize(
    ("data", "found"),
    [
        (zipped({"top/a": "", "__MACOSX/top/._a": "", ".DS_Store": ""}), {"a": "file"}),
        (zipped({"skills/a/SKILL.md": ""}), {"skills/a/SKILL.md": "file"}),
        (zipped({".claude-plugin/plugin.json": {}}), {".claude-plugin/plugin.json": "file"}),
        (zipped({"a": Executable(), "b": Link("a")}, "top/"), {"a": "exec", "b": "link"}),
        (zipped({"a": "", "out": Link("../../b"), "far": Link("/b")}), {"a": "file"}),
        (zip_of("top\\skills\\é.md", mode=0, system=0), {"skills/é.md": "file"}),
    ],
    ids=["macos", "only-skills", "only-manifest", "kinds", "links-out", "windows"],
)
def test_the_plugin_in_a_zip(access, site, data, found):
    origin, source = HttpBackend(access), ArchiveSource(site.put("/a.zip", data))
    tree, _ = extract(origin.root(source, origin.latest(source, whole=True), whole=True), "")
    assert {path: file.kind for path, file in tree.items()} == found


@pytest.mark.parametrize("name", ["../a", "a/../../b", "/a", "C:/a", "..\\a", ".git/../../a"])
def test_a_path_cannot_leave_the_archive(saved, name):
    for read, data in ((read_zip, zipped({name: ""})), (read_tar, packed({name: ""}, top=""))):
        with pytest.raises(Invalid, match="would leave its folder"):
            read(saved(data))


def endless_name():
    """Newer Pythons read a header in pieces, so the bytes must really be there."""
    header = tar_header(tarfile.GNUTYPE_LONGNAME, size=1 << 30)
    return gzip.compress(header + bytes(2 * limits.ARCHIVE_INDEX_BYTES), compresslevel=1)


@pytest.mark.parametrize(
    ("read", "data", "fault"),
    [
        (read_zip, zipped({"a": Link("/"), "a/b": ""}), "inside something that is not a folder"),
        (read_zip, zip_of("pipe", stat.S_IFIFO), "special file"),
        (read_tar, tar_header(tarfile.CHRTYPE), "special file"),
        (read_tar, tar_header(tarfile.LNKTYPE, linkname="/file"), "would leave its folder"),
        (read_zip, claiming(limits.PLUGIN_BYTES + 1, zipped({"a": ""})), "the limit"),
        (read_tar, tar_header(size=limits.PLUGIN_BYTES + 1), "the limit"),
        (read_tar, endless_name(), "the limit"),
        (read_zip, b"<html>Sign in</html>", "not a valid zip"),
        (read_tar, packed({"a": bytes(range(256)) * 99})[:-99], "not a valid tar"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_archive_is_refused_from_its_headers(saved, read, data, fault):
    with pytest.raises(Invalid, match=fault):
        read(saved(data))


def test_a_file_that_is_larger_than_it_claims_is_not_unpacked(saved):
    root = read_zip(saved(claiming(10, zipped({"a": bytes(32 * limits.MIB)}))))
    tracemalloc.start()
    with pytest.raises(Invalid, match="not a valid zip"):
        root["a"].read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * limits.MIB


def long_header(kind, size):
    """A pax record or a GNU name of that size, ahead of a file."""
    data = b"a" * size if kind == tarfile.GNUTYPE_LONGNAME else b"%d comment=" % size
    data = data.ljust(size - 1, b"a") + b"\n"
    return tar_header(kind, size)[:512] + data + tar_header()[:512]


@pytest.mark.parametrize("read", [read_tar, read_packed, measure_tar])
@pytest.mark.parametrize(
    "parts",
    [
        lambda: (
            [tar_header(tarfile.GNUTYPE_LONGNAME, 512 * limits.MIB)[:512]]
            + [b"a" * limits.MIB] * 512
        ),
        lambda: [long_header(tarfile.XHDTYPE, limits.MIB)] * 512,
        lambda: [long_header(tarfile.XGLTYPE, limits.MIB)] + [tar_header()[:512]] * 512,
    ],
    ids=["one-name", "many-headers", "global-header"],
)
def test_long_headers_are_refused_before_they_fill_memory(saved, read, parts):
    parts = parts()
    compressed = {part: gzip.compress(part) for part in set(parts)}
    archive = saved(b"".join(map(compressed.get, parts)))
    tracemalloc.start()
    with pytest.raises(Invalid, match="list of files is over the limit"):
        read(archive)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * limits.ARCHIVE_INDEX_BYTES


def test_usual_headers_and_content_do_not_count_against_the_index(saved, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_INDEX_BYTES", 8192)
    files = {f"{'long' * 50}{number}": bytes(10_000) for number in range(50)}
    assert {p: file.read() for p, file in read_tar(saved(packed(files, top=""))).items()} == files


def test_a_packed_tree_keeps_what_others_archives_leave_out(saved):
    archive = saved(packed({"__MACOSX/a": "", "b": ""}, top=""))
    assert (list(read_tar(archive)), list(read_packed(archive))) == (["b"], ["__MACOSX/a", "b"])


def test_a_bundle_holds_only_regular_files():
    for data in (zipped({"a/b": Link("/etc")}), zip_of("a\\b", stat.S_IFIFO)):
        [(path, file)] = read_bundle(data).items()
        assert (path, file.kind != "link") == ("a/b", True)


def test_too_many_files(saved):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a", b"")
        archive.filelist *= limits.PLUGIN_FILES + 1
    with pytest.raises(Invalid, match="files and folders"):
        read_zip(saved(buffer.getvalue()))


def test_a_hard_link_is_a_copy_of_its_file(saved):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        file, link = tarfile.TarInfo("./package/go"), tarfile.TarInfo("./package/again")
        file.mode, file.size = 0o755, 2
        link.type, link.linkname = tarfile.LNKTYPE, file.name
        archive.addfile(file, io.BytesIO(b"go"))
        archive.addfile(link)
    copy = read_tar(saved(buffer.getvalue()))["package"]["again"]
    assert (copy.kind, copy.read()) == ("exec", b"go")

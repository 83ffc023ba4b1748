"""Downloads, from a server of the test's own on loopback."""

import hashlib
import http.server
import io
import tarfile
import threading
from pathlib import Path

import pytest

from tests.support import write_corpus


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        if self.path != "/dev-clean.tar.gz":
            return self.send_error(404)
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and server.honours_ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.archive) - start))
        self.end_headers()
        self.wfile.write(server.archive[start : server.cut_at.pop() if server.cut_at else None])

    def log_message(self, *arguments):
        pass


def archive_of(root, extra=None):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        tar.add(root / "LibriSpeech", "LibriSpeech")
        if extra:
            tar.addfile(extra, io.BytesIO())
    return content.getvalue()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.archive = archive_of(write_corpus(tmp_path / "source", [96_000, 100_000, 112_000, 16_000]))
        server.ranges, server.cut_at, server.honours_ranges = [], [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def prepare(call, mirror):
    def prepare(*overrides):
        checksum = f"sha256.dev-clean='{hashlib.sha256(mirror.archive).hexdigest()}'"
        url = f"mirror=http://127.0.0.1:{mirror.server_port}"
        return call("prepare", "data.root=data", "data.splits=dev-clean", url, checksum, *overrides)

    return prepare


def test_a_split_is_downloaded_once_and_described(prepare, mirror):
    for done in (prepare(), prepare()):
        assert done.returncode == 0, done.stderr
        assert "3 librispeech clips of 6 to 7 s: 0.01 hours (19.2 s)" in done.stdout
        assert "  6.2 to  6.3 s       1 ####" in done.stdout
    assert mirror.ranges == [None]
    assert len(list(Path("data/LibriSpeech/dev-clean").rglob("*.flac"))) == 4
    assert not list(Path("data").rglob("*.tar.gz*"))


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_connection_resumes(prepare, mirror, honours_ranges):
    mirror.cut_at, mirror.honours_ranges = [100_000], honours_ranges
    assert prepare().returncode == 0
    assert mirror.ranges == [None, "bytes=100000-"]


def test_a_second_call_resumes_what_the_first_gave_up(prepare, mirror, monkeypatch):
    monkeypatch.setattr("scaling.data.download.time.sleep", lambda seconds: None)
    mirror.cut_at = [50_000] * 4
    first = prepare()
    assert first.returncode == 2 and "again to resume" in first.stderr
    assert prepare().returncode == 0
    assert mirror.ranges[-1] == "bytes=50000-"


def test_a_wrong_checksum_unpacks_nothing(prepare):
    done = prepare(f"sha256.dev-clean={'a' * 64}")
    assert done.returncode == 2 and "has the SHA-256" in done.stderr
    assert not list(Path("data").rglob("*.flac"))


@pytest.mark.parametrize(
    ("name", "kind"), [("../../../outside", tarfile.REGTYPE), ("LibriSpeech/link", tarfile.SYMTYPE)]
)
def test_only_plain_files_inside_the_corpus_are_unpacked(prepare, mirror, tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, "../../../outside"
    mirror.archive = archive_of(tmp_path / "source", member)
    done = prepare()
    assert done.returncode == 2 and "not a plain file inside the corpus" in done.stderr
    assert not list(tmp_path.rglob("outside")) and not list(Path("data").rglob("*.flac"))


@pytest.mark.parametrize(
    ("override", "message"),
    [("data.splits=dev-claen", "Did you mean dev-clean?"), ("data.splits=test-clean", "404"), ("mirror=here", "a URL")],
)
def test_a_wrong_request_says_why(prepare, override, message):
    done = prepare(override)
    assert done.returncode == 2 and message in done.stderr

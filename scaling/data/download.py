"""Fetching and unpacking one LibriSpeech archive, in a way that survives being cut off."""

import hashlib
import http.client
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from filelock import FileLock

from scaling.data.librispeech import is_split
from scaling.errors import UsageError

CHUNK_BYTES = 1 << 20
TIMEOUT_S = 60
MAX_FAILURES = 3  # attempts in a row that add nothing to the file

# Is told of progress: (what is being done, bytes done, bytes in all where known).
Report = Callable[[str, int, int | None], None]


def fetch_split(split: str, corpus: Path, mirror: str, sha256: str, keep_archive: bool, report: Report) -> None:
    """Download a LibriSpeech split from the mirror, verify its checksum, and unpack it into `corpus`.

    Do nothing if the split is there already. Its folder appears only once it is whole.
    """
    downloads = corpus / ".downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    archive = downloads / f"{split}.tar.gz"
    with FileLock(downloads / f"{split}.lock"):
        if is_split(corpus / split):
            return
        url = f"{mirror.rstrip('/')}/{archive.name}"
        if not archive.exists():
            partial = archive.with_name(f"{archive.name}.part")
            _download(url, partial, report)
            partial.replace(archive)
        actual_sha256 = _sha256(archive, report)
        if actual_sha256 != sha256.lower():
            archive.unlink()
            raise UsageError(
                f"{url} has the SHA-256 {actual_sha256}, not {sha256}, so it was deleted. Run the command again, "
                "or try another mirror=URL."
            )
        _unpack(archive, split, corpus, report)
        if not keep_archive:
            archive.unlink()


def _download(url: str, partial: Path, report: Report) -> None:
    """Download `url` to the file `partial`, resuming after each failure for as long as that makes progress."""
    partial.touch()
    largest_size = partial.stat().st_size
    failures = 0
    while True:
        try:
            _download_rest(url, partial, report)
            return
        except urllib.error.HTTPError as error:
            if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # nothing is left to fetch; the checksum judges what we have
            if error.code < http.HTTPStatus.INTERNAL_SERVER_ERROR:
                raise UsageError(f"{url} answered {error.code} {error.reason}. Check mirror=URL.") from error
            cause = str(error)
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            cause = str(getattr(error, "reason", error))
        size = partial.stat().st_size
        if size > largest_size:
            largest_size = size
            failures = 0
        else:
            failures += 1
        if failures == MAX_FAILURES:
            raise UsageError(
                f"Downloading {url} failed: {cause}. Run the command again to resume, or try another mirror=URL. "
                "Compute nodes often have no internet access: use a login node."
            )
        time.sleep(failures)


def _download_rest(url: str, partial: Path, report: Report) -> None:
    """Make one request for the bytes of `url` that the file `partial` still lacks, and append them to it."""
    done = partial.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={done}-"} if done else {})
    with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
        if response.status != http.HTTPStatus.PARTIAL_CONTENT:
            done = 0  # the server sends it all again
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdigit() else None
        with partial.open("ab" if done else "wb") as file:
            while chunk := response.read(CHUNK_BYTES):
                done += file.write(chunk)
                report("Downloading", done, total)
    if total is not None and done < total:
        raise ConnectionError(f"the connection closed after {done} of {total} bytes")


def _sha256(path: Path, report: Report) -> str:
    """Return the SHA-256 of a file in hexadecimal, reporting the progress."""
    checksum = hashlib.sha256()
    total = path.stat().st_size
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum.update(chunk)
            report("Verifying", file.tell(), total)
    return checksum.hexdigest()


def _unpack(archive: Path, split: str, corpus: Path, report: Report) -> None:
    """Unpack a split's archive into a temporary folder, and then move the split into `corpus` in one step."""
    staging = archive.with_name(f"{split}.unpacking")
    total = archive.stat().st_size
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with archive.open("rb") as file, tarfile.open(fileobj=file, mode="r|gz") as tar:
            for member in tar:
                _extract(tar, member, archive, staging)
                report("Unpacking", file.tell(), total)
        unpacked = staging / "LibriSpeech"
        if not is_split(unpacked / split):
            raise UsageError(f"{archive} does not hold LibriSpeech/{split}. Delete it, and try another mirror=URL.")
        for path in unpacked.iterdir():  # the licence and the lists of speakers, which every archive has
            if path.is_file() and not (corpus / path.name).exists():
                path.rename(corpus / path.name)
        (unpacked / split).rename(corpus / split)
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise UsageError(f"{archive} cannot be unpacked: {error}. Delete it, and try another mirror=URL.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, archive: Path, staging: Path) -> None:
    """Write one member of an archive under `staging`, with its bytes alone: no owner or mode.

    Raise a UsageError for a link, a device, or a path that leads outside.
    """
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
        raise UsageError(
            f"{archive} holds {member.name!r}, which is not a plain file inside the corpus, so nothing was unpacked. "
            "Delete it, and try another mirror=URL."
        )
    source = tar.extractfile(member)
    if source:  # a folder has none
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        with (staging / name).open("wb") as target:
            shutil.copyfileobj(source, target)

import os
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from scaling.config.data import DataRequest, load_subset
from scaling.data import index, librispeech, synthetic
from scaling.data.audio import decode_into
from scaling.data.clips import ALPHABET, BLANK, Clip, encode, frames_needed
from scaling.data.subset import histogram, select
from scaling.errors import UsageError
from scaling.workloads.speech.scoring import greedy_decode
from tests.support import write_corpus


def subset_of(root, shortest=0, longest=40, **keys):
    return load_subset(DataRequest("librispeech", shortest, longest, 8, root=root, **keys))


def read(root):
    return subset_of(root).clips


def test_the_real_corpus_has_128_clips_of_6_to_7_seconds(shared):
    root = shared / "librispeech" / "LibriSpeech"
    subset, whole = subset_of(root, 6.0, 7.0), subset_of(root, time_stride=3)
    assert (len(whole.clips), len(subset.clips), round(subset.audio_s, 1)) == (160, 128, 828.5)
    assert subset.bucket_samples == [112_000]
    assert len(whole.bucket_samples) == 8


def test_both_ends_of_the_range_are_included(tmp_path):
    root = write_corpus(tmp_path / "corpus", [95_999, 96_000, 112_000, 112_001])
    assert [clip.samples for clip in subset_of(root, 6.0, 7.0).clips] == [96_000, 112_000]


def test_the_root_may_be_above_the_corpus_or_a_split_in_it(tmp_path):
    root = write_corpus(tmp_path / "corpus", [8000, 9000])
    assert len(read(root)) == 2
    assert read(root) == read(root / "LibriSpeech") == read(root / "LibriSpeech" / "dev-clean")


def test_links_stray_files_and_wav_change_nothing(tmp_path):
    root = write_corpus(tmp_path / "my corpus", [8000, 9000])
    clean, chapter = subset_of(root), root / "LibriSpeech" / "dev-clean" / "1" / "2"
    for folder in (chapter, *chapter.parents[:3]):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._1-2.trans.txt", "._1-2-0000.flac"):
            (folder / name).write_bytes(b"\0\5\26\7")
    soundfile.write(chapter / "1-2-0001.WAV", *soundfile.read(chapter / "1-2-0001.flac"))
    (chapter / "1-2-0001.flac").unlink()
    (chapter / "1-2.trans.txt").write_text("1-2-0001\tIt\u2019s noise.\r\n\r\n1-2-0000 IT'S  NOISE", "utf-16")
    chapter.symlink_to(chapter.rename(tmp_path / "elsewhere"))
    (tmp_path / "link").symlink_to(root)
    assert subset_of(tmp_path / "link").fingerprint == clean.fingerprint

    (chapter / "1-2.trans.txt").write_text("")
    with pytest.raises(UsageError, match=r"2 clip.*transcript of .*1-2-0000.flac is empty"):
        subset_of(root)


def test_the_index_lies_outside_the_corpus_and_follows_its_changes(tmp_path, monkeypatch):
    root = write_corpus(tmp_path / "corpus", [8000, 9000])
    before = sorted(root.rglob("*"))
    first = read(root)
    assert sorted(root.rglob("*")) == before

    soundfile.write(first[0].path, np.zeros(12_000), 16_000)
    os.utime(first[0].path, (1, 1))
    opened, real = [], index.examine
    monkeypatch.setattr(index, "examine", lambda path: opened.append(str(path)) or real(path))
    assert [clip.samples for clip in read(root)] == [12_000, 9000]
    assert opened == [first[0].path]


def test_a_cached_start_reads_no_transcript_and_notices_every_change(tmp_path, monkeypatch):
    root, seen, real = write_corpus(tmp_path / "corpus", [8000, 9000]), [], librispeech.read_text
    monkeypatch.setattr(librispeech, "read_text", lambda *arguments: seen.append(arguments) or real(*arguments))
    chapter = root / "LibriSpeech" / "dev-clean" / "1" / "2"

    def clips():
        return [(clip.samples, clip.text) for clip in load_subset(DataRequest("librispeech", 0, 1, 8, root=root)).clips]

    assert clips() == clips() and len(seen) == 1
    soundfile.write(chapter / "1-2-0000.flac", np.zeros(7000), 16_000)
    assert clips()[0] == (7000, "it's noise")
    (chapter / "1-2.trans.txt").write_text("1-2-0000 A\n")
    assert clips() == [(7000, "a")]
    write_corpus(root, [6000], split="test-clean")
    assert len(clips()) == 2
    (chapter.parent / "3").mkdir()
    shutil.copy(chapter / "1-2-0001.flac", chapter.parent / "3" / "1-3-0000.flac")
    (chapter.parent / "3" / "1-3.trans.txt").write_text("1-3-0000 B\n")
    assert (9000, "b") in clips()


def test_a_copy_of_a_corpus_has_the_same_fingerprint(tmp_path):
    root = write_corpus(tmp_path / "corpus", [8000, 9000])
    here, there = (subset_of(path) for path in (root, shutil.copytree(root, tmp_path / "copy")))
    assert here.fingerprint == there.fingerprint != subset_of(root, 0, 0.5).fingerprint
    assert here.stored_name != there.stored_name


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_text("not audio"), "cannot be read as audio"),
        (lambda path: os.truncate(path, 5000), "is cut short"),
    ],
)
def test_a_bad_clip_is_named(tmp_path, damage, message):
    root = write_corpus(tmp_path / "corpus", [8000])
    damage(next(root.rglob("*.flac")))
    with pytest.raises(UsageError, match=f"1-2-0000.flac.* {message}"):
        read(root)


def test_a_clip_cut_short_is_never_trained_on_as_silence(tmp_path):
    (clip,) = read(write_corpus(tmp_path / "corpus", [32_000]))
    os.truncate(clip.path, 20_000)
    with pytest.raises(UsageError, match=r"1-2-0000\.flac"):
        decode_into(clip, np.zeros(32_000, np.int16))


def test_an_empty_range_shows_what_the_data_has():
    with pytest.raises(UsageError, match=r"They last 1\.0 to 2\.0 s"):
        select([Clip("a", "a", 16_000, "a"), Clip("b", "b", 32_000, "b")], 6, 7, 8)


def test_a_transcript_too_long_for_its_frames_is_refused():
    assert select([Clip("a", "a.flac", 1600, "abcdef")], 0, 1, 8, time_stride=2).clips
    with pytest.raises(UsageError, match=r"a\.flac needs 7 frames, and the model makes 6"):
        select([Clip("a", "a.flac", 1600, "abcdee")], 0, 1, 8, time_stride=2)


@given(st.text(ALPHABET, max_size=30))
def test_the_shortest_ctc_path_decodes_to_its_text(text):
    path = []
    for label in encode(text):
        path += [BLANK, label] if path[-1:] == [label] else [label]
    assert (greedy_decode(path), len(path)) == (text, frames_needed(text))


@given(st.lists(st.integers(1, 2_000_000), min_size=1, max_size=50))
def test_a_histogram_counts_each_clip_once(lengths):
    bins = histogram([Clip("", "", length, "") for length in lengths])
    assert len(bins) <= 20
    assert sum(count for _, _, count in bins) == len(lengths)


def test_synthetic_clips_are_the_same_on_every_machine(tmp_path):
    subset = select(synthetic.generate(8, 6.0, 7.0, tmp_path), 6.0, 7.0, 8)
    assert len(subset.clips) == 8
    assert subset.fingerprint == "a963f295a7f8"

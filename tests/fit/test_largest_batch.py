"""The search for `batch_size=max`, on made-up sizes."""

import pytest

from scaling.fit.largest_batch import largest_batch
from scaling.fit.memory import needed_bytes
from scaling.fit.sizing import SizingTimeout
from scaling.record.sizes import DataSeen, Size
from tests.support import SPEC

GB = 10**9


def search(peak_gb, samples=10**6):
    tried = []

    def size_of(spec):
        batch = min(spec.training.micro_batch, samples)
        tried.append(batch)
        return Size(
            1, 1, "bf16", 0, 0, round(peak_gb(batch) * GB), DataSeen(1, "batches", False, True), batch_size=batch
        )

    found = largest_batch(SPEC.but(device="cuda", gpus=1, global_batch_size=None), 80 * GB, size_of)
    return found.spec.training.micro_batch, found.limit, len(tried)


@pytest.mark.parametrize(
    "peak_gb", [lambda n: 10 + 0.3 * n, lambda n: max(60, 45 + 0.01 * n), lambda n: 1 + n * n / 50, lambda n: 40 * n]
)
def test_it_finds_the_last_batch_that_fits_in_few_tries(peak_gb):
    batch, limit, tries = search(peak_gb)
    assert needed_bytes(peak_gb(batch) * GB, "cuda", 1) <= 80 * GB < needed_bytes(peak_gb(batch + 1) * GB, "cuda", 1)
    assert limit is None and tries <= 9


def test_it_ends_at_one_if_nothing_fits_and_says_when_the_data_ends_first():
    assert search(lambda n: 100 + n)[:2] == (1, None)
    batch, limit, _ = search(lambda n: n / 1000, samples=300)
    assert batch == 300 and "only 300 samples" in limit


def test_one_timeout_ends_the_search_at_the_last_batch_that_fitted():
    def peak_gb(batch):
        if batch > 100:
            raise SizingTimeout("Sizing took over 9 s.")
        return 0.01 * batch

    assert search(peak_gb) == (32, "a larger one fails. Sizing took over 9 s", 3)

"""What real DataLoaders' first batches tell of their workers."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
from torch.utils.data.dataloader import _BaseDataLoaderIter

from scaling.rank.first_batches import Recorder
from scaling.tune.verdicts import Samples, compare_batches

SAMPLES = 24


def sample(index, augments):
    return {"input": torch.full((3,), float(index)) + augments * torch.rand(3), "label": index}


class Rows(Dataset):
    def __init__(self, augments=False):
        self.augments = augments

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return sample(index, self.augments)


class Stream(IterableDataset):
    def __init__(self, splits=False, augments=False, shuffles=False):
        self.splits, self.augments, self.shuffles = splits, augments, shuffles

    def __iter__(self):
        indices = torch.randperm(SAMPLES).tolist() if self.shuffles else range(SAMPLES)
        worker = get_worker_info()
        if self.splits and worker:
            indices = indices[worker.id :: worker.num_workers]
        return (sample(index, self.augments) for index in indices)


@pytest.fixture
def record(monkeypatch):
    for owner, name in ((DataLoader, "__iter__"), (_BaseDataLoaderIter, "__next__")):
        monkeypatch.setattr(owner, name, getattr(owner, name))  # so that they are unwrapped afterwards

    def record(batches, *, fed=False):
        recorder = Recorder()
        recorder.start()
        torch.manual_seed(0)
        for batch in batches:
            if fed:
                recorder.note_fed(batch)
        (seen,) = recorder.records()
        return seen

    return record


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize(
    ("dataset", "effect"),
    [
        (Rows(), Samples.SAME),
        (Rows(augments=True), Samples.REDRAWN),
        (Stream(splits=True), Samples.REDRAWN),
        (Stream(), Samples.REPEATED),
        (Stream(augments=True), Samples.REPEATED),
        (Stream(shuffles=True), Samples.UNKNOWN),  # Each sample comes twice in a pass, but in no two equal batches.
    ],
)
def test_the_effect_of_more_workers_is_told(record, dataset, effect):
    before, after = (record(DataLoader(dataset, 2, num_workers=workers)) for workers in (0, 2))
    assert compare_batches(after, before, 2) is effect


@pytest.mark.parametrize(
    ("field", "effect"),
    [
        (torch.ones(300, 300, dtype=torch.bfloat16).T, Samples.SAME),
        ((torch.empty(0), torch.tensor(True), np.ones(3), ["a", "b"], None), Samples.SAME),
        (torch.ones(2).to_sparse(), Samples.UNKNOWN),
        (object(), Samples.UNKNOWN),
    ],
)
def test_batches_from_no_dataloader_are_the_same_only_if_all_of_them_can_be_read(record, field, effect):
    before, after = (record([(torch.ones(2), field)] * 2, fed=True) for _ in range(2))
    assert compare_batches(after, before, 2) is effect

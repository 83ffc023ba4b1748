"""What the jobs in this folder share. They know nothing of scaling, and each runs to its end.

Each prints its losses in hexadecimal, and leaves its weights and its own clock in --results.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from torch import nn

FORWARD_S = 0.05


def parser():
    flags = argparse.ArgumentParser()
    flags.add_argument("--results", type=Path, required=True)
    flags.add_argument("--steps", type=int, default=40)
    flags.add_argument("--batch", type=int, default=8)
    return flags


class Net(nn.Module):
    """A classifier whose dropout shows any use of the random numbers. It returns its loss."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.Dropout(), nn.ReLU(), nn.Linear(64, 4))

    def forward(self, x, labels):
        time.sleep(FORWARD_S)
        return {"loss": nn.functional.cross_entropy(self.layers(x), labels)}


def samples(count=4096):
    inputs = torch.randn(count, 32)
    labels = torch.randint(4, (count,))
    return [{"x": x, "labels": label} for x, label in zip(inputs, labels, strict=True)]


class Log:
    """The losses of a job, and the time at which each of its steps ended."""

    def __init__(self):
        self.losses = []
        self.ends_s = []

    def end_step(self, loss):
        self.ends_s.append(time.perf_counter())
        self.losses.append(loss)

    def write(self, folder, model):
        print(" ".join(float(loss).hex() for loss in self.losses))
        folder.mkdir(parents=True, exist_ok=True)
        weights = [getattr(weight, "to_local", weight.detach)().tolist() for weight in model.parameters()]
        (folder / "weights.json").write_text(json.dumps(weights))
        (folder / "clock.json").write_text(json.dumps(self.ends_s))

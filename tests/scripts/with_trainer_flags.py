"""A Hugging Face Trainer script that takes its TrainingArguments from the command line, and loads slowly.

It overrides --ddp_bucket_cap_mb.
"""

import time

import torch
from transformers import HfArgumentParser, Trainer, TrainingArguments


class SlowData(torch.utils.data.Dataset):
    def __len__(self):
        return 4096

    def __getitem__(self, index):
        time.sleep(0.01)
        return {"inputs": torch.full((4,), index / 4096)}


class Model(torch.nn.Linear):
    def forward(self, inputs):
        return {"loss": super().forward(inputs).square().mean()}


(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
arguments.ddp_bucket_cap_mb = 7
Trainer(Model(4, 1), arguments, train_dataset=SlowData()).train()

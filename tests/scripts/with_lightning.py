"""A Lightning script that knows nothing of scaling: python with_lightning.py DEVICES LOG

It resumes from trained/last.ckpt, and keeps its checkpoints and logs there, if SAVE_EVERY is set.
"""

import os
import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SAVE_EVERY = int(os.environ.get("SAVE_EVERY", 0))
LAST = Path("trained/last.ckpt")


class Bigrams(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(256, 512), nn.Linear(512, 512), nn.ReLU())
        self.head = nn.Linear(512, 256)
        self.tokens, self.lines = 0, []

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.head(self.body(batch[0])).flatten(0, 1), batch[1].flatten())
        self.log("loss", loss)
        self.tokens += batch[0].numel() * self.trainer.world_size
        return loss

    def on_train_batch_end(self, outputs, batch, index):
        self.lines.append(f"{time.perf_counter()} {self.tokens}\n")
        self.trainer.should_stop |= len(self.lines) == int(os.environ.get("STOP_AFTER", 0))

    def on_train_start(self):
        print(f"\nstarted at {self.global_step}\n", end="", flush=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-5)


class TimedCheckpoint(ModelCheckpoint):
    def on_train_batch_end(self, trainer, *arguments):
        start = time.perf_counter()
        super().on_train_batch_end(trainer, *arguments)
        if trainer.is_global_zero and trainer.global_step % SAVE_EVERY == 0:
            print(f"\npaused for {time.perf_counter() - start}\n", end="", flush=True)


model, text = Bigrams(), torch.randint(256, (65_536, 65))
data = DataLoader(TensorDataset(text[:, :-1], text[:, 1:]), batch_size=8)
outputs = {"logger": False, "enable_checkpointing": False}
if SAVE_EVERY:
    saving = TimedCheckpoint("trained", every_n_train_steps=SAVE_EVERY, save_last=True, enable_version_counter=False)
    outputs = {"logger": CSVLogger("trained"), "callbacks": [saving]}
trainer = lightning.Trainer(devices=int(sys.argv[1]), max_epochs=100, **outputs)
try:
    trainer.fit(model, data, ckpt_path=LAST if SAVE_EVERY and LAST.exists() else None)
finally:
    if trainer.is_global_zero:
        Path(sys.argv[2]).write_text("".join(model.lines))

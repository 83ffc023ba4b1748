"""A Lightning script that knows nothing of scaling: python with_lightning.py DEVICES LOG"""

import sys
import time
from pathlib import Path

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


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

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-5)


model, text = Bigrams(), torch.randint(256, (65_536, 65))
data = DataLoader(TensorDataset(text[:, :-1], text[:, 1:]), batch_size=8)
trainer = lightning.Trainer(devices=int(sys.argv[1]), max_epochs=100, logger=False, enable_checkpointing=False)
try:
    trainer.fit(model, data)
finally:
    if trainer.is_global_zero:
        Path(sys.argv[2]).write_text("".join(model.lines))

"""A Lightning script that knows nothing of scaling: python with_lightning.py DEVICES CLOCK_FOLDER"""

import json
import sys
import time
from pathlib import Path

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(32, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU())
        self.head = nn.Linear(1024, 4)
        self.ends = []

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.head(self.body(batch[0])), batch[1])
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, outputs, batch, index):
        self.ends.append(time.perf_counter())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-5)


model = Classifier()
data = DataLoader(TensorDataset(torch.randn(65_536, 32), torch.randint(4, (65_536,))), batch_size=256)
trainer = lightning.Trainer(devices=int(sys.argv[1]), max_epochs=100, logger=False, enable_checkpointing=False)
try:
    trainer.fit(model, data)
finally:
    if trainer.is_global_zero:
        Path(sys.argv[2], "clock.json").write_text(json.dumps(model.ends))

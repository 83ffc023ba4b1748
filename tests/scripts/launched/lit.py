"""A job that Lightning launches by itself, with an evaluation and a checkpoint every 15 steps."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from parts import Log, Net, parser, samples
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch, index):
        return self.net(**batch)["loss"]

    def validation_step(self, batch, index):
        self.net(**batch)

    def on_train_batch_end(self, outputs, batch, index):
        log.end_step(outputs["loss"])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


flags = parser()
flags.add_argument("--devices", type=int, default=1)
args = flags.parse_args()
torch.manual_seed(0)
log = Log()
model = Classifier()
trainer = lightning.Trainer(
    devices=args.devices,
    max_steps=args.steps,
    val_check_interval=15,
    limit_val_batches=4,
    callbacks=[ModelCheckpoint(args.results / "checkpoints", every_n_train_steps=15)],
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, DataLoader(samples(), args.batch), DataLoader(samples(), args.batch))
if trainer.is_global_zero:
    log.write(args.results, model)

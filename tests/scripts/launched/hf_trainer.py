"""A job of Hugging Face's Trainer, with an evaluation every 10 steps, and a checkpoint every 15."""

import time

import torch
from parts import Log, Net, parser, samples
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments


class Logging(TrainerCallback):
    def on_step_end(self, args, state, control, model, **kwargs):
        log.end_step(model.layers[0].weight.detach().sum())  # A callback is not shown the loss.

    def on_save(self, args, state, control, **kwargs):
        time.sleep(0.4)  # as a large model's would take


args = parser().parse_args()
torch.manual_seed(0)
log = Log()
arguments = TrainingArguments(
    output_dir=str(args.results),
    per_device_train_batch_size=args.batch,
    max_steps=args.steps,
    eval_strategy="steps",
    eval_steps=10,
    save_steps=15,
    use_cpu=True,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(Net(), arguments, train_dataset=samples(), eval_dataset=samples(64), callbacks=[Logging()])
trainer.remove_callback(PrinterCallback)  # It prints times.
trainer.train()
if trainer.is_world_process_zero():
    log.write(args.results, trainer.model)
trainer.accelerator.wait_for_everyone()
trainer.accelerator.end_training()

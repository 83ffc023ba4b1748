"""A Hugging Face Trainer script that knows nothing of scaling: python with_trainer.py LOG

It resumes from trained/, and keeps its last two checkpoints there, if SAVE_EVERY is set.
"""

import os
import sys
import time
from pathlib import Path

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

SAVE_EVERY = int(os.environ.get("SAVE_EVERY", 0))


class Clock(TrainerCallback):
    def __init__(self):
        self.lines = []

    def on_step_end(self, args, state, control, **kwargs):
        self.lines.append(f"{time.perf_counter()} {state.num_input_tokens_seen}\n")
        self.step_end = time.perf_counter()
        control.should_training_stop |= len(self.lines) == int(os.environ.get("STOP_AFTER", 0))

    def on_train_begin(self, args, state, control, **kwargs):
        print(f"\nstarted at {state.global_step}\n", end="", flush=True)

    def on_save(self, args, state, control, **kwargs):
        if state.is_world_process_zero:
            print(f"\npaused for {time.perf_counter() - self.step_end}\n", end="", flush=True)


config = BertConfig(vocab_size=1000, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256)
data = [{"input_ids": torch.randint(1000, (64,)), "labels": number % 2} for number in range(8192)]
arguments = TrainingArguments(
    output_dir="trained",
    include_num_input_tokens_seen=True,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    num_train_epochs=100,
    use_cpu=not torch.cuda.is_available(),
    save_strategy="steps" if SAVE_EVERY else "no",
    save_steps=SAVE_EVERY or 500,
    save_total_limit=2,
    report_to="none",
)
clock = Clock()
trainer = Trainer(BertForSequenceClassification(config), arguments, train_dataset=data, callbacks=[clock])
try:
    trainer.train(resume_from_checkpoint=get_last_checkpoint("trained") if SAVE_EVERY else None)
finally:
    if trainer.is_world_process_zero():
        Path(sys.argv[1]).write_text("".join(clock.lines))

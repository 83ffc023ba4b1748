"""A TRL script that knows nothing of scaling: python with_trl.py LOG"""

import sys
import time
from pathlib import Path

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, TrainerCallback
from trl import SFTConfig, SFTTrainer


class Clock(TrainerCallback):
    def __init__(self):
        self.lines = []

    def on_step_end(self, args, state, control, **kwargs):
        self.lines.append(f"{time.perf_counter()} {state.num_input_tokens_seen}\n")


words = Tokenizer(models.WordLevel({str(number): number for number in range(256)}, unk_token="0"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1")
config = LlamaConfig(vocab_size=256, hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=2)
data = Dataset.from_dict({"input_ids": torch.randint(2, 256, (8192, 64)).tolist()})
arguments = SFTConfig(
    output_dir=Path(sys.argv[1]).parent,
    include_num_input_tokens_seen=True,
    per_device_train_batch_size=8,
    num_train_epochs=100,
    use_cpu=True,
    bf16=False,
    save_strategy="no",
    report_to="none",
)
clock = Clock()
trainer = SFTTrainer(
    LlamaForCausalLM(config), arguments, train_dataset=data, processing_class=tokenizer, callbacks=[clock]
)
try:
    trainer.train()
finally:
    if trainer.is_world_process_zero():
        Path(sys.argv[1]).write_text("".join(clock.lines))

"""LoRA on a Llama of random weights, with Trainer: python with_lora.py BATCH WIDTH LAYERS [CHECKPOINT]

On a GPU, it prints the allocator's peak at its end.
"""

import sys

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

RANK = 8
batch, width, layers = map(int, sys.argv[1:4])


class Adapted(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, RANK, bias=False)
        self.up = nn.Linear(RANK, frozen.out_features, bias=False)

    def forward(self, x):
        return self.frozen(x) + self.up(self.down(x))


if len(sys.argv) > 4:
    model = LlamaForCausalLM.from_pretrained(sys.argv[4])
else:
    sizes = {"hidden_size": width, "intermediate_size": width * 43 // 16, "num_attention_heads": width // 128}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, **sizes))
model.requires_grad_(False)
for layer in model.model.layers:
    layer.self_attn.q_proj = Adapted(layer.self_attn.q_proj)
    layer.self_attn.v_proj = Adapted(layer.self_attn.v_proj)

texts = torch.randint(model.config.vocab_size, (1024, 256))
arguments = TrainingArguments(
    output_dir="trained",
    per_device_train_batch_size=batch,
    bf16=True,
    max_steps=4,
    save_strategy="no",
    report_to="none",
)
Trainer(model, arguments, train_dataset=[{"input_ids": text, "labels": text} for text in texts]).train()
print("peak", torch.cuda.max_memory_allocated())

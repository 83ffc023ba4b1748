"""A speech script: python waveforms.py STEPS

Its clips of 0.25 to 1 s at 8 kHz average 0.625 s, and are padded to 1 s.
"""

import os
import sys

import torch

RATE = 8000


class Model(torch.nn.Linear):
    def forward(self, input_values, attention_mask):
        return super().forward(input_values * attention_mask).square().mean()


def clip(index):
    length = (1 + index % 4) * RATE // 4
    return {"input_values": torch.rand(RATE), "attention_mask": torch.arange(RATE) < length}


torch.distributed.init_process_group("gloo")
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
model = Model(RATE, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for batch in torch.utils.data.DataLoader([clip(index) for index in range(8 * int(sys.argv[1]))], batch_size=8):
    model(**{name: tensor.to(device) for name, tensor in batch.items()}).backward()
    optimizer.step()
    optimizer.zero_grad()

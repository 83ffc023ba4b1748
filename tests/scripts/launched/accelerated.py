"""A job for `accelerate launch`, with two batches a step."""

import torch
from accelerate import Accelerator
from parts import Log, Net, parser, samples
from torch.utils.data import DataLoader

args = parser().parse_args()
accelerator = Accelerator(gradient_accumulation_steps=2)
torch.manual_seed(0)
net = Net()
loader = DataLoader(samples(), args.batch, shuffle=True)
model, optimizer, loader = accelerator.prepare(net, torch.optim.AdamW(net.parameters()), loader)
log = Log()
for batch in loader:
    with accelerator.accumulate(model):
        loss = model(**batch)["loss"]
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    if accelerator.sync_gradients:
        log.end_step(loss.detach())
    if len(log.losses) == args.steps:
        break
if accelerator.is_main_process:
    log.write(args.results, net)
accelerator.wait_for_everyone()
accelerator.end_training()

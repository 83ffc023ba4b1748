"""A job for the `deepspeed` launcher, with two batches a step."""

import deepspeed
import torch
from parts import Log, Net, parser, samples

flags = parser()
flags.add_argument("--local_rank", type=int)
flags.add_argument("--stage", type=int, default=1)
args = flags.parse_args()
config = {
    "train_micro_batch_size_per_gpu": args.batch,
    "gradient_accumulation_steps": 2,
    "optimizer": {"type": "AdamW", "params": {"torch_adam": True}},
    "zero_optimization": {"stage": args.stage, "reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000},
}
torch.manual_seed(0)
net = Net()
engine, _, loader, _ = deepspeed.initialize(
    model=net, model_parameters=net.parameters(), training_data=samples(), config=config
)
log = Log()
for batch in loader:
    loss = engine(**batch)["loss"]
    engine.backward(loss)
    engine.step()
    if engine.global_steps > len(log.losses):
        log.end_step(loss.detach())
    if engine.global_steps == args.steps:
        break
with deepspeed.zero.GatheredParameters(list(net.parameters())):
    if engine.global_rank == 0:
        log.write(args.results, net)
deepspeed.comm.barrier()
deepspeed.comm.destroy_process_group()

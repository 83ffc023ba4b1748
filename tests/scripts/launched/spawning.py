"""A job that starts its own ranks with `mp.spawn`, and trains with DDP or FSDP2."""

import tempfile

import torch
import torch.distributed as dist
from parts import Log, Net, parser, samples
from torch.utils.data import DataLoader, DistributedSampler


def train(rank, args, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=args.world_size)
    torch.manual_seed(0)
    model = Net()
    if args.fsdp:
        from torch.distributed.fsdp import fully_shard

        for unit in (model.layers[0], model):
            fully_shard(unit, mesh=dist.init_device_mesh("cpu", (args.world_size,)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    data = samples()
    optimizer = torch.optim.AdamW(model.parameters())
    log = Log()
    for batch in DataLoader(data, args.batch, sampler=DistributedSampler(data)):
        optimizer.zero_grad()
        loss = model(**batch)["loss"]
        loss.backward()
        optimizer.step()
        log.end_step(loss.detach())
        if len(log.losses) == args.steps:
            break
    if rank == 0:
        log.write(args.results, model)
    del model
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    flags = parser()
    flags.add_argument("--world-size", type=int, default=1)
    flags.add_argument("--fsdp", action="store_true")
    args = flags.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (args, f"{folder}/store"), args.world_size)

"""Two ranks that send and receive in each of torch's ways. Each writes what it got, and how long its GPU waited."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
peer = 1 - rank
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
seen = {}


def device_seconds(work):
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    dist.all_reduce(torch.zeros(1, device="cuda"))
    torch.cuda._sleep(300_000_000)  # The host queues the rest meanwhile, so its speed does not count.
    dist.all_reduce(torch.zeros(1, device="cuda"))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


def late_send():
    if rank == 0:
        torch.cuda._sleep(200_000_000)
        dist.send(large, peer)
    else:
        dist.recv(large, peer)


def swap(sent, received):
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, received, peer)]):
        work.wait()


objects = [list(range(2000)) if rank == 0 else None]
if rank == 0:
    dist.send_object_list(objects, peer)
else:
    dist.recv_object_list(objects, peer)
seen["object"] = sum(objects[0])

received = torch.zeros(2, device="cuda")
swap(torch.full((2,), rank + 1.0, device="cuda"), received)
seen["swapped"] = received.tolist()

received = torch.zeros(3, device="cuda")
sizes = [1, 2] if rank == 0 else [2, 1]
dist.all_to_all_single(received, 10 * rank + torch.arange(3.0, device="cuda"), sizes, sizes)
seen["all_to_all"] = received.tolist()

large = torch.empty(10**7, dtype=torch.uint8, device="cuda")
seen["late_send_s"] = device_seconds(late_send)
seen["swap_s"] = device_seconds(lambda: swap(large, torch.empty_like(large)))
Path(f"{rank}.json").write_text(json.dumps(seen))
dist.destroy_process_group()

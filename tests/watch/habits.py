"""Things that real jobs do. Each prints what watching must not change. tests/watch/forks.py runs them."""

import builtins
import concurrent.futures
import copy
import gc
import hashlib
import inspect
import io
import multiprocessing
import os
import pickle
import random
import signal
import sys
import threading
import warnings
import weakref

import cloudpickle
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import distribute_module
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

JOBS = {}


def job(*steps, jobs=JOBS):
    """Add a function to the jobs, with the steps that each of its trainings should be recorded with."""

    def add(function):
        jobs[function.__name__] = function
        function.steps = steps
        return function

    return add


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1))

    def forward(self, x):
        return self.layers(x)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, optimizer=None, steps=4, loss_of=None):
    optimizer = optimizer or sgd(model)
    for _ in range(steps):
        optimizer.zero_grad()
        batch = torch.randn(8, 4)
        loss = loss_of(batch) if loss_of else model(batch).sum()
        loss.backward()
        optimizer.step()
        print(loss.item().hex())
    return model


@job(4)
def saves_its_model():
    model = train(Net())
    for saved in (model, copy.deepcopy(model), model.state_dict()):
        torch.save(saved, file := io.BytesIO())
        print(hashlib.sha256(file.getvalue()).hexdigest())


@job(4)
def saves_from_another_process():
    model = train(Net())
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(torch.save, [1, 2], "list.pt").result()
    print(torch.load("list.pt"), model.training)


@job(8)
def pickles_its_class_by_value():
    class Local(nn.Linear):
        pass

    model = Local(4, 1)
    optimizer = sgd(model)
    pickled = cloudpickle.dumps(train(model, optimizer))
    print(b"scaling" in pickled, pickle.loads(pickled)(torch.ones(4)))
    train(model, optimizer)


@job(4)
def scripts_and_traces():
    warnings.simplefilter("ignore", (DeprecationWarning, FutureWarning))
    model = train(Net()).eval()
    batch = torch.ones(8, 4)
    print(torch.jit.script(model).code, torch.jit.trace(model, batch).code)
    print(torch.jit.trace(nn.Sequential(model), batch).inlined_graph.str().count("aten::"))


@job(4)
def traces_with_fx_and_exports():
    model = train(nn.Linear(4, 1))
    print(torch.fx.symbolic_trace(nn.Sequential(model, nn.Linear(1, 1))).code)
    exported = torch.export.export(nn.Sequential(model), (torch.ones(8, 4),))
    print([(node.name, node.meta.get("nn_module_stack")) for node in exported.graph.nodes])


@job(4)
def converts_dtensors():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    mesh = init_device_mesh("cpu", (1,))
    model = distribute_module(nn.Linear(4, 1), mesh)
    optimizer = sgd(model)
    replicated = torch.distributed.tensor.DTensor.from_local
    train(model, optimizer, loss_of=lambda batch: model(replicated(batch, mesh)).sum())
    print(model.to(torch.float64).weight.dtype)


@job(4)
def scales_its_loss():
    model, scaler = Net(), torch.GradScaler("cpu")
    optimizer = sgd(model)
    for factor in (float("inf"), 1e-3, 1e-3, 1e-3):
        optimizer.zero_grad(set_to_none=False)
        with torch.autocast("cpu", torch.float16):
            loss = factor * model(torch.randn(8, 4)).float().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer=optimizer)
        scaler.update()
        print(loss.item().hex(), scaler.get_scale())


@job(8)
def checkpoints_activations():
    model = Net()
    optimizer = sgd(model)
    train(model, optimizer, loss_of=lambda x: checkpoint(model, x, use_reentrant=False).sum())
    train(model, optimizer, loss_of=lambda x: checkpoint(model, x.requires_grad_(), use_reentrant=True).sum())


@job(4)
def calls_backward_with_keywords():
    model = Net()
    optimizer = sgd(model)
    for _ in range(4):
        output = model(x=torch.randn(8, 4))
        torch.autograd.backward(tensors=[output], grad_tensors=[output.detach()], inputs=list(model.parameters()))
        optimizer.step()
        print(output.sum().item().hex())


@job(8)
def catches_errors():
    def fail(_):
        raise LookupError("planted") from KeyError("cause")

    def fail_in_backward():
        loss = model(torch.ones(8, 4)).sum()
        loss.register_hook(fail)
        loss.backward()

    model = Net()
    optimizer = sgd(model)
    train(model, optimizer)
    for failing in (
        fail_in_backward,
        lambda: next(iter(DataLoader([1], collate_fn=fail))),
        lambda: next(iter(DataLoader([]))),
        lambda: model(torch.ones(8, 5)),
        lambda: torch.save(fail, io.BytesIO()),
    ):
        try:
            failing()
        except Exception as error:
            print(repr(error), repr(error.__cause__), repr(error.__context__))
    train(model, optimizer)


@job(4)
def frees_its_model():
    model = Net()
    optimizer = sgd(model)
    gc.collect()
    gc.disable()
    batches = iter(DataLoader([torch.ones(4)] * 8, 8))
    batch = next(batches)
    train(model, optimizer, loss_of=lambda _, model=model, batch=batch: model(batch).sum())
    references = [weakref.ref(held) for held in (model, optimizer, model.layers[0].weight, batches, batch)]
    del model, optimizer, batches, batch
    print([reference() is None for reference in references])


@job(12)
def draws_random_numbers():
    class Shuffled(torch.utils.data.Sampler):
        def __iter__(self):
            return iter(random.sample(range(16), 16))

        def __len__(self):
            return len(list(iter(self)))

    random.seed(0)
    model = Net()
    optimizer = sgd(model)
    for options in ({"shuffle": True}, {"sampler": Shuffled()}, {"shuffle": True, "num_workers": 1}):
        for batch in DataLoader(torch.randn(16, 4), 4, **options):
            train(model, optimizer, 1, lambda _, batch=batch: model(batch).sum())
    print(random.random(), torch.rand(1))


@job(6, 5)
def trains_two_models_in_a_row():
    train(Net(), steps=6)
    train(Net(), steps=6)  # Its first step only shows that another training has begun.


@job(8)
def trains_a_gan():
    generator, critic = nn.Linear(4, 4), Net()
    for_generator, for_critic = sgd(generator), sgd(critic)
    for _ in range(8):
        train(critic, for_critic, 1, lambda x: (critic(x) - critic(generator(x).detach())).sum())
        train(generator, for_generator, 1, lambda x: critic(generator(x)).sum())


@job(12)
def trains_a_linear_probe():
    encoder, probe = nn.Linear(4, 64), nn.Linear(64, 1)
    for_encoder, for_probe = sgd(encoder), sgd(probe)
    for step in range(12):
        train(encoder, for_encoder, 1)
        if step > 4:
            train(probe, for_probe, 1, lambda x: probe(encoder(x).detach()).sum())


@job(4)
def trains_on_a_thread():
    thread = threading.Thread(target=lambda: train(Net()))
    thread.start()
    thread.join()


@job()
def only_infers():
    call = nn.Module.__call__
    model = Net()
    print(model(torch.ones(4)), "__call__" in vars(Net), vars(nn.Module)["__call__"] is call, threading.active_count())
    print(call.__code__.co_filename, torch.autograd.backward.__code__.co_filename, "_scaling.rank.marks" in sys.modules)


@job(4)
def looks_at_open():
    print(open.__name__, open.__doc__[:20], inspect.signature(open), repr(open), builtins.open is io.open)
    pickled = pickle.dumps(open)
    print(b"scaling" in pickled, pickle.loads(pickled) is open)
    train(Net())
    print(type(open), type(io.open))


class Preempted(Exception):
    pass


def preempt(number, frame):
    del number, frame
    raise Preempted


class Interrupting(dict):
    """A batch that sends a signal when our code looks into it."""

    def get(self, key):
        signal.raise_signal(signal.SIGUSR1)


@job(8)
def is_interrupted_inside_a_hook():
    class Model(nn.Linear):
        def forward(self, x, extra=None):
            if extra is not None:  # Unwatched, the signal comes here.
                extra.get("")
            return super().forward(x)

    def preempt_any(*arguments):
        raise Preempted

    model = Model(4, 1)
    optimizer = sgd(model)
    train(model, optimizer)
    for handler in (preempt, preempt_any):
        signal.signal(signal.SIGUSR1, handler)
        try:
            model(torch.ones(8, 4), Interrupting())
        except Preempted:
            print("preempted")
    train(model, optimizer)


@job(4)
def has_keys_everywhere():
    sys.argv[1:] = ["--token", "KEY-of-flag", "--out=runs/KEY-of-flag", "https://me:KEY-of-url@host", "KEY-of-variable"]
    os.environ.update(HF_TOKEN="KEY-of-variable", NCCL_AUTH_TOKEN="KEY-1", NCCL_DEBUG_FILE="/logs/KEY-of-flag")
    train(Net())
    sys.last_value = ValueError(
        "KEY-of-flag, KEY-of-url and KEY-of-variable were refused by s3://id:KEY-of-file@bucket"
    )

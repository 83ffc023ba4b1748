"""Training loops of several kinds, each watched in a process of its own. Prints what the observer saw."""

import copy
import io
import json
import multiprocessing

import torch
import torch._dynamo  # once, and not in each fork
from torch import nn
from torch.utils.checkpoint import checkpoint

from scaling.rank.sources.script.observer import Observer


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.01)


def saved(model):
    torch.save(model, file := io.BytesIO())
    assert b"scaling" not in file.getvalue()
    return file.getvalue()


def accumulating_after_a_dry_run():
    model = nn.Linear(3, 1)
    optimizer = sgd(model)
    model(torch.ones(1, 3))
    for batch in range(1, 7):
        model(torch.ones(8, 3)).sum().backward()
        if batch % 3 == 0:
            optimizer.step()


def two_optimizers_on_one_loss():
    encoder, decoder = nn.Linear(3, 3), nn.Linear(3, 1)
    optimizers = sgd(encoder), sgd(decoder)
    for _ in range(2):
        decoder(encoder(torch.ones(8, 3))).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


def a_gan():
    critic, generator = nn.Linear(3, 1), nn.Linear(2, 3)
    for_critic, for_generator = sgd(critic), sgd(generator)
    for step in range(4):
        critic(torch.ones(8, 3)).sum().backward()
        fake = generator(torch.ones(8, 2))
        critic(fake.detach()).sum().backward()
        for_critic.step()
        if step % 2 == 0:
            critic(fake).sum().backward()
            for_generator.step()


def a_gan_that_freezes_the_other_network():
    networks = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    optimizers = [sgd(network) for network in networks]
    for turn in range(5):
        networks.requires_grad_(False)[turn % 2].requires_grad_(True)
        networks(torch.ones(8, 2)).sum().backward()
        networks.requires_grad_(False)
        optimizers[turn % 2].step()


def accumulating_beside_a_temperature():
    model, temperature = nn.Linear(3, 1), nn.ParameterList([torch.ones(1)])
    optimizer, for_temperature = sgd(model), sgd(temperature)
    for _ in range(3):
        for _ in range(2):
            model(torch.ones(8, 3)).sum().backward()
        optimizer.step()
        temperature[0].sum().backward()
        for_temperature.step()


def overflows():
    model, scaler = nn.Linear(3, 1), torch.GradScaler("cpu")
    optimizer = sgd(model)
    for factor in (float("inf"), 1, float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(factor * model(torch.ones(8, 3)).sum()).backward()
        model(torch.ones(99, 3))  # for a metric, with gradients left on
        scaler.step(optimizer)
        scaler.update()


def a_closure_with_keywords_and_checkpoints():
    class Model(nn.Linear):
        def forward(self, *, inputs):
            return checkpoint(super().forward, inputs["x"], use_reentrant=True)

    model = Model(3, 1)
    optimizer = sgd(model)
    for _ in range(2):
        optimizer.step(lambda: model(inputs={"x": torch.ones(8, 3, requires_grad=True)}).sum().backward())


def an_average_and_a_validation():
    model = nn.Linear(3, 1)
    optimizer = sgd(model)
    for size in (8, 5):
        model.train()(torch.ones(size, 3)).sum().backward()
        optimizer.step()
        copy.deepcopy(model)(torch.ones(99, 3))
        with torch.no_grad():
            model.eval()(torch.ones(99, 3))


def compiled_and_evaluated_first():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 1)])

        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    model = torch.compile(Net(), backend="eager", fullgraph=True)
    optimizer = sgd(model)
    with torch.no_grad():
        model(torch.ones(99, 3))
    for _ in range(2):
        model(torch.ones(8, 3)).sum().backward()
        optimizer.step()


def one_batch_twice_with_a_new_optimizer_each_time():
    model = nn.Linear(3, 1)
    for _ in range(2):
        optimizer, batch = sgd(model), torch.ones(8, 3)
        for _ in range(2):
            optimizer.zero_grad()
            model(batch).sum().backward()
        optimizer.step()
        torch.load(io.BytesIO(saved(model)), weights_only=False)(torch.ones(99, 3))


def stepping_inside_forward():
    class Model(nn.Linear):
        def forward(self, x):
            super().forward(x).sum().backward()
            optimizer.step()

    optimizer = sgd(model := Model(3, 1))
    for _ in range(2):
        model(torch.ones(8, 3))


def scripted():
    model = torch.jit.script(nn.Linear(3, 1))
    optimizer = sgd(model)
    for _ in range(2):
        model(torch.ones(8, 3)).sum().backward()
        optimizer.step()


def inside_a_compiled_function():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    optimizer = sgd(model)
    loss_of = torch.compile(lambda batch: model(batch).sum(), backend="eager")
    for _ in range(2):
        loss_of(torch.ones(8, 3)).backward()
        optimizer.step()


def compiled_in_place_and_exported():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    optimizer = sgd(model)
    model.compile(backend="eager", fullgraph=True)
    for _ in range(2):
        model(torch.ones(8, 3)).sum().backward()
        optimizer.step()
    torch.jit.script(copy.deepcopy(model))


def watch(name):
    steps = []
    observer = Observer(0, steps.append)
    observer.install()
    globals()[name]()
    return {
        "batches": [step.batches for step in steps],
        "skipped": [step.skipped for step in steps],
        "parameters": sum(parameter.numel() for parameter in observer.parameters),
        "evaluations": observer.evaluations,
    }


if __name__ == "__main__":
    names = [name for name, value in globals().items() if callable(value) and value.__module__ == "__main__"]
    names = [name for name in names if name not in ("sgd", "saved", "watch")]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(names, pool.map(watch, names, chunksize=1), strict=True))))

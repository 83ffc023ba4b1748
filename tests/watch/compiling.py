"""Jobs that use torch.compile. Each prints its losses and its graphs. tests/watch/forks.py runs them."""

import functools
import logging

import torch
from torch import nn

from tests.watch import habits
from tests.watch.habits import Net, sgd, train

JOBS = {}
job = functools.partial(habits.job, jobs=JOBS)


def printing(graph, inputs):
    """A backend that prints each graph's operations, and runs them as they are."""
    print("graph:", [getattr(node.target, "__name__", node.target) for node in graph.graph.nodes if "call" in node.op])
    return graph.forward


def compiled(function, *, fullgraph=True):
    return torch.compile(function, backend=printing, fullgraph=fullgraph)


class Descent(torch.optim.Optimizer):
    """An optimizer whose step, unlike that of torch's own, has no graph break."""

    def __init__(self, model):
        super().__init__(model.parameters(), {})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.sub_(0.01 * weight.grad)


@job(4)
def a_module():
    train(compiled(Net()))


@job(4)
def a_module_in_place():
    model = Net()
    model.compile(backend=printing, fullgraph=True)
    train(model)


@job(4)
def a_loss_function():
    model = Net()
    train(model, loss_of=compiled(lambda batch: model(batch).sum()))


@job(8)
def a_loss_function_after_eager_steps():
    model = Net()
    optimizer = sgd(model)
    train(model, optimizer)
    train(model, optimizer, loss_of=compiled(lambda batch: model(batch).sum()))


@job(8)
def a_class_of_the_scripts_own():
    class Local(Net):
        pass

    class Checkpointing(Local):
        def __call__(self, x):
            return super().__call__(x)

    model, other = Local(), Checkpointing()
    optimizer = sgd(model)
    train(model, optimizer)
    with torch.no_grad():
        for function in (model, lambda x: model(x), lambda x: model.__call__(x), lambda x: other(x)):
            compiled(function)(torch.ones(4))
    train(model, optimizer)


@job(4)
def a_teacher_that_runs_first():
    teacher, student = Net().requires_grad_(False), Net()
    target_of = compiled(lambda batch: teacher(batch))
    train(student, loss_of=lambda batch: (target_of(batch) - student(batch)).sum())


@job(4)
def autocast_as_a_decorator():
    class Mixed(Net):
        @torch.autocast("cpu", torch.bfloat16)
        def forward(self, x):
            with torch.autocast("cpu", enabled=False):
                x = x * 2
            return self.layers(x)

    train(compiled(Mixed()))


def train_with_compiled_step(optimizer_of, scaler=None):
    model = Net()
    optimizer = optimizer_of(model)

    def step(batch):
        optimizer.zero_grad()
        loss = model(batch).sum()
        if scaler:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        else:
            loss.backward()
            optimizer.step()
        return loss.detach() * 2

    step = compiled(step, fullgraph=False)
    for _ in range(4):
        print(step(torch.randn(8, 4)).item().hex())


@job(4)
def a_whole_step():
    train_with_compiled_step(sgd)


@job(4)
def a_whole_step_with_a_scaler():
    train_with_compiled_step(sgd, torch.GradScaler("cpu"))


@job()
def a_whole_step_with_its_own_optimizer():
    train_with_compiled_step(Descent)


@job(4)
def an_optimizers_step():
    model = Net()
    optimizer = sgd(model)
    optimizer.step = compiled(optimizer.step, fullgraph=False)
    train(model, optimizer)


@job()
def an_optimizers_step_as_one_graph():
    model = Net()
    optimizer = Descent(model)
    step = optimizer.step
    optimizer.step = compiled(lambda: step())
    train(model, optimizer)


@job(4)
def the_backward_pass():
    model = nn.Linear(4, 1)
    with torch._dynamo.compiled_autograd._enable(compiled):
        train(model)


logging.getLogger("torch._dynamo").setLevel(logging.ERROR)  # Its warnings hold the time.
torch.compile(nn.Linear(1, 1), backend="eager")(torch.ones(1))  # Its imports happen once, and not in each fork.
torch.compiler.reset()

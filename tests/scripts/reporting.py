"""Reports one value through each channel that `converge.metric` listens to, and prints what was heard, as JSON."""

import importlib.util
import json
import logging
import sys

from scaling.rank.sources.script.to_target.reports import Reports

reports = Reports("score")
reports.install()


def through_logging(value):
    logger = logging.getLogger("quiet")
    logger.propagate = False
    logger.addHandler(logging.FileHandler("train.log"))
    logger.warning("score=%s", value)


def through_tqdm(value):
    from tqdm.auto import tqdm

    tqdm(total=1, disable=True).set_postfix(score=value)


def through_wandb(value):
    import wandb

    run = wandb.init(mode="disabled")
    wandb.log({"score": value - 0.5})
    reports.steps_done += 1
    run.log({"score": value})


def through_mlflow(value):
    import mlflow

    mlflow.set_tracking_uri("mlruns")
    mlflow.log_metric("score", value - 0.5)
    reports.steps_done += 1
    mlflow.log_metrics({"score": value})


def through_tensorboard(value):
    from torch.utils.tensorboard import SummaryWriter

    SummaryWriter("events").add_scalar("score", value)


heard = {}
for number, channel in enumerate(sys.argv[1:]):
    if importlib.util.find_spec(channel):
        reports.steps_done += 1
        globals()[f"through_{channel}"](number)
        heard[channel] = [value for _, value in reports.pop_values(before_step=1000)]
print(json.dumps(heard))

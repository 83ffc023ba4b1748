"""The `converge` keys: from a request to one for each global batch size."""

import dataclasses
from collections.abc import Sequence

from scaling.config.amounts import read_duration
from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.record.keys import Keys
from scaling.record.spec import Goal

MOST_BATCHES, MOST_FACTORS = 32, 7


def with_goals(requests: Sequence[Request]) -> list[Request]:
    if len(requests) > 1:
        raise UsageError("scaling.converge takes no sweep. List the sizes, as in converge.batches=[32,128,512].")
    request, spec = requests[0], requests[0].spec
    if spec.model.is_script:
        raise UsageError(
            "A script has its own schedule and evaluation. Train it at each batch size yourself, and give "
            "python -m scaling.plan --convergence a table of global_batch_size and steps_to_target."
        )
    if len(request.gpus or ()) > 1 or spec.says("batch_size", "max") or spec.timing.stopping.epochs:
        raise UsageError("scaling.converge needs one count of GPUs, a number for batch_size, and no epochs.")
    keys = Keys(spec.origin.config).section("converge")
    if not keys.is_set("target"):
        raise UsageError("Add the value to reach, as with converge.target=0.25.")
    own = spec.training.global_batch_size or spec.training.batch_size * spec.training.accumulation
    batches = sorted(set(keys.each("batches", Keys.whole))) if keys.is_set("batches") else [own << n for n in range(5)]
    factors = keys.each("lr_search", lambda keys, key: keys.number(key, 1e-6, 1e6))
    if len(batches) > MOST_BATCHES or len(factors) > MOST_FACTORS:
        raise UsageError(f"Give at most {MOST_BATCHES} converge.batches and {MOST_FACTORS} of converge.lr_search.")
    goal = Goal(
        lr_search=sorted(set(factors), key=lambda factor: max(factor, 1 / factor)),  # the likeliest first
        base_batch=keys.whole("base_batch") if keys.is_set("base_batch") else own,
        metric=keys.text("metric") if keys.is_set("metric") else None,
        time_s=read_duration(keys.text("budget")) / (len(batches) * request.repeats),
        **keys.fields_of(Goal),
    )
    keys.refuse_unread()
    config = spec.origin.config | {"accumulation": 1}
    specs = [spec.but(goal=goal, global_batch_size=batch, accumulation=1, config=config) for batch in batches]
    return [dataclasses.replace(request, spec=one) for one in specs]

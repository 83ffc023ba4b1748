"""Which of a job's arguments tell it from other jobs.

Jobs of one curve must differ in their count, and may differ in where they write, for how long they train, their seed
and their learning rate. Their batches are read from the training itself. Any other argument may change the speed.
"""

import re
from collections.abc import Collection

from scaling.record.watched.log import Program

# These match the whole name of a flag or a key, without the groups before its last dot, and with "_" for "-".
HARMLESS_NAMES = (
    # The count and the rendezvous
    r"(num_|n_?)?(gpus?|nodes?|devices|procs?|processes|machines|tasks|ranks)(_per_node)?|nproc.*|world_size",
    r"(gpu|device)_?ids",
    r"(local_|node_|machine_|global_)?rank|(master|main_process)_(addr|ip|port)|port|dist_url|init_method|rdzv.*",
    # The batch
    r"((per_\w+|global|total|local|micro|mini|train)_)*batch(_?size)?(_per_\w+)?|bs|b|gbs|mbs",
    r"(grad(ient)?_)?accum(ulate|ulation)?(_steps|_grad_batches|_iters?)?",
    # What is written, and under which name
    r"o|out|output|(out|output|save|log|logging|work|exp|run|result|results|ckpt|checkpoint|default_root)_?(dir|path|file|folder|prefix)",
    r"(run|exp|experiment|job|wandb\w*)_?(name|id|project)?|tag|resume\w*",
    # The length, the seed and the learning rate
    r"((max|num|total|n)_)?(train_)?(steps|epochs?|iters|iterations|updates)|max_time|\w*seed",
    r"(base_|max_|min_|peak_)?(lr|learning_rate)|(lr_)?warmup\w*",
)
HARMLESS = re.compile("|".join(HARMLESS_NAMES), re.IGNORECASE)
NAMES_AN_INPUT = re.compile(r"data|manifest|corpus", re.IGNORECASE)  # A job may write a cache into its data's folder.
FLAG = re.compile(r"--?[^\W\d]")
NUMBER = re.compile(r"-?\d[\d.e-]*")
ASSIGNMENT = re.compile(r"[+~]*([\w./-]+)=")


def compared_arguments(program: Program, ignored: Collection[str]) -> list[str]:
    """Return the arguments that must be equal for two jobs to be on one curve, with the flags in order of their names.

    `ignored` has further names that the user has declared harmless.
    """
    ignored_names = {_plain(name) for name in ignored}
    positional = []
    named = []
    for words in _grouped(program.arguments):
        name = _name_of(words[0])
        if name is None:
            if words[0] not in program.outputs and _plain(words[0]) not in ignored_names:
                positional += words
            continue
        last_name = name.rpartition(".")[2]
        is_harmless = HARMLESS.fullmatch(last_name) and not _is_a_setting_of_the_model(name)
        if is_harmless or {name, last_name} & ignored_names:
            continue
        if not NAMES_AN_INPUT.search(name):
            words = _without_output(words, program.outputs)
        named.append(words)
    named.sort(key=lambda words: _name_of(words[0]) or "")  # The sort is stable, so a repeated flag keeps its order.
    return positional + [word for words in named for word in words]


def _grouped(arguments: list[str]) -> list[list[str]]:
    """Return the arguments in groups: a flag with its values, or any other word alone. `--a=b` becomes `--a b`.

    After a flag's first value, only numbers are taken for more, since `--seed 1 large.yaml` ends with an argument.
    """
    groups: list[list[str]] = []
    for word in arguments:
        follows_a_flag = bool(groups) and FLAG.match(groups[-1][0])
        if FLAG.match(word):
            groups.append(word.split("=", 1))
        elif follows_a_flag and (len(groups[-1]) == 1 or NUMBER.fullmatch(word)):
            groups[-1].append(word)
        else:
            groups.append([word])
    return groups


def _without_output(words: list[str], outputs: Collection[str]) -> list[str]:
    """Return a flag or an assignment without its value, if that names what the job writes.

    The name stays, since `--compile results/` may be a switch and then an argument.
    """
    if words[-1].rpartition("=")[2] not in outputs:
        return words
    return [words[0].partition("=")[0]]


def _name_of(word: str) -> str | None:
    """Return the plain name in `--max-steps` or `trainer.max_steps=9`, or None for a positional argument."""
    if FLAG.match(word):
        return _plain(word)
    assignment = ASSIGNMENT.match(word)
    return _plain(assignment[1]) if assignment else None


def _plain(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def _is_a_setting_of_the_model(name: str) -> bool:
    """Return whether a dotted name, such as `lora.rank` or `diffusion.steps`, only looks like a harmless one."""
    group, _, last_name = name.rpartition(".")
    is_ambiguous = last_name in ("rank", "steps", "iters", "iterations", "nodes", "num_nodes", "tasks", "num_tasks")
    return is_ambiguous and bool(group) and not re.search(r"train|dist|launch|run", group)

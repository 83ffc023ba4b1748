"""Gives each of a timing table's columns its role, and chooses those with the figures."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scaling.errors import UsageError
from scaling.importers.tables import shape
from scaling.importers.tables.headers import MEASURES, NAMING, RATIOS, ROLES, SECONDS, TIMES, meaning_of, words_of
from scaling.importers.tables.values import MISSING, Column
from scaling.sheets.grid import MOST_COLUMNS

UNDERSTOOD = {role: f"the {role.replace('_', ' ')}" for role in ROLES} | {
    "gpus": "the count",
    "samples_per_s": "the rate of all GPUs together",
    "samples_per_s_per_gpu": "the rate of each GPU",
    "seconds": "the time",
    "efficiency": "a check on the speedups",
    "step_seconds": "the time of a step",
    "steps_per_s": "the rate of steps",
    "batch_size": "the batch of each GPU",
    "sync_seconds": "the part of a step spent waiting for the all-reduce",
}
# MLflow's own columns: a run's length includes its start, and its name is made up.
OF_MLFLOW = r"Models|Dataset|(?i:duration|(run )?name|user|source \w+|experiment_id|artifact_uri|(tags|mlflow)\..*)"


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The user's word, which overrules what the file suggests."""

    columns: Mapping[str, str] = field(default_factory=dict)  # a role by header, or by "*" for those with none
    scaling: str | None = None  # "weak" or "strong"
    time_unit_s: float | None = None
    decimal_mark: str | None = None
    sheet: str | None = None
    gpus_per_node: int | None = None
    comparing: bool = False  # hardware may stand in the place of a count

    def role_of(self, header: str) -> str | None:
        return next((role for name, role in self.columns.items() if _is_same(name, header)), None)


def _is_same(name: str, other: str) -> bool:
    return name.casefold().split() == other.casefold().split()


def is_header(cells: list[str], options: TableOptions, needed: Sequence[str] = MEASURES) -> bool:
    roles = {options.role_of(cell) or meaning_of(cell).role for cell in cells[:MOST_COLUMNS] if cell}
    has_count = roles.intersection(("gpus", "nodes", *NAMING * options.comparing))
    return bool((has_count and {*roles, options.role_of("*")} & {*needed}) or shape.counts_in(cells[:MOST_COLUMNS]))


def with_roles(columns: Sequence[Column], options: TableOptions) -> list[Column]:
    names, path = [column.name for column in columns], columns[0].sheet.path
    for name in (name for name in options.columns if not any(_is_same(name, own) for own in (*names, "*"))):
        raise UsageError(f"--column names {name!r}, and {path} has: {', '.join(names):.300}.")
    is_export = shape.is_export(names)
    columns, settled = [_with_role(column, options, is_export) for column in columns], list[Column]()
    counters = sum(column.role in ("gpus", "gpus_per_node") for column in columns)
    # A role that the user gave a column is that column's alone.
    taken = {column.role for column in columns if column.stated} - {*NAMING, "ignore"}
    taken |= {*MEASURES, *RATIOS} if taken.intersection(MEASURES) else set()
    for one in columns:
        words, role = "" if one.stated else words_of(one.name), one.role
        are_models = words == "gpu" and not any(re.match(r"\d\d?(?!\d)", cell) for cell in one.cells)  # A100, or 4090
        if words == "gpu" and (counters > 1 or (options.comparing and are_models)):
            one = one.taken_as("hardware")
        elif words and (role in taken or (role == "gpus" and counters > 1 and "workers" in words)):
            one = one.taken_as("setting" if "workers" in words else "ignore")
        settled += shape.with_plain_counts(one, columns) if one.role == "gpus" else [one]
    return settled


def _with_role(column: Column, options: TableOptions, is_export: bool) -> Column:
    own, words = meaning_of(column.name), words_of(column.name)
    given = [cell for cell in column.cells[:100] if not MISSING.fullmatch(cell)]
    suffixes = {meaning_of(re.sub(r"^[^a-zA-Z]*\d[kM]? ?", "", cell)) for cell in given if re.match(r"~?\d", cell)}
    is_metric = own.role == "unknown" and (words.startswith("metrics") or any(re.search(r"\.\d{3}", c) for c in given))
    if is_export and (is_metric or re.fullmatch(OF_MLFLOW, column.name)):
        own = own._replace(role="ignore")
    elif own.role == "unknown" and len(suffixes) == 1 and "samples" in (unit := suffixes.pop()).role:  # 938 img/s
        own = unit._replace(variant=column.name)
    elif own.role in RATIOS and given and not re.search(r"\d", "".join(given)):  # "scaling" may say weak or strong
        own = own._replace(role="unknown")
    elif own.role == "speedup" and own.variant and len(given) == len(column.cells[:100]):  # over another variant?
        own = own if any(re.fullmatch(r"x?1(00|\.0+)? ?[x%]?", cell) for cell in given) else own._replace(role="ignore")
    if role := options.role_of(column.name) or (options.role_of("*") if own.role == "unknown" else None):
        units = [SECONDS[word] for word in words.split() if role in TIMES and word in SECONDS]
        own = own._replace(role=role, unit=units[0] if units else own.unit if own.role[:7] == role[:7] else None)
    if options.time_unit_s and own.role in TIMES and not (own.role == "sync_seconds" and own.unit):
        own = own._replace(unit=options.time_unit_s)
    return column._replace(meaning=own, stated=bool(role))


def the_one(columns: Sequence[Column], *roles: str) -> Column | None:
    found = [column for column in columns if column.role in roles and any(column.cells)]
    if len({column.name.casefold() for column in found}) < len(found):
        raise UsageError(f"{found[0].sheet.path} has two columns named {found[-1].name}. Keep one.")
    found = [column for column in found if column.name.removeprefix("params.").casefold() in roles] or found
    if len(found) > 1:
        cause = f"{found[0].name!r} and {found[1].name!r} could each be {UNDERSTOOD[found[0].role]}"
        raise UsageError(f"{found[0].sheet.path}: {cause}. Choose, as with --column '{found[0].name}={found[0].role}'.")
    return found[0] if found else None


def has_exact_name(column: Column) -> bool:
    return column.name.removeprefix("metrics.").casefold() == column.role in ("samples_per_s", "seconds", "speedup")


def figure_columns(columns: Sequence[Column], options: TableOptions) -> dict[str, Column]:
    """By variant, which is empty where there is one column."""

    def rank(one: Column) -> tuple[bool, bool, bool, int]:
        place = MEASURES.index(one.role)
        return place > 2 or not has_exact_name(one), place > 2, bool(one.meaning.variant) > one.stated, place

    roles = [role for role in MEASURES if role != "speedup" or not options.comparing]
    candidates = [column for column in columns if column.role in roles and any(column.cells)]
    for best in sorted(set(map(rank, candidates))):
        found = [column for column in candidates if rank(column) == best]
        by_variant = {column.meaning.variant or column.name * column.stated: column for column in found}
        if len(by_variant) == len(found) > 1:
            return by_variant
        if not best[2] or "samples" in found[0].role or len(found) > 1:  # "queue time" alone is not the training's
            return {"": the_one(found, found[0].role) or found[0]}
    path = columns[0].sheet.path
    if any(column.role == "speedup" for column in columns) and options.comparing:
        raise UsageError(f"{path} has only speedups, which cannot be set beside other hardware. Give times or rates.")
    others = ", ".join(column.name for column in columns if column.role in ("unknown", "ignore"))
    way_out = "Say --column NAME=samples_per_s, =seconds or =speedup, with '*' for all columns that are not understood"
    raise UsageError(f"{path} has no column that is surely a rate, a time or a speedup ({others:.200}). {way_out}.")

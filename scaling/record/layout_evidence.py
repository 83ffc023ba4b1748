"""What each rank of a script shows of its layout, and the layout that all ranks' evidence settles."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from scaling.errors import UsageError
from scaling.record.layout import KINDS, Layout
from scaling.record.result import WorkloadFacts

MIN_DIGESTS = 2  # One batch does not show whether a rank goes through a data set.

Group = frozenset[int]  # of ranks


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What one rank has seen in its first steps. Each list of ranks holds only the rank's direct partners."""

    groups: dict[str, list[int]] = field(default_factory=dict)  # by the KINDS that its meshes or its framework show
    stage: int = 0
    micro_batches: int | None = None
    cuts_sequence: bool = False  # It is known to give its model only a part of each sequence.
    gradient_ranks: int = 1  # that DDP, FSDP or the like joins it with, itself included
    cp_shares_weights: bool = False  # Its context-parallel partners are among those.

    # What its collectives show beyond `groups`.
    transfer_peers: list[int] = field(default_factory=list)  # that it sends to or receives from
    activation_peers: list[int] = field(default_factory=list)  # in the collectives of its forward pass
    sums_activations: bool = False  # One of those is a reduction, as in tensor parallelism.
    peers_share_weights: bool = False  # All these peers are among its `gradient_ranks`.
    takes_activations: bool = False  # Its model's input needs a gradient.
    may_hide_more: bool = False  # It has meshes, groups or collectives whose use is not known.

    digests: list[str] = field(default_factory=list)  # of its first batches
    digests_are_of_input: bool = True  # Otherwise they are of the loader's batches, which the script may cut up.

    # The weights of its own stages, with all their tensor-parallel parts. None if those cannot be told.
    parameters: int | None = None
    frozen_parameters: int = 0
    expert_parameters: int = 0  # of `parameters`, in experts that only this rank of its "ep" group holds

    @property
    def is_plain(self) -> bool:
        """Return whether nothing suggests that this rank works on the same samples as another."""
        return not (self.groups.keys() - {"ep"} or self.transfer_peers or self.activation_peers)


@dataclass(frozen=True)
class Settled:
    """A launch's layout, as all its ranks' evidence gives it."""

    layouts: list[Layout]  # by rank
    is_synchronised: bool  # There is one replica, or DDP, FSDP or the like joins them all.
    parameters: int | None  # of the whole model
    frozen_parameters: int

    def applied_to(self, workload: WorkloadFacts, rank: int, averages_every: int | None) -> WorkloadFacts:
        """Return what a rank saw of its script, with its layout and with the sizes of the whole model and sample."""
        script = workload.script
        assert script
        layout = self.layouts[rank]
        sample_shape = None
        if script.sample_shape and layout.sequence_parts:
            sample_shape = list(script.sample_shape)
            sample_shape[0] *= layout.sequence_parts
        script = dataclasses.replace(script, layout=layout, sample_shape=sample_shape, averages_every=averages_every)
        workload = dataclasses.replace(workload, script=script)
        if self.parameters is None:
            return workload
        return dataclasses.replace(workload, parameters=self.parameters, frozen_parameters=self.frozen_parameters)


def settle(ranks: Sequence[Evidence], stated: int | None, key: str) -> Settled:
    """Return the layout that the ranks' evidence and the user's ranks per replica, `stated`, give together.

    Raise UsageError if they leave it open, or contradict each other. `key` is how the user states the number, up to
    its value.
    """
    stated = min(stated, len(ranks)) if stated else None  # A smaller launch is one replica.
    ranks = _with_tensor_groups(_with_pipelines(ranks))
    sizes = {kind: _common_size(_groups_of(ranks, kind)) for kind in KINDS}
    shown = Layout(tp=sizes["tp"], pp=sizes["pp"], cp=sizes["cp"], ep=sizes["ep"])
    gradient_ranks = min(rank.gradient_ranks for rank in ranks)

    if shown.tp > 1 and _inputs_differ(ranks, _groups_of(ranks, "tp")):
        own_samples = shown.ranks_per_replica // shown.tp
        if stated is None:
            raise UsageError(
                f"The script splits its weights among {shown.tp} ranks, and gives those ranks different inputs. If "
                f"they stand for the same samples, say {key}{shown.ranks_per_replica}. If each rank has samples of its "
                f"own, say {key}{own_samples}."
            )
        if stated == own_samples:  # The split then joins replicas, as FSDP does.
            gradient_ranks *= shown.tp
            shown = dataclasses.replace(shown, tp=1)
            ranks = [dataclasses.replace(rank, groups=rank.groups | {"tp": []}) for rank in ranks]

    layout = _with_stated(shown, ranks, stated, key)
    is_unknown_split = layout.tp > shown.tp or layout.unnamed > 1
    pipeline = [ranks[number] for number in _groups_of(ranks, "pp")[0]]
    parameters = None if is_unknown_split else _whole_parameters(pipeline, layout.ep)

    replicas = _joined_groups([_partners(rank) for rank in ranks])
    layout = dataclasses.replace(
        layout, sequence_parts=_sequence_parts(ranks, layout), knows_parameters=parameters is not None
    )
    cp_is_in_gradient_group = ranks[0].cp_shares_weights or (layout.cp > shown.cp and gradient_ranks > 1)
    joined_ranks = gradient_ranks * layout.ranks_per_replica // (layout.cp if cp_is_in_gradient_group else 1)
    return Settled(
        layouts=_placed(layout, ranks, replicas),
        is_synchronised=joined_ranks >= len(ranks) or layout.ranks_per_replica == len(ranks),
        parameters=parameters,
        frozen_parameters=sum(rank.frozen_parameters for rank in pipeline),
    )


def reads_a_data_set(digests: Sequence[str]) -> bool:
    """Return whether a rank's first batches all differ. A benchmark may feed a few fixed ones over and over."""
    return len(digests) >= MIN_DIGESTS and len(set(digests)) == len(digests)


def _with_pipelines(ranks: Sequence[Evidence]) -> Sequence[Evidence]:
    """Return the evidence with "pp" groups in the place of the transfers, if those form pipelines.

    They do if, among the ranks that send to each other, all but one feed their model an input that needs a gradient.
    """
    groups = _joined_groups([rank.transfer_peers for rank in ranks])
    for group in set(groups):
        first_stages = [number for number in group if not ranks[number].takes_activations]
        if len(group) == 1 or len(first_stages) != 1:
            return ranks
    stages = _stages_along_transfers(ranks)
    return [
        dataclasses.replace(
            rank, groups=rank.groups | {"pp": sorted(group)}, stage=stages.get(number, 1), transfer_peers=[]
        )
        for number, (rank, group) in enumerate(zip(ranks, groups, strict=True))
    ]


def _stages_along_transfers(ranks: Sequence[Evidence]) -> dict[int, int]:
    """Return each rank's stage: its place on a walk from its pipeline's first rank, from peer to peer."""
    stages: dict[int, int] = {}
    for first in (number for number, rank in enumerate(ranks) if not rank.takes_activations):
        walked: list[int] = []
        to_visit = [first]
        while to_visit:
            number = to_visit.pop()
            if number not in walked:
                walked.append(number)
                to_visit += sorted(ranks[number].transfer_peers, reverse=True)
        stages |= {number: stage for stage, number in enumerate(walked)}
    return stages


def _with_tensor_groups(ranks: Sequence[Evidence]) -> Sequence[Evidence]:
    """Return the evidence with "tp" groups in the place of the collectives on activations, if those show such groups.

    They do if ranks with weights of their own get the same batches, and add up their activations.
    """
    if not all(rank.sums_activations and not rank.peers_share_weights for rank in ranks):
        return ranks
    partners = [[*rank.activation_peers, *rank.groups.get("tp", [])] for rank in ranks]
    if not _inputs_are_equal(ranks, _joined_groups(partners)):
        return ranks
    return [
        dataclasses.replace(rank, groups=rank.groups | {"tp": peers}, activation_peers=[], parameters=None)
        for rank, peers in zip(ranks, partners, strict=True)
    ]


def _with_stated(shown: Layout, ranks: Sequence[Evidence], stated: int | None, key: str) -> Layout:
    """Return the layout that the job shows, with any further factor that the user has stated."""
    has_unexplained_traffic = any(rank.activation_peers or rank.transfer_peers for rank in ranks)
    if stated is None:
        if has_unexplained_traffic:
            raise UsageError(
                "The script's ranks exchange tensors in the forward pass, and neither a device mesh nor their batches "
                f"show which of them work on the same samples. Say how many do with {key}N, or {key}"
                f"{shown.ranks_per_replica} if that traffic is between ranks with samples of their own."
            )
        return shown
    if len(ranks) % stated:
        raise UsageError(f"{key}{stated}, but {len(ranks)} ranks make no whole replicas of that size.")
    further, left_over = divmod(stated, shown.ranks_per_replica)
    is_all_explained = ranks[0].gradient_ranks * shown.ranks_per_replica >= len(ranks)
    may_hide_more = has_unexplained_traffic or any(rank.may_hide_more for rank in ranks)
    if left_over or (further > 1 and is_all_explained and not may_hide_more):
        raise UsageError(
            f"{key}{stated}, but the script shows {shown.label or 'plain data parallelism'}, with "
            f"{shown.ranks_per_replica} rank(s) a replica. Leave it out. Context parallelism shows if its dimension of "
            'the device mesh is named "cp".'
        )
    if further == 1:
        return shown
    if all(rank.peers_share_weights for rank in ranks):  # Ranks with the same weights can only divide the sequence.
        return dataclasses.replace(shown, cp=shown.cp * further)
    has_equal_inputs = _digests_repeat(ranks, shown.tp * further)
    sums_activations = any(rank.sums_activations for rank in ranks)
    has_digests = all(rank.digests and rank.digests_are_of_input for rank in ranks)
    if has_equal_inputs and sums_activations:
        return dataclasses.replace(shown, tp=shown.tp * further)
    if has_digests and not (has_equal_inputs or sums_activations or any(rank.takes_activations for rank in ranks)):
        return dataclasses.replace(shown, cp=shown.cp * further)
    return dataclasses.replace(shown, unnamed=further)


def _sequence_parts(ranks: Sequence[Evidence], layout: Layout) -> int | None:
    """Return into how many parts a sample is cut before the model gets it, or None if nothing shows that."""
    if layout.cp == layout.unnamed == 1:
        return 1
    first_stage = [rank for rank in ranks if rank.stage == 0]
    if layout.unnamed == 1 and all(rank.cuts_sequence for rank in first_stage):
        return layout.cp
    if not all(rank.digests and rank.digests_are_of_input for rank in first_stage):
        return None
    if _digests_repeat(ranks, layout.ranks_per_replica // layout.pp):  # The model itself takes its part.
        return 1 if reads_a_data_set(first_stage[0].digests) or layout.cp == 1 else None
    return layout.cp if layout.unnamed == 1 else None


def _whole_parameters(pipeline: Sequence[Evidence], ep: int) -> int | None:
    """Return the trained parameters of the whole model from one rank of each stage, or None if they are not known."""
    total = 0
    for rank in pipeline:
        if rank.parameters is None:
            return None
        total += rank.parameters + (ep - 1) * rank.expert_parameters
    return total


def _placed(layout: Layout, ranks: Sequence[Evidence], replicas: Sequence[Group]) -> list[Layout]:
    """Return each rank's layout. It names the rank's replica if the groups in `replicas` have the right size."""
    if layout.ranks_per_replica == 1:
        replicas = [frozenset([number]) for number in range(len(ranks))]
    numbers = {group: number for number, group in enumerate(dict.fromkeys(replicas))}
    are_known = all(len(group) == layout.ranks_per_replica for group in numbers)
    return [
        dataclasses.replace(
            layout, replica=numbers[group] if are_known else None, stage=rank.stage, micro_batches=rank.micro_batches
        )
        for rank, group in zip(ranks, replicas, strict=True)
    ]


def _partners(rank: Evidence) -> list[int]:
    """Return the ranks that seem to work on the same samples as this one."""
    partners = [*rank.transfer_peers, *rank.activation_peers]
    for kind, group in rank.groups.items():
        if kind != "ep":
            partners += group
    return partners


def _inputs_differ(ranks: Sequence[Evidence], groups: Iterable[Group]) -> bool:
    """Return whether the first-stage ranks of some group were seen to get different batches."""
    for digests in _digests_by_group(ranks, groups):
        by_step = list(zip(*filter(None, digests), strict=False))
        if by_step and len(set(by_step[-1])) > 1:  # The first step may have begun with a trial input.
            return True
    return False


def _inputs_are_equal(ranks: Sequence[Evidence], groups: Iterable[Group]) -> bool:
    """Return whether the first-stage ranks of every group were seen to go through the same batches."""
    return all(reads_a_data_set(digests[0]) and len(set(digests)) == 1 for digests in _digests_by_group(ranks, groups))


def _digests_by_group(ranks: Sequence[Evidence], groups: Iterable[Group]) -> list[list[tuple[str, ...]]]:
    """Return the digests of the first-stage ranks of each group that has such ranks."""
    by_group = []
    for group in set(groups):
        digests = [tuple(ranks[number].digests) for number in group if ranks[number].stage == 0]
        if digests:
            by_group.append(digests)
    return by_group


def _digests_repeat(ranks: Sequence[Evidence], times: int) -> bool:
    """Return whether each series of batches was given to `times` ranks of the first stage, or to a multiple of that."""
    ranks_by_digests: dict[tuple[str, ...], int] = defaultdict(int)
    for rank in ranks:
        if rank.stage == 0:
            ranks_by_digests[tuple(rank.digests)] += 1
    return all(digests and count % times == 0 for digests, count in ranks_by_digests.items())


def _groups_of(ranks: Sequence[Evidence], kind: str) -> list[Group]:
    """Return each rank's group of that kind of parallelism."""
    return _joined_groups([rank.groups.get(kind, []) for rank in ranks])


def _common_size(groups: Sequence[Group]) -> int:
    """Return the size of all these groups. Raise UsageError if they differ."""
    sizes = sorted({len(group) for group in groups})
    if len(sizes) > 1:
        raise UsageError(
            f"Some of the script's ranks divide their work among {sizes[0]} and others among {sizes[-1]}, so its "
            "replicas cannot be counted. Give your own timings to python -m scaling.summarize as a table."
        )
    return sizes[0]


def _joined_groups(partners: Sequence[Sequence[int]]) -> list[Group]:
    """Return, for each rank, all ranks that a chain of partners leads to: its connected component."""
    groups = [frozenset([number]) for number in range(len(partners))]
    for number, others in enumerate(partners):
        if not all(0 <= other < len(partners) for other in others):
            raise ValueError("a rank names a partner that does not exist")
        if groups[number].issuperset(others):
            continue
        joined = groups[number].union(*(groups[other] for other in others))
        for member in joined:
            groups[member] = joined
    return groups

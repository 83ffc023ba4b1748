"""The sentences of a recommendation: the count to ask for, the request, or why there is none."""

from dataclasses import dataclass

from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.phrases import counted, joined
from scaling.analysis.remarks import Remark
from scaling.analysis.units import duration, rounded
from scaling.record.spec import count_of


@dataclass(frozen=True)
class AskFor(Remark):
    """The recommended count, with the reason for it and what the work takes there."""

    best: Option
    needs: Needs
    device: str | None
    floor: float | None  # The efficiency that a count had to keep.
    has_variants: bool
    is_largest: bool  # No larger count has a figure.

    def text(self) -> str:
        """Return "Ask for N GPUs" with the reason and the figures, and then any warnings about that choice."""
        best = self.best
        text = f"Ask for {count_of(best.gpus or 0, self.device)}"
        if self.has_variants and best.label:
            text += f" with “{best.label}”"
        text += f", the {self._reason()}: {self._figures()}."
        if best.basis not in MEASURED:
            text += f" That is a prediction: check it with gpus={best.gpus} before a long job."
        wants_fastest = not self.needs.deadline_s  # With a deadline, the cheapest count is wanted instead.
        if self.is_largest and wants_fastest:
            text += " No larger count has a figure, and one might do better."
        if best.at_risk:  # These are limits that the estimate keeps, but the slow end of its interval does not.
            text += f" At the slow end of its interval it misses the {joined(best.at_risk, ' and the ')}."
        return text

    def _reason(self) -> str:
        """Return what the count was chosen for, as in "fastest count that keeps the budget"."""
        if self.needs.only_gpus:
            return "count that you stated" if len(self.needs.only_gpus) == 1 else "best of the counts that you stated"
        if self.needs.deadline_s:
            return "cheapest count that meets the deadline"
        limits = []
        if self.floor:
            limits.append(f"an efficiency of {self.floor:.0%}")
        if self.needs.budget or self.needs.max_gpu_hours:
            limits.append("the budget")
        return f"fastest count that keeps {' and '.join(limits)}"

    def _figures(self) -> str:
        """Return the count's efficiency and, as far as they are known, its time, cost and energy."""
        best = self.best
        text = f"{best.efficiency:.0%} efficiency"
        if self.needs.at_batch:  # It is set only under --convergence, which plans by the time to a training target.
            text += " to the target"
        if best.wall_s and best.gpu_hours:
            text += f", {_at_least(best)}{duration(best.wall_s)}, {_device_hours(best.gpu_hours, self.device)}"
        if best.cost:
            text += f", a cost of {_at_least(best)}{best.cost:,.2f}"
        if best.energy_kwh:
            text += f", {rounded(best.energy_kwh)} kWh"
        return text


@dataclass(frozen=True)
class OnlyCount(Remark):
    """Only one count has a figure, so its time is given and nothing is recommended."""

    best: Option
    device: str | None
    has_variants: bool

    def text(self) -> str:
        """Return the sentences that say why no count is recommended, with the time and cost of the only one."""
        best = self.best
        text = (
            f"There is a figure for {count_of(best.gpus or 0, self.device)} alone, so there is no efficiency and no "
            "count to recommend."
        )
        if self.has_variants and best.label:
            text += f" The best variant there is “{best.label}”."
        if best.wall_s and best.gpu_hours:
            text += (
                f" The work takes {_at_least(best)}{duration(best.wall_s)}, or "
                f"{_device_hours(best.gpu_hours, self.device)}."
            )
        if best.cost:
            text += f" It costs {_at_least(best)}{best.cost:,.2f}."
        return text


@dataclass(frozen=True)
class NodeHoursRequest(Remark):
    """The node-hours to ask a computing centre for, with the arithmetic."""

    best: Option
    needs: Needs
    amount: float | None  # The work of one run, where it is the same at every count.
    unit: str

    def text(self) -> str:
        """Return the sentences that derive the node-hours: one run's time, the total, and its uncertainty."""
        best = self.best
        assert best.wall_s and best.node_hours
        sentences = []
        if self.amount:
            steps_s = best.wall_s - (best.overhead_s or 0.0)
            rate = f"{rounded(self.amount / steps_s, 5)} {self.unit}/s"
            sentences.append(
                f"One run of {self.amount:,.0f} {self.unit} at {rate} takes {rounded(steps_s / 3600, 5)} h."
            )
        if best.overhead_s:
            sentences.append(f"Start-up and pauses add {duration(best.overhead_s)} to a run.")
        sentences.append(self._arithmetic())
        if best.basis not in MEASURED:
            sentences.append("The rate is predicted.")
        if best.wall_interval_s:
            _, slowest_s = best.wall_interval_s
            node_hours = best.node_hours * slowest_s / best.wall_s
            sentences.append(f"At the slow end of its interval, that is {rounded(node_hours, 4)} node-hours.")
        return " ".join(sentences)

    def _arithmetic(self) -> str:
        """Return the sentence that multiplies the nodes, hours, runs and margin into node-hours."""
        best = self.best
        needs = self.needs
        assert best.nodes and best.wall_s and best.node_hours
        factors = [counted(best.nodes, "node"), f"{rounded(best.wall_s / 3600, 5)} h", counted(needs.runs or 1, "run")]
        if needs.margin:
            factors.append(f"{1 + needs.margin:.4g} for a margin of {100 * needs.margin:.4g}%")
        text = " \N{MULTIPLICATION SIGN} ".join(factors)
        text += f" = {_at_least(best)}{rounded(best.node_hours, 4)} node-hours"
        if best.cost:  # That is one run's cost. `needs.times` is the number of runs, with the margin on top.
            text += f", at a cost of {_at_least(best)}{best.cost * needs.times:,.2f} for the GPUs in use"
        return f"{text}."


@dataclass(frozen=True)
class NoNodeHours(Remark):
    """Node-hours were asked for, but the number of GPUs in a node is not known."""

    def text(self) -> str:
        return "Node-hours need the size of a node. Give it with --gpus-per-node."


@dataclass(frozen=True)
class NotAhead(Remark):
    """A variant is predicted to lead, but not clearly enough to outweigh that it was measured to be slower."""

    option: Option
    device: str | None

    def text(self) -> str:
        return (
            f"“{self.option.label}” was the slower where it was measured, so its predicted lead on "
            f"{count_of(self.option.gpus or 0, self.device)} is not relied on"
        )


@dataclass(frozen=True)
class NoneEfficient(Remark):
    """No count keeps the minimum efficiency, and there are no times with which to say more."""

    def text(self) -> str:
        return "Nothing fits: no count keeps the efficiency floor."


@dataclass(frozen=True)
class NoneFits(Remark):
    """No count keeps the limits. It names the fastest and the cheapest, with what they miss."""

    largest_gpus: int | None
    fastest: Option
    cheapest: Option
    device: str | None
    has_variants: bool

    def text(self) -> str:
        text = f"Nothing fits, up to {self.largest_gpus}. The fastest, {self._misfit(self.fastest)}."
        if self.cheapest != self.fastest:
            text += f" The cheapest, {self._misfit(self.cheapest)}."
        return text

    def _misfit(self, option: Option) -> str:
        """Return the option's count, what it takes, and the limits that it misses."""
        assert option.gpus and option.wall_s and option.gpu_hours
        count = count_of(option.gpus, self.device)
        if self.has_variants and option.label:
            count += f" with “{option.label}”"
        cost = f"costs {option.cost:,.2f}" if option.cost else _device_hours(option.gpu_hours, self.device)
        return (
            f"{count}, takes {_at_least(option)}{duration(option.wall_s)} and {cost}, and misses the "
            f"{joined(option.misses, ' and the ')}"
        )


def _at_least(option: Option) -> str:
    """Return "at least " if the option's time and cost are lower bounds, and otherwise an empty string.

    They are lower bounds if they leave out something unknown, such as the start-up or the pauses.
    """
    return "at least " if option.leaves_out else ""


def _device_hours(hours: float, device: str | None) -> str:
    """Return the amount as GPU-hours or, for CPU ranks, as rank-hours."""
    unit = "rank-hours" if device == "cpu" else "GPU-hours"
    return f"{rounded(hours)} {unit}"


@dataclass(frozen=True)
class StatedCaveat(Remark):
    """A caveat on a plan's input, as it is printed beside the recommendation."""

    caveat: Remark
    label: str | None  # The label of the curve that it is about, if the plan has several.
    overturns: bool  # Another count would be recommended if the caveat proved true.

    def text(self) -> str:
        text = "Caveat"
        if self.label:
            text += f" about “{self.label}”"
        if self.overturns:
            text += ", which could change the answer"
        return f"{text}: {self.caveat.text()}"


@dataclass(frozen=True)
class Withheld(Remark):
    """No count is recommended, because a caveat on the measurements could change the answer."""

    def text(self) -> str:
        return "No count is recommended until the caveat below is settled."

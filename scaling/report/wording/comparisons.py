"""The words for the notes on a comparison."""

from scaling.analysis.findings.codes import Code, Note

WORDS: dict[Code, str] = {
    Note.OF_SOURCE: "{source}: {note}",
    Note.UNNAMED_WORK: "a table that names no workload was taken to time [{workload}][the same work{unknown:if}]",
    Note.NO_REFERENCE: "{reference} did not run {workload}, which therefore has no ratios",
    Note.DIFFERS: "{source} differs from {other} in {fields:against}",
    Note.NO_PRICES: "a cost needs your prices for an hour, as with --price {example}",
    Note.UNPRICED: "there is no price for {names:semicolons}, which therefore cannot be named cheapest",
    Note.ONE_SIDED: "an interval needs two launches or rows on each side",
    Note.PAIR: (
        "{after} runs {workload} at {ratio:.3f} times the throughput of {before} ([{low:.3f} to {high:.3f}][no "
        "interval: add launches{alone:if}])"
    ),
    Note.DOUBTED_PAIR: "{after} against {before} on {workload}, since a doubt could change it: {doubt}",
    Note.SPOILT_PAIRS: (
        "what is undecided or unpaired, since launches of {source} shared their devices and were left out. Run it "
        "again with resume=true"
    ),
    Note.UNPAIRED: "{workload} on {hardware} has no counterpart",
}

"""The command line of `doctor`: arguments in, text out."""

from scaling.console import stdout

HELP = """usage: python -m scaling.doctor [KEY=VALUE...]

Checks torch and torchaudio, the driver, GPUs and cores, the model, the data, the output folder, and an all-reduce over
every node of this allocation. It takes the keys of scaling.run, and exits 1 when a check fails."""


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    from scaling.doctor.checks import checks

    verdicts = []
    for check in () if {"-h", "--help"}.intersection(argv) else checks(argv):
        verdicts.append(check.verdict)
        style = {"note": "yellow", "FAIL": "red"}.get(check.verdict)
        stdout.print(f"{check.verdict:<6}{check.subject}: {check.text}", style=style)
    failures = verdicts.count("FAIL")
    stdout.print(f"{failures} check(s) failed." if failures else "All checks passed." if verdicts else HELP)
    return 1 if failures else 0

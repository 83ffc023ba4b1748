"""The command line of `doctor`: arguments in, text out."""

from scaling.console import stdout

HELP = """usage: python -m scaling.doctor [KEY=VALUE...]

Checks torch and torchaudio, the driver, GPUs and cores, the model, the data, the output folder, and an all-reduce over
every node of this allocation. It takes the keys of scaling.run, and exits 1 when a check fails."""
STYLES = {"note": "yellow", "FAIL": "red"}  # by verdict


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    if "-h" in argv or "--help" in argv:
        stdout.print(HELP)
        return 0
    from scaling.doctor.checks import checks  # Imported late, so that --help does not wait for it.

    verdicts = []
    for check in checks(argv):
        verdicts.append(check.verdict)
        stdout.print(f"{check.verdict:<6}{check.subject}: {check.text}", style=STYLES.get(check.verdict))
    failures = verdicts.count("FAIL")
    if failures:
        stdout.print(f"{failures} check(s) failed.")
        return 1
    stdout.print("All checks passed." if verdicts else HELP)
    return 0

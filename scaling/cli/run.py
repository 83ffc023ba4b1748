"""`python -m scaling.run [-m] KEY=VALUE...`: measure, and end with the table and the plot's path."""

from scaling.config.options import check_without_hardware
from scaling.config.request import read_requests


def main(argv: list[str]) -> int:
    requests = read_requests(argv)
    if not requests:  # --help, or --cfg
        return 0
    check_without_hardware(requests)
    # Imported late, so that --help and a wrong key don't wait for it.
    from scaling.cli.driver import carry_out

    return carry_out(requests, argv)

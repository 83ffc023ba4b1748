"""The command line of `watch`. It imports little, since it stands before a job that is paid for by the second."""

import argparse
import os
import shlex
import sys
import time
from pathlib import Path
from typing import NoReturn

from scaling.config.amounts import read_positive, read_whole
from scaling.console import say
from scaling.errors import UsageError, one_line
from scaling.paths import DEFAULT_OUTPUT_DIR, is_study_name
from scaling.record.audio import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from scaling.record.secrets import clean_text
from scaling.record.watched.log import WatchSettings
from scaling.watch.closing import closing_lines
from scaling.watch.command import exit_as, run_to_its_end
from scaling.watch.session import Session, open_session

EXAMPLE = "python -m scaling.watch -- torchrun --nproc-per-node 4 train.py"
MAX_BATCH_DIM = 8
OTHER_OUTPUT_DIR = Path("scaling-outputs")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise argparse's message as a UsageError, instead of printing it and exiting."""
        raise UsageError(f"{message.removeprefix('argument ').rstrip('.')}. See --help.")


def main(argv: list[str]) -> int:
    """Run the user's command with the watching switched on, and return its exit code. Or print the lines of --env."""
    flags = _parser().parse_args(argv)
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    if flags.env and command:
        raise UsageError("--env prints lines for a batch script, and runs nothing. Leave it or the command out.")
    if not flags.env and not command:
        raise UsageError(f"Put the command to watch after --, as in: {EXAMPLE}")
    if not is_study_name(flags.study):
        raise UsageError("--study must be a plain folder name, such as a100-run2. Choose its place with --output-dir.")
    study_dir = _output_dir(flags.output_dir, command) / flags.study
    session = _try_to_open(study_dir, _settings(flags))
    if flags.env:
        sys.stdout.write(session.export_lines() if session else "")
        return 0

    environment = session.added_to(os.environ) if session else dict(os.environ)
    started_unix_s = time.time()
    try:
        exit_code = run_to_its_end(command, environment)
    except OSError as error:  # A shell would exit with the same codes.
        say(f"Error: {shlex.quote(clean_text(command[0]))} cannot be run: {error.strerror}.")
        return 127 if isinstance(error, FileNotFoundError) else 126
    if session:
        _close(session, command, started_unix_s)
    return exit_as(exit_code)


def _output_dir(asked: str | None, command: list[str]) -> Path:
    """Return the folder for studies. The usual one is avoided if the job names it, since it may need that empty."""
    if asked:
        return Path(os.path.expanduser(asked)).absolute()  # noqa: PTH111 (it never raises)
    values = {os.path.abspath(word.rpartition("=")[2]) for word in command}  # noqa: PTH100 (it also resolves "..")
    usual = DEFAULT_OUTPUT_DIR.absolute()
    return OTHER_OUTPUT_DIR.absolute() if str(usual) in values else usual


def _try_to_open(study_dir: Path, settings: WatchSettings) -> Session | None:
    """Prepare the study for a job. If that fails, say why and return None, since the job must run all the same."""
    try:
        return open_session(study_dir, settings)
    except OSError as error:
        reason = f"{study_dir} cannot be written: {error.strerror}"
    except Exception as error:
        reason = str(error).rstrip(".") if isinstance(error, UsageError) else one_line(error)
    say(f"scaling.watch: not recording, since {reason}. The job goes on.")
    return None


def _close(session: Session, command: list[str], started_unix_s: float) -> None:
    """Note that the command has exited, and say what was recorded. No fault in that changes the exit code."""
    try:
        session.note_exit()
        for line in closing_lines(session, command, started_unix_s):
            say(f"scaling.watch: {line}")
    except Exception:  # as when standard error is closed
        return


def _settings(flags: argparse.Namespace) -> WatchSettings:
    """Return the flags that go with each job, after checking them."""
    per_sample = {}
    for unit in ("tokens", "flops", "audio_s"):
        text = getattr(flags, f"{unit}_per_sample")
        if text is not None:
            per_sample[unit] = 0.0 if text == "0" else read_positive(text)
    return WatchSettings(
        label=clean_text(flags.label) if flags.label else None,
        batch_size=None if flags.batch_size is None else read_whole(flags.batch_size),
        batch_dim=flags.batch_dim,
        ranks_per_replica=None if flags.ranks_per_replica is None else read_whole(flags.ranks_per_replica),
        per_sample=per_sample,
        sample_rate=None if flags.sample_rate is None else _read_sample_rate(flags.sample_rate),
        ignored=sorted({name.strip() for names in flags.ignore for name in names.split(",")}),
    )


def _read_sample_rate(text: str) -> int:
    """Return the value of --sample-rate. Raise UsageError if it is no plausible rate in Hz."""
    rate = read_whole(text)
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise UsageError(f"--sample-rate {rate}: it is in Hz, from {MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,}.")
    return rate


def _parser() -> _Parser:
    """Return the parser of the arguments of `watch`."""
    parser = _Parser(
        prog="python -m scaling.watch",
        usage="%(prog)s [FLAGS] -- COMMAND...\n       %(prog)s [FLAGS] --env",
        description="Runs a command as it is, and records each training job inside it as a launch of a study.",
        epilog=f"For example: {EXAMPLE}",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--study", metavar="NAME", default="default", help="jobs at several counts in one study make a curve")
    add("--label", metavar="TEXT", help="the name of the job's curve. Jobs with different labels are never pooled")
    add("--output-dir", metavar="DIR", help="default: outputs. Every node must be able to write to it")
    add("--env", action="store_true", help="print the export lines that do the same from inside a batch script")
    add("--ignore", metavar="NAMES", action="append", default=[], help="arguments or files in which jobs may differ")
    add("--batch-size", metavar="N", help="samples in a rank's forward pass, where they cannot be seen")
    add("--batch-dim", metavar="N", type=int, choices=range(MAX_BATCH_DIM + 1), help="of the model's first input")
    add("--ranks-per-replica", metavar="N", help="that work on the same samples. Default: read from the job")
    add("--tokens-per-sample", metavar="N", help="default: read from the input. 0 says that it is not tokens")
    add("--flops-per-sample", metavar="N", help="of forward and backward, for the MFU")
    add("--audio-s-per-sample", metavar="SECONDS", help="the mean length of a clip, without padding")
    add("--sample-rate", metavar="HZ", help="has the clips measured instead, if the model's input is a waveform")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser

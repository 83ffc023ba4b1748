"""The command line of `ui`: arguments in, text out."""

from pathlib import Path

from scaling.interface.arguments import Parser, new_parser


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    from scaling.ui.server import ui

    flags = _parser().parse_args(argv)
    ui(flags.output_dir, flags.port)
    return 0


def _parser() -> Parser:
    """Return the parser of the arguments of `ui`."""
    parser = new_parser("ui", "Serves the MLflow UI on the runs.")
    parser.add_argument(
        "output_dir", nargs="?", type=Path, help="a study, or the folder with mlflow.db (default: the study last run)"
    )
    parser.add_argument("--port", type=int, help="default: the first free one from 5000")
    return parser

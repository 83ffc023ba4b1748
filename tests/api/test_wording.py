"""An API caller's errors name keywords, and leave the user's own text alone."""

import dataclasses

import pytest

from scaling.api.keywords import TuneKeywords
from scaling.api.wording import with_keywords
from scaling.plan.api import PlanArguments

KEYWORDS = [*(field.name for field in dataclasses.fields(PlanArguments)), *TuneKeywords.__annotations__]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--min-efficiency: '2' is no share.", "min_efficiency: '2' is no share."),
        ("Say --gpus-per-node 8.", "Say gpus_per_node=8."),
        ("--budget is money, and needs --price.", "`budget` is money, and needs `price`."),
        ("A study's folder goes to --link, as a table's does.", "A study's folder goes to `link`, as a table's does."),
        ("Say --skip-lines 3,7- if so, or --time-unit min.", 'Say skip_lines="3,7-" if so, or time_unit="min".'),
        ("Add --counts N,N,N, or --counts N,N,... here.", "Add counts=[N, N, N], or counts=[N, N, ...] here."),
        (
            "Say --column 'n gpu=gpus' --column=-x=ignore --scaling weak.",
            'Say column={"n gpu": "gpus", "-x": "ignore"}, scaling="weak".',
        ),
        ("--column names 'n', which t.csv lacks.", "`column` names 'n', which t.csv lacks."),
        ("Choose it, as with --sheet 'Run 2'.", 'Choose it, as with sheet="Run 2".'),
        ("As in --try workers=2,4,8.", 'As in also=["workers=2,4,8"].'),
        ("--curve my net fits 2 curves.", 'curve="my net" fits 2 curves.'),
        ("There is no key x. See --help.", "There is no key x. See python -m scaling.run --help."),
    ],
)
def test_a_flag_becomes_a_keyword(message, expected):
    assert with_keywords(message, KEYWORDS, {"curve": "my net"}) == expected


@pytest.mark.parametrize(
    "message",
    [
        '"train.py --batch-size 32" does not tell it.',
        "Choose from 1: train.py --batch-size 32; 2: train.py --batch-size 64.",
        "The script refuses --lr 0.1 and --gpus-total 2.",
        "The script refuses --budget 5.",
        "Run python -m scaling.summarize STUDY_DIR --out DIR",
    ],
)
def test_the_users_text_and_shell_commands_keep_their_flags(message):
    assert with_keywords(message, KEYWORDS, {"overrides": ["model.command='train.py --budget 5'"]}) == message

"""The one declaration of `plan`'s flags, as the API's keywords and as a stored request."""

import inspect
import json
from pathlib import Path

from scaling.analysis.forecast.options import Pause
from scaling.config.flags import TABLE_KEYWORDS
from scaling.plan.api import PlanArguments
from scaling.plan.flags import FLAGS, PlanFlags, read_flags


def test_the_signature_has_every_flag_and_every_keyword_for_tables():
    source, *keywords = inspect.signature(PlanArguments).parameters
    assert source == "source"
    assert set(keywords) == FLAGS.keys() | TABLE_KEYWORDS


def test_a_stored_request_gives_the_same_flags_from_any_folder():
    flags = PlanFlags(gpus=[16, 32], tokens="300B", pause="90s/2000", link="all_reduce.log", out="report")
    stored = json.loads(json.dumps(flags.as_stored()))
    log = Path("all_reduce.log").absolute()
    assert stored == {"gpus": "16,32", "tokens": "300B", "pause": ["90s/2000"], "link": [str(log)]}
    again = read_flags(stored)
    assert (again.gpus, again.tokens, again.link) == ([16, 32], 300e9, [log])
    assert again.needs().pauses == [Pause(90, every_steps=2000)]

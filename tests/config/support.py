"""Made-up machines, and the launches that a request comes to on one."""

from functools import partial

from scaling.config.hardware import shape_in
from scaling.config.request import read_requests
from scaling.config.specs import plan_studies
from scaling.execution.here import settle_all
from scaling.execution.place import Place
from scaling.record.machine import Gpu, Machine
from scaling.record.work import numbered

LAPTOP = Machine([], 4, "Made-up CPU")
SERVER = Machine([Gpu("Made-up Ampere", 8)] * 6, 48, "Made-up CPU")
OLD_SERVER = Machine([Gpu("Made-up Volta", 7)] * 2, 4, "Made-up CPU")


def plan(machine, *overrides):
    place = machine if isinstance(machine, Place) else Place([machine])
    (study,) = plan_studies(read_requests(["data.utterances=4", *overrides]), partial(shape_in, place))
    return settle_all(numbered(study.drafts, study.earlier), place, study.folder)

"""The one way to submit: check the login node, show the jobs' cost, submit them, and follow them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from scaling.config.hardware import Shape, shape_on
from scaling.config.request import Request
from scaling.console import always_shown, say, tell, warn
from scaling.errors import Interrupted
from scaling.execution import submit
from scaling.execution.follow import follow
from scaling.execution.place import Place
from scaling.execution.schedulers.protocol import Queue
from scaling.rank.probes.cuda_build import login_node_warning
from scaling.record.jobs import Job
from scaling.record.spec import Spec

Groups = Sequence[Sequence[Spec]]  # the launches of each of a study's jobs


class Submission:
    """The jobs of one command. Call `preview` for each study, `submit` once, and `follow` to wait for a study."""

    def __init__(self, queue: Queue, login_node: Place, request: Request) -> None:
        submit.check_model(login_node, request.cluster.site)
        self.partition = submit.look_at_partition(queue, request.cluster.site, dry_run=request.dry_run)
        self.jobs: dict[Path, list[Job]] = {}  # by study, once they are submitted
        self._queue = queue
        self._login_machine = login_node.machines[0]
        self._dry_run = request.dry_run
        self._has_checked_driver = request.cluster.runtime.is_foreign  # A site's own torch is taken to suit its driver.

    def shape_of(self, request: Request) -> Shape:
        """Return the device and the ranks per node that a request gets on the partition's nodes."""
        return shape_on(self.partition, request)

    def preview(self, study_dir: Path, groups: Groups) -> None:
        """Print a study's jobs and what they can cost. Raise UsageError if the scheduler would refuse any."""
        if any(spec.device == "cuda" for group in groups for spec in group):
            self._warn_about_driver()
        submit.show_jobs(study_dir, groups, self.partition, dry_run=self._dry_run)

    @always_shown()
    def submit(self, groups_by_study: Mapping[Path, Groups]) -> None:
        """Submit a job for each group of launches, and print how to watch and cancel them."""
        for study_dir, groups in groups_by_study.items():
            self.jobs[study_dir] = [submit.submit_job(study_dir, group, self.partition) for group in groups]
        if jobs := self._all_jobs():
            tell(f"To watch: {self._queue.watch_command(jobs)}\nTo cancel: {self._queue.cancel_command(jobs)}")

    def follow(self, study_dir: Path) -> None:
        """Wait until a study's jobs have ended. After a signal, say how to cancel them, and raise Interrupted."""
        try:
            follow(self._queue, study_dir, self.jobs[study_dir])
        except Interrupted:
            if jobs := self._all_jobs():
                with always_shown():
                    say(f"The jobs go on. To cancel them: {self._queue.cancel_command(jobs)}")
            raise

    def _all_jobs(self) -> list[Job]:
        return [job for jobs in self.jobs.values() for job in jobs]

    def _warn_about_driver(self) -> None:
        """Warn, once, if the installed torch may be unable to use the GPUs of the compute nodes."""
        machine = self._login_machine
        if self._has_checked_driver or not machine.build:
            return
        self._has_checked_driver = True
        if warning := login_node_warning(machine.build, machine.driver):
            warn(warning)

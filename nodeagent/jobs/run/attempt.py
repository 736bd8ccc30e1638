"""This node's part of each attempt: a checkpoint's restore, the program, and the last commit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from nodeagent.config import Config
from nodeagent.errors import NodeAgentError
from nodeagent.jobs import run_variables
from nodeagent.jobs.checkpoints.service import CheckpointService
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.run import offers
from nodeagent.jobs.run.program import OnEnd, Program
from nodeagent.jobs.run.registry_io import TimedCallback
from nodeagent.model.node import Member, Spare
from nodeagent.model.run import Cause, Fault, Run, RunState, Spec


class _Stage(Enum):
    RESTORING = auto()
    RUNNING = auto()
    ENDING = auto()
    COMMITTING = auto()
    OVER = auto()


@dataclass
class _Attempt:
    run: Run
    rank: int
    node: Member | Spare
    before_launch: Callable[[], None]
    on_end: OnEnd
    on_gone: Callable[[], None]
    stage: _Stage = _Stage.RESTORING
    succeeded: bool = False
    may_commit: bool = True


class Attempts:
    """Every method, and every callback that it is given, runs on the supervisor's own thread."""

    def __init__(
        self,
        spec: Spec,
        argv: Sequence[str],
        config: Config,
        node: Member | Spare,
        program: Program,
        identity: Identity,
        lock: int,
        post: Callable[[TimedCallback], None],
    ) -> None:
        self._argv, self._config, self._program = argv, config, program
        self._lock, self._post = lock, post
        self._current: _Attempt | None = None
        self._checkpoints = (
            CheckpointService(config.settings, node, identity) if spec.checkpoints else None
        )
        self.ports = (self._checkpoints.port,) if self._checkpoints else ()
        self.saved = self._checkpoints.saved if self._checkpoints and not spec.fresh else None

    @property
    def is_running(self) -> bool:
        return self._current is not None and self._current.stage == _Stage.RUNNING

    def follow(self, run: Run) -> None:
        if self._checkpoints:
            self._checkpoints.follow(run)
        if run.state == RunState.STOPPING and run.incidents[-1].cause.is_a_dropout:
            self._give_up_committing()  # A part of the save has gone with its node.

    def start(
        self,
        run: Run,
        rank: int,
        node: Member | Spare,
        before_launch: Callable[[], None],
        on_end: OnEnd,
        on_gone: Callable[[], None],
    ) -> None:
        attempt = self._current = _Attempt(run, rank, node, before_launch, on_end, on_gone)
        if self._checkpoints:
            self._checkpoints.restore(
                run, lambda found: self._post(lambda _: self._launch(attempt, found))
            )
        else:
            self._launch(attempt, None)

    def stop(self, stop_program: Callable[[], None]) -> None:
        if (attempt := self._current) and attempt.stage == _Stage.RESTORING:
            self._finish(attempt)
        else:
            stop_program()

    def kill(self) -> None:
        self._give_up_committing()
        self.stop(self._program.kill)

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()

    def _launch(self, attempt: _Attempt, resume_from: str | Fault | None) -> None:
        if attempt.stage != _Stage.RESTORING:
            return
        if isinstance(resume_from, Fault):
            attempt.on_end(1, resume_from)
            self._finish(attempt)
            return
        variables = {
            run_variables.CHECKPOINT_DIR: self._checkpoints.folder if self._checkpoints else None,
            run_variables.RESUME_FROM: resume_from,
        }
        attempt.before_launch()
        attempt.stage = _Stage.RUNNING
        try:
            self._program.start(
                self._argv,
                offers.launches(attempt.run, attempt.rank, attempt.node, self._config),
                attempt.run,
                attempt.rank,
                lock=[self._lock],
                variables=variables,
                on_end=lambda *end: self._post(lambda _: self._ended(attempt, *end)),
                on_gone=lambda: self._post(lambda _: self._commit_last_save(attempt)),
            )
        except NodeAgentError as error:
            attempt.on_end(
                error.exit_code, Fault(Cause.CRASHED, f"could not start: {error.message}")
            )
            self._finish(attempt)

    def _ended(self, attempt: _Attempt, exit_code: int, fault: Fault | None) -> None:
        attempt.stage = _Stage.ENDING
        if fault or not self._checkpoints:
            attempt.on_end(exit_code, fault)
        else:
            # Told now, the run would end before its last save is safe.
            attempt.succeeded = True
            self._program.terminate()
            self._program.kill_after(self._config.settings.supervisor.grace)

    def _commit_last_save(self, attempt: _Attempt) -> None:
        if self._checkpoints and attempt.may_commit:
            attempt.stage = _Stage.COMMITTING
            self._checkpoints.flush(lambda: self._post(lambda _: self._finish(attempt)))
        else:
            self._finish(attempt)

    def _give_up_committing(self) -> None:
        if attempt := self._current:
            attempt.may_commit = False
            if attempt.stage == _Stage.COMMITTING:
                self._finish(attempt)

    def _finish(self, attempt: _Attempt) -> None:
        if attempt.stage != _Stage.OVER:
            attempt.stage = _Stage.OVER
            if attempt.succeeded:
                attempt.on_end(0, None)
            self._post(lambda _: attempt.on_gone())

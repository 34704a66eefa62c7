"""Calls a function on many tasks, in this process or in workers, and yields results early."""

import itertools
import math
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any, NamedTuple

from dispersion._conventions import warn_user
from dispersion.tuning.random_state import (
    find_generators,
    get_generator_states,
    reseed_global_generators,
)

type Task = tuple[Any, ...]  # the arguments of one call

# A worker reports after this long, so that an interrupt or a kill loses little finished work.
_MAX_JOB_SECONDS = 0.4
_JOBS_PER_WORKER = 2  # at least, so that slow tasks do not leave the other workers idle
_SHARED_GENERATOR_MESSAGE = (
    "a function draws from a random generator that it did not create. Each worker would repeat the "
    "same draws from its own copy, so n_jobs is ignored. To use workers, create the generator "
    "inside the function, from a seed that belongs to the instance"
)


class WorkerDiedError(RuntimeError):
    """The result of a task whose worker process ended before it returned."""


class _JobReport(NamedTuple):
    """What a worker returns for one job, which is a list of tasks."""

    indices: list[int]  # of all the job's tasks
    results: list[Any]  # of those that finished within `_MAX_JOB_SECONDS`, in order
    seconds: float
    used_copied_generator: bool


def _run_job(function: Callable[..., Any], tasks: dict[int, Task], parent_pid: int) -> _JobReport:
    """Call `function` on `tasks` in a worker, until they end or `_MAX_JOB_SECONDS` have passed.

    `tasks` maps an index to a call's arguments. The report has the finished results, and whether
    they drew from a copy of a random generator of the process `parent_pid`.
    """
    generators = []
    if os.getpid() != parent_pid:
        reseed_global_generators()
        generators = find_generators(tasks)
    states = get_generator_states(generators)
    results = []
    start_time = time.perf_counter()
    for task in tasks.values():
        results.append(function(*task))
        if time.perf_counter() - start_time > _MAX_JOB_SECONDS:
            break
    seconds = time.perf_counter() - start_time
    return _JobReport(list(tasks), results, seconds, get_generator_states(generators) != states)


class Executor:
    """Runs tasks with joblib's `n_jobs`. Results never depend on the number of workers."""

    def __init__(self, n_jobs: int | None) -> None:
        from joblib import effective_n_jobs

        self._n_jobs = n_jobs
        self.worker_count: int = effective_n_jobs(n_jobs)
        self._seconds_per_task = _MAX_JOB_SECONDS
        self._has_worker_died = False
        self._idle_workers: list[Any] = []  # pools of one process each, used after a worker died

    def map(self, function: Callable[..., Any], tasks: Sequence[Task]) -> Iterator[tuple[int, Any]]:
        """Yield `(index, function(*tasks[index]))` for each task, in order of completion.

        The result is a `WorkerDiedError` if the task ended its worker process.
        """
        if self.worker_count == 1:
            return enumerate(itertools.starmap(function, tasks))
        return self._map_in_workers(function, tasks)

    def _map_in_workers(
        self, function: Callable[..., Any], tasks: Sequence[Task]
    ) -> Iterator[tuple[int, Any]]:
        """Yield `(index, result)` for each task from worker processes, as the tasks finish.

        Tasks that a job leaves unfinished are sent again. If a worker has drawn from a copied
        random generator, its results are dropped, and the remaining tasks run in this process.
        """
        pending = dict(enumerate(tasks))
        while pending and self.worker_count > 1:
            run_jobs = self._run_isolated_jobs if self._has_worker_died else self._run_pooled_jobs
            for report in run_jobs(function, dict(pending)):
                if report.used_copied_generator and self.worker_count > 1:
                    warn_user(_SHARED_GENERATOR_MESSAGE)
                    self.worker_count = 1
                if report.used_copied_generator:
                    continue
                for index, result in zip(report.indices, report.results, strict=False):
                    del pending[index]
                    yield index, result
        for index, task in pending.items():
            yield index, function(*task)

    def _split_into_jobs(self, tasks: dict[int, Task]) -> Iterator[dict[int, Task]]:
        """Yield consecutive parts of `tasks`, each sized by the latest measured speed."""
        max_size = math.ceil(len(tasks) / (_JOBS_PER_WORKER * self.worker_count))
        remaining = iter(tasks.items())
        while self.worker_count > 1:
            size = math.ceil(_MAX_JOB_SECONDS / 2 / self._seconds_per_task)
            job = dict(itertools.islice(remaining, min(size, max_size)))
            if not job:
                return
            yield job

    def _run_pooled_jobs(
        self, function: Callable[..., Any], tasks: dict[int, Task]
    ) -> Iterable[_JobReport]:
        """Yield reports from joblib's active backend, until the tasks end or a worker dies.

        A report has the results of `function` on one batch of `tasks`, which are arguments by
        index.
        """
        from joblib import Parallel, delayed

        # Large arrays are shared copy-on-write, since a function may use one as scratch space.
        parallel = Parallel(
            self._n_jobs, return_as="generator_unordered", batch_size=1, mmap_mode="c"
        )
        jobs = self._split_into_jobs(tasks)
        try:
            for report in parallel(delayed(_run_job)(function, job, os.getpid()) for job in jobs):
                self._seconds_per_task = max(report.seconds / len(report.results), 1e-9)
                yield report
        except BrokenExecutor:
            self._has_worker_died = True

    def _run_isolated_jobs(
        self, function: Callable[..., Any], tasks: dict[int, Task]
    ) -> Iterable[_JobReport]:
        """Yield a report for each task, from pools that have one process and one task each.

        A report has the result of `function`, or a `WorkerDiedError`. A shared pool loses all its
        jobs when one worker dies, and does not say which task did it.
        """
        from joblib.externals.loky import ProcessPoolExecutor

        queue = deque(tasks)
        running: dict[Future[_JobReport], tuple[Any, int]] = {}
        try:
            while running or (queue and self.worker_count > 1):
                while queue and len(running) < self.worker_count:
                    worker = (self._idle_workers or [ProcessPoolExecutor(max_workers=1)]).pop()
                    index = queue.popleft()
                    future = worker.submit(_run_job, function, {index: tasks[index]}, os.getpid())
                    running[future] = worker, index
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    worker, index = running.pop(future)
                    try:
                        report = future.result()
                    except BrokenExecutor as error:
                        report = _JobReport([index], [_describe_death(error)], 0.0, False)
                    else:
                        self._idle_workers.append(worker)
                    yield report
        finally:
            for worker, _ in running.values():
                worker.shutdown(wait=False, kill_workers=True)

    def close(self) -> None:
        """End the worker processes that this object started. A later `map` starts new ones."""
        while self._idle_workers:
            self._idle_workers.pop().shutdown()


def _describe_death(error: BrokenExecutor) -> WorkerDiedError:
    """Return an error with the exit code from loky's message, or else with the whole message."""
    exit_code = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
    cause = f"exit code {exit_code[1]}" if exit_code else str(error)
    return WorkerDiedError(f"the worker process died ({cause})")

"""Lend the caller's process to a space's jobs, and give it back as it was."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

from nas_runner.compat.keras_here import keras_here
from nas_runner.errors import UsageError
from nas_runner.jobs.isolation.base import Program
from nas_runner.jobs.isolation.stacks import is_library
from nas_runner.jobs.protocol import Reply
from nas_runner.jobs.runner import Observer, PendingJob, RunJob
from nas_runner.options.backends import VARIABLE


@contextmanager
def foreground(
    program: Program, gpu: str | None, watch: Callable[[PendingJob, object], None], *, post_mortem: bool
) -> Iterator[RunJob]:
    """Give a function that runs a job here. `watch` sees each of its messages."""
    environment = program.environment | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
    with mock.patch.dict(os.environ, environment), chdir(program.directory):
        if (found := keras_here(wanted := environment[VARIABLE])) != wanted:
            raise UsageError(
                f"The trial runs on {wanted}, but this process has imported Keras on {found}. "
                "Use `nas-runner debug` in a terminal, or a new interpreter."
            )
        from nas_runner.worker.adapters.registry import load_space
        from nas_runner.worker.foreground import run_here

        def run(pending: PendingJob, _: Observer | None) -> PendingJob:
            def answer(message: object) -> Reply | None:
                pending.messages.append(message)
                watch(pending, message)
                return pending.answer(message)

            pending.result = run_here(pending.job, answer, post_mortem=post_mortem)
            return pending

        try:
            with _imports_undone():
                yield run
        finally:
            load_space.cache_clear()


@contextmanager
def _imports_undone() -> Iterator[None]:
    """Forget the user's modules afterwards, so that a notebook's next call sees their edits."""
    modules, path, arguments = dict(sys.modules), [*sys.path], [*sys.argv]
    try:
        yield
    finally:
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if module is not modules.get(name) and file and not is_library(Path(file)):
                del sys.modules[name]
        sys.modules.update({name: module for name, module in modules.items() if name not in sys.modules})
        sys.path[:], sys.argv[:] = path, arguments

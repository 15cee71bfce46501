"""Compile programs with the effort that pays, share them between trials, and tell when one is compiled."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

_MOST_CACHED_BYTES = 300e6
# XLA's options for each effort. On a CPU, the quick ones compile two to four times as fast as XLA's own, for a step
# that is up to a quarter slower. The least effort is four times faster again, and its step three times slower.
_QUICK_ON_A_CPU = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
_OPTIONS: dict[tuple[str, str], dict[str, object]] = {
    ("cpu", "least"): {**_QUICK_ON_A_CPU, "xla_backend_optimization_level": 0},
    ("cpu", "quick"): {**_QUICK_ON_A_CPU, "xla_backend_optimization_level": 1},
    ("gpu", "least"): {"xla_gpu_enable_triton_gemm": False},
    ("gpu", "quick"): {"xla_gpu_enable_triton_gemm": False},
}
# The values that each operation computes in all its calls, from which an effort pays for itself.
_WORK_FOR_QUICK, _WORK_FOR_FULL = 5e5, 3e7
_EVENTS = "/jax/core/compile/"


def share_programs_in(folder: Path) -> None:
    """Keep compiled programs for later trials, until the folder is full. JAX's own limit slows each write."""
    if jax.config.jax_compilation_cache_dir not in (None, str(folder)):
        return  # the user has a cache of their own
    size = 0
    with suppress(OSError):
        size = sum(entry.stat().st_size for entry in os.scandir(folder))
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0 if size < _MOST_CACHED_BYTES else float("inf"))


def compiled_for(traced: Any, calls: float | None) -> Callable[..., Any]:
    """Compile a program with the effort that so many calls repay, or with a middling one if their number is not known.

    A rule and not a race, so that a seeded study stays repeatable.
    """
    effort = "quick"
    if calls is not None:
        work = calls * fmean([size for _, size in operations_in(traced.jaxpr.jaxpr)] or [0])
        effort = "least" if work < _WORK_FOR_QUICK else "quick" if work < _WORK_FOR_FULL else "full"
    lowered, options = traced.lower(), _OPTIONS.get((jax.default_backend(), effort), {})
    while True:
        try:
            compiled: Callable[..., Any] = lowered.compile(options or None)
        except jax.errors.JaxRuntimeError as error:
            unknown = [name for name in options if name in str(error)]  # to this version of XLA
            if not unknown:
                raise
            del options[unknown[0]]
        else:
            return compiled


def operations_in(program: Jaxpr, repeats: int = 1) -> Iterator[tuple[str, int]]:
    """List each operation's name and the number of values that it computes, those within loops and calls too."""
    for equation in program.eqns:
        yield equation.primitive.name, repeats * sum(getattr(output.aval, "size", 0) for output in equation.outvars)
        for inner in jaxprs_in_params(equation.params):
            yield from operations_in(inner, repeats * (equation.params.get("length") or 1))


@contextmanager
def watched_compiles(on_compile: Callable[[str, float], None]) -> Iterator[None]:
    """Report each program's name, and the seconds of its tracing, lowering and compiling."""
    began: list[float] = []

    def on_span(event: str, start: float, end: float, **details: object) -> None:
        if event == f"{_EVENTS}jaxpr_trace_duration":  # an inner function's trace ends first, and the outermost last
            began[:] = [start]
        elif event == f"{_EVENTS}backend_compile_duration":
            name = str(details.get("fun_name", "")).removeprefix("jit(").removesuffix(")")
            on_compile(name, end - (began.pop() if began else start))

    jax.monitoring.register_event_time_span_listener(on_span)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_time_span_listener(on_span)

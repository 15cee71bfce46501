"""Compile programs quickly, share them between trials, and tell when one is compiled."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

_MOST_CACHED_BYTES = 300e6
# These halve the time that XLA takes to compile, and leave a step about as fast.
_QUICK_OPTIONS: dict[str, dict[str, object]] = {
    "cpu": {
        "xla_cpu_use_fusion_emitters": False,
        "xla_backend_optimization_level": 1,
        "xla_cpu_parallel_codegen_split_count": 1,
    },
    "gpu": {"xla_gpu_enable_triton_gemm": False},
}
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


def compile_quickly(traced: Any) -> Callable[..., Any]:
    lowered, options = traced.lower(), _QUICK_OPTIONS.get(jax.default_backend(), {})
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


def primitives_in(program: Jaxpr) -> Iterator[str]:
    for equation in program.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from primitives_in(inner)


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

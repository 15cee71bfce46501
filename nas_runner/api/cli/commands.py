"""The commands: each is a public function, and a way to print its result."""

import ast
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

import typer
from rich.console import Console

import nas_runner
from nas_runner.api.cli.config import config_text
from nas_runner.api.cli.invocation import Invocation
from nas_runner.api.cli.parser import Command, Group, signature_for
from nas_runner.api.results import Debugged, Study, Trial
from nas_runner.jobs.isolation.head_start import head_start
from nas_runner.options import defaults
from nas_runner.options.backends import VARIABLE, is_installed, usual_backend
from nas_runner.options.formats import LITERT, ONNX
from nas_runner.options.script_backend import backend_set_in
from nas_runner.utils.files import output_file
from nas_runner.utils.json_text import strict_json
from nas_runner.views import diagnosis, models, profile, study, tables, trial

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
app = typer.Typer(cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(nas_runner.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", metavar="", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Search for Keras architectures with Optuna: fast, isolated and resumable.

    For example: nas-runner search --data sales.csv --target price
    """


def _add(panel: str, function: Callable[..., T], run: Callable[[Invocation[T]], None], **further: object) -> None:
    """Add a command. `further` has the defaults of the flags that only the command line has."""

    def command(**flags: object) -> None:
        invocation = Invocation(function, flags)
        try:
            run(invocation)
        except KeyboardInterrupt as interrupt:
            message = " ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])])
            with suppress(OSError):  # the terminal may be gone
                print(message, file=sys.stderr)
                if invocation.json:
                    print(strict_json({"error": message}))
            raise typer.Exit(130) from None

    command.__signature__ = signature_for(function, further)  # type: ignore[attr-defined]
    summary = str(inspect.getdoc(function)).partition("\n")[0]
    app.command(function.__name__.removesuffix("_studies"), cls=Command, help=summary, rich_help_panel=panel)(command)


def _printing(for_people: Callable[[Console, T], None]) -> Callable[[Invocation[T]], None]:
    return lambda invocation: invocation.print(invocation.call(), for_people)


def _search(invocation: Invocation[Study]) -> None:
    is_new = "space" in invocation.flags  # a study that is resumed may have another isolation stored
    forks = is_new and invocation.flags["isolation"] in (None, "fork") and sys.platform == "linux"
    # What a script prints after its search is no part of the JSON document.
    printing = redirect_stdout(sys.stderr if invocation.json else sys.stdout)
    with _head_start(invocation) if forks else nullcontext(), printing:
        result = invocation.call()
    invocation.print(result, study.print_closing)


def _head_start(invocation: Invocation[Study]) -> AbstractContextManager[None]:
    """Start importing the backend that the search will most likely have. A wrong guess costs only that head start."""
    backend = invocation.flags["backend"]
    for space in cast(list[str], invocation.flags["space"] or []):
        with suppress(OSError, SyntaxError, ValueError, nas_runner.UsageError):
            backend = backend or backend_set_in(ast.parse(Path(space.partition(":")[0]).read_bytes()), space, {})
    return _importing(backend)


def _with_head_start(run: Callable[[Invocation[T]], None]) -> Callable[[Invocation[T]], None]:
    """Import a backend while the study and the data are read, unless the model needs none."""

    def command(invocation: Invocation[T]) -> None:
        needs_one = not str(invocation.flags.get("model")).endswith((ONNX.suffix, LITERT.suffix))
        with _importing(invocation.flags.get("backend")) if needs_one and sys.platform == "linux" else nullcontext():
            run(invocation)

    return command


def _importing(backend: object) -> AbstractContextManager[None]:
    guess = str(backend or usual_backend())
    return head_start(defaults.PROGRAM, {VARIABLE: guess}) if is_installed(guess) else nullcontext()


def _show(invocation: Invocation[Study | Trial]) -> None:
    if invocation.flags["trial"] is not None:
        if invocation.flags["config"]:
            raise nas_runner.UsageError("--config prints the whole study's settings. Leave out --trial.")
        invocation.print(cast(Trial, invocation.call()), trial.print_trial)
    elif invocation.flags["config"] and not invocation.json:
        print(config_text(cast(Study, invocation.call())), end="")
    else:
        invocation.print(cast(Study, invocation.call()), study.print_study)


def _trials(invocation: "Invocation[pd.DataFrame]") -> None:
    from nas_runner.views.trial_table import as_text  # which imports pandas

    if invocation.value_of("format") == "text" and not invocation.json:
        print(as_text(invocation.call()))
    else:
        _table(invocation)


def _debug(invocation: Invocation[Debugged]) -> None:
    from nas_runner.jobs.protocol import Ending  # which imports NumPy, and --help should not wait for that

    with redirect_stdout(sys.stderr) if invocation.json else nullcontext():
        result = invocation.call()
    invocation.print(result, trial.print_debugged)
    if Ending(result["ending"]).is_failure:
        raise typer.Exit(1)


def _table(invocation: "Invocation[pd.DataFrame]") -> None:
    as_json = invocation.value_of("format") == "json" or invocation.json
    tables.print_frame(invocation.call(), as_json=as_json)


def _predict(invocation: "Invocation[pd.DataFrame]") -> None:
    if invocation.flags["output"] is None:
        tables.print_frame(invocation.call(), as_json=invocation.json)
        return
    output, *inputs = (Path(invocation.value_of(name)) for name in ("output", "data", "model"))
    if output.is_dir() or any(output.resolve() == path.resolve() for path in inputs):
        raise nas_runner.UsageError(
            f"--output {output} is a folder, or the data or the model itself. Choose another name."
        )
    frame = invocation.call()
    with output_file(output) as draft:
        draft.write_text(tables.as_csv(frame), "utf-8")
    invocation.print({"path": str(output)}, _print_path)


def _dashboard(invocation: Invocation[None]) -> None:
    from nas_runner.views.dashboard import serve

    def announce(url: str) -> None:
        words = f"The dashboard is at {url} (Ctrl-C stops it)."
        print(strict_json({"url": url}) if invocation.json else words, flush=True)

    serve(invocation.value_of("storage"), invocation.value_of("host"), int(invocation.value_of("port")), announce)


def _print_path(console: Console, document: dict[str, str]) -> None:
    console.print(f"Wrote {document['path']}.")


def _print_deleted(console: Console, document: dict[str, str]) -> None:
    console.print(f"Deleted {document['study']!r}.")


_add("Search", nas_runner.search, _search)
_add("Search", nas_runner.resume, _search)
_add("Search", nas_runner.debug, _debug)
_add("Search", nas_runner.new, _printing(_print_path))
_add("Look at studies", nas_runner.list_studies, _printing(study.print_list))
_add("Look at studies", nas_runner.show, _show, config=False)
_add("Look at studies", nas_runner.trials, _trials, format="text")
_add("Look at studies", nas_runner.timings, _table, format="csv")
_add("Look at studies", nas_runner.report, _printing(_print_path), output="report.html")
_add("Look at studies", nas_runner.dashboard, _dashboard)
_add("Why is it slow?", nas_runner.diagnose, _printing(diagnosis.print_diagnosis))
_add("Why is it slow?", nas_runner.profile, _printing(profile.print_profile))
_add("Use the winner", nas_runner.retrain, _printing(models.print_retraining))
_add("Use the winner", nas_runner.export, _with_head_start(_printing(models.print_export)))
_add("Use the winner", nas_runner.predict, _with_head_start(_predict), output=None)
_add("Use the winner", nas_runner.evaluate, _with_head_start(_printing(models.print_scores)))
_add("Clear up", nas_runner.cache, _printing(study.print_cache))
_add("Clear up", nas_runner.delete, _printing(_print_deleted))

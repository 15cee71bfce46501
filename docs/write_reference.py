"""Write the flags in reference.md, and functions.md, from the code: python -m docs.write_reference"""

import inspect
import re
from pathlib import Path

import typer

import nas_runner
from nas_runner.api.cli.commands import app
from nas_runner.options.table import option_for

_TABLES = re.compile(r"(<!-- flags: .*? -->\n).*?(<!-- end of flags -->)", re.DOTALL)
_EVERYWHERE = ("storage", "json", "config")


def updated(page):
    commands, shown, sections = typer.main.get_command(app).commands, set(), []
    for name, command in commands.items():
        rows, repeated = {}, []
        for flag in command.params:
            if flag.opts[0].startswith("--") and flag.name not in _EVERYWHERE:
                declared = option_for(name, flag.name)
                if name != "search" and (flag.name, declared) in shown:
                    repeated.append(f"`{flag.opts[0]}`")
                    continue
                names = " ".join([", ".join([*flag.opts, *flag.secondary_opts]), declared.kind.metavar]).strip()
                rows.setdefault(declared.group, []).append(f"| `{names}` | {declared.description} |")
                if name == "search":
                    shown.add((flag.name, declared))
        lines = [f"As for `search`: {', '.join(repeated)}.", ""] if repeated else []
        for group, own in rows.items():
            lines += [f"| {group or 'flag'} | |", "|---|---|", *own, ""]
        if lines:
            sections += [f"### Flags of `{name}`", "", *lines]
    return _TABLES.sub(lambda found: "\n".join([found[1], *sections, found[2]]), page)


def functions_page():
    lines = ["# Functions and classes", "", "<!-- written by `python -m docs.write_reference` -->", ""]
    lines += ["An argument that is only named here is described as [the flag of that name](reference.md#flags).", ""]
    commands = typer.main.get_command(app).commands
    for name in sorted(nas_runner.__all__, key=str.lower):
        flags = {own.name for own in commands[name].params if own.opts[0].startswith("--")} if name in commands else ()
        found = getattr(nas_runner, name)
        text, _, arguments = inspect.getdoc(found).partition("\n\nArgs:\n")
        lines += [f"## `{name}`", "", *_call(name, found), text, ""]
        described = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE))
        named = [own for own in described if own in flags or own == "storage"]
        if rows := [f"| `{own}` | {' '.join(words.split())} |" for own, words in described.items() if own not in named]:
            lines += ["| argument | |", "|---|---|", *rows, ""]
        if named:
            lines += [f"{'And' if rows else 'It takes'} {', '.join(f'`{own}`' for own in named)}.", ""]
    return "\n".join(lines)


def _call(name, found):
    """Show the arguments that may be given by position. The table has the others."""
    if inspect.isclass(found) and issubclass(found, Exception):
        return []
    parameters = inspect.signature(found).parameters.values()
    shown = [
        own.name + (f"={own.default!r}" if own.default is not own.empty else "")
        for own in parameters
        if own.kind is not own.KEYWORD_ONLY
    ]
    return [f"`nas_runner.{name}({', '.join(shown + ['…'] * (len(shown) < len(parameters)))})`", ""]


if __name__ == "__main__":
    path = Path(__file__).with_name("reference.md")
    path.write_text(updated(path.read_text("utf-8")), "utf-8")
    path.with_name("functions.md").write_text(functions_page(), "utf-8")

"""Write the tables of flags in reference.md from the table of options: python -m docs.write_reference"""

import re
from pathlib import Path

import typer

from nas_runner.cli.commands import app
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


if __name__ == "__main__":
    path = Path(__file__).with_name("reference.md")
    path.write_text(updated(path.read_text("utf-8")), "utf-8")

"""Show results as tables, and a search as a bar, in a Jupyter notebook."""

import html
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rich.console import Console, Group
from rich.table import Table

if TYPE_CHECKING:
    from nas_runner.tuning.listeners import Status

T = TypeVar("T")


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def shown(result: T, for_people: Callable[[Console, T], None]) -> T:
    """In a notebook, give a dict or a list that shows as the command would print it. Elsewhere it stays plain."""
    if not in_notebook():
        return result
    copy: Any = _Dict(result) if isinstance(result, dict) else _List(cast(list[object], result))
    copy._repr_html_ = partial(_as_html, result, for_people)
    return cast(T, copy)


class _Dict(dict[str, object]):
    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _List(list[object]):
    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _as_html(result: T, for_people: Callable[[Console, T], None]) -> str:
    page = _Page(width=110)
    for_people(page, result)
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(page.parts)}</div>'  # or a $ would start a formula


class _Page(Console):
    """Gathers what is printed as HTML."""

    def __init__(self, width: int) -> None:
        super().__init__(width=width, force_jupyter=False)
        self.parts: list[str] = []

    def print(self, *objects: Any, **_: Any) -> None:
        for part in objects:
            if isinstance(part, Table):
                rows = zip(*(column.cells for column in part.columns), strict=True)
                head = _row("th", (column.header for column in part.columns))
                body = "".join(_row("td", row) for row in rows)
                self.parts.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
            else:
                self.parts.append(_text(str(part).strip("\n")))


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"


def _text(text: str) -> str:
    return f'<div style="white-space: pre-wrap; margin: 0.3em 0">{html.escape(text)}</div>'


class NotebookBar:
    """One output of the cell that is drawn again and again. It needs no widget."""

    def __init__(self) -> None:
        self._output: Any = None
        self._most_seconds = 0.0

    def show(self, status: "Status", panel: Group) -> None:
        self._most_seconds = max(self._most_seconds, status.seconds_left or 0)
        if status.total:
            share = status.finished / status.total
        else:
            share = 1 - (status.seconds_left or 0) / self._most_seconds if self._most_seconds else 0
        self.show_share(share, "\n".join(map(str, panel.renderables)).lstrip("\n█░ "))

    def show_share(self, share: float, lines: str) -> None:
        self._draw(f'<progress value="{share:.3f}" style="width: 30em; max-width: 100%"></progress>{_text(lines)}')

    def remove(self) -> None:
        if self._output:
            self._draw("")

    def _draw(self, content: str) -> None:
        from IPython.display import DisplayHandle

        is_new, self._output = self._output is None, self._output or DisplayHandle()
        (self._output.display if is_new else self._output.update)({"text/html": content, "text/plain": ""}, raw=True)

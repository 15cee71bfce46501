"""Keep a study's note and figures in optuna-dashboard up to date while it runs."""

import importlib
import re
import time
import warnings
from dataclasses import dataclass

import optuna

from nas_runner.api.results import Diagnosis
from nas_runner.diagnosis.detectors.finding import details, verdict
from nas_runner.store.database import STORAGE_ERRORS
from nas_runner.store.postgres import LeaseLost
from nas_runner.store.rows import ReadingRow, RemedyRow, TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.listeners import Listener, Status
from nas_runner.utils.json_text import strict_json
from nas_runner.views.diagnosis import VERDICTS, closing_notes, heading
from nas_runner.views.figures import Figure
from nas_runner.views.search_figures import choices_figure, curves_figure, front_figure
from nas_runner.views.speed_figures import pace_figure

_LEAST_SECONDS = 5.0
_SHARE_OF_TIME = 0.01
_HEIGHT = 450  # pixels: the dashboard cuts off a taller figure
_END = "*Written by nas-runner. What you add below this line is kept.*"


class DashboardFeed(Listener):
    def get_ready(self) -> None:
        importlib.import_module("optuna_dashboard")  # which takes a second, since it imports scikit-learn

    def on_begin(self, stored: StoredStudy) -> None:
        self._stored, self._due_at = stored, time.monotonic() + _LEAST_SECONDS

    def on_status(self, status: Status) -> None:
        began = time.monotonic()
        if began >= self._due_at:
            health = verdict([finding.as_dict() for finding in status.findings], enough_evidence=True, notes=[])
            for row in self._stored.rows(RemedyRow):
                health["remedies"].append({"trial": row.trial, "action": row.action, "cause": row.finding["cause"]})
            publish(self._stored, health, is_final=False)
            self._due_at = time.monotonic() + max(_LEAST_SECONDS, (time.monotonic() - began) / _SHARE_OF_TIME)


def publish(stored: StoredStudy, health: Diagnosis, *, is_final: bool = True) -> None:
    try:
        with stored.turn():  # Optuna fails if two runners add the same attribute at once
            _publish(stored, health)
            if is_final:  # since the dashboard reads these large figures again at each refresh
                _publish_search(stored)
    except (LeaseLost, *STORAGE_ERRORS):
        raise
    except Exception as error:  # a failed figure must not end the study
        warnings.warn(f"nas-runner could not update the dashboard: {error!r}", stacklevel=1)


def _publish(stored: StoredStudy, health: Diagnosis) -> None:
    from optuna_dashboard import get_note, save_note, save_plotly_graph_object

    study = optuna.load_study(study_name=stored.name, storage=stored.storage)
    parts = [f"### {VERDICTS[health['verdict']][0]}"]
    for finding in health["findings"]:
        parts += [
            f"**{_escaped(finding['summary'])}**",
            _escaped(f"{heading(finding)}. {details(finding)}"),
            f"What to do: {_escaped(finding['advice'])}",
        ]
    parts += map(_escaped, closing_notes(health))
    earlier = get_note(study)
    note = "\n\n".join([*parts, _END, earlier.rpartition(_END)[2].strip()]).strip()
    if note != earlier:
        save_note(study, note)
    trials = stored.rows(TrialRow, ["architecture", "params", "metrics", "phase_seconds"])
    if figure := pace_figure(trials, stored.rows(ReadingRow), health["findings"], health["remedies"]):
        figure["layout"] |= {"title": {"text": "Epoch time, model size and the test job"}, "height": _HEIGHT}
        figure["layout"]["margin"] |= {"t": 60, "l": 80}
        save_plotly_graph_object(study, _Drawn(figure), graph_object_id="nas-runner-pace")


def _publish_search(stored: StoredStudy) -> None:
    from optuna_dashboard import save_plotly_graph_object

    study = optuna.load_study(study_name=stored.name, storage=stored.storage)
    trials, values = stored.rows(TrialRow, ["architecture", "metrics", "phase_seconds"]), stored.optuna.values()
    for name, title, figure in (
        ("front", "Trade-offs", front_figure(stored, trials, values, [*stored.settings.metric])),
        ("curves", "Learning curves, as means of their folds", curves_figure(stored, trials)),
        ("choices", "Which choices mattered", choices_figure(stored)),
    ):
        if figure:
            figure["layout"] |= {"title": {"text": title}, "height": _HEIGHT}
            figure["layout"]["margin"] |= {"t": 60, "l": 120}
            save_plotly_graph_object(study, _Drawn(figure), graph_object_id=f"nas-runner-{name}")


@dataclass
class _Drawn:
    figure: Figure

    def to_json(self) -> str:
        return strict_json(self.figure)


def _escaped(text: str) -> str:
    """Escape Markdown, so that a name stays text."""
    return re.sub(r"([\\`*_\[\]<>!$|~#&@]|:(?=//))", r"\\\1", text)

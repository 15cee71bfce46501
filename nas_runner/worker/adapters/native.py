"""A space of nas-runner's own kind: the file builds a model, and the runner feeds it and trains it."""

import inspect
import statistics
from dataclasses import replace

import keras

from nas_runner.compat.keras_hooks import number_metrics_afresh
from nas_runner.data.container import Spec
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.errors import UsageError
from nas_runner.protocol import Best, Ending, Finished
from nas_runner.worker.adapters.base import SpaceAdapter
from nas_runner.worker.fit.base import Trainer
from nas_runner.worker.fit.choose import choose_trainer
from nas_runner.worker.fit.compiled import CompiledTrainer
from nas_runner.worker.fit.feeds import Feeds, open_feeds
from nas_runner.worker.fit.kept_trace import KeptTrace, State
from nas_runner.worker.fit.metrics import no_validation_data
from nas_runner.worker.fit.options import FitOptions, checked_options
from nas_runner.worker.fit.recorder import Recorder
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.session import Session, check_model
from nas_runner.worker.user_functions import accepts, function_in


class NativeSpace(SpaceAdapter):
    _executions = 1  # how often a trial trains on each fold
    _kept: KeptTrace | None = None

    def run_trial(self, session: Session) -> Finished:
        """Train on each fold. The first gives the model and decides on pruning, and their mean is the score."""
        try:
            result = self._run_folds(session)
        finally:
            kept, self._kept = self._kept, None
        if session.task.may_repeat and kept and kept.is_usable:
            self._kept = kept
        return replace(result, keeps_trace=self._kept is not None)

    def _run_folds(self, session: Session) -> Finished:
        first, *others = session.task.partitions * self._executions
        model, recorder = self._train(session, first)
        bests, first_state = [recorder.required_best()], State(model) if others else None
        fold = recorder
        for partition in others if recorder.ending.has_result else []:
            if fold.ending is not Ending.TIME_UP:
                _, fold = self._train(session, partition)
            if fold.ending is Ending.TIME_UP:
                return session.finish(None, Ending.PRUNED, bests[0], "the time was up before its last fold")
            bests.append(fold.required_best())
        if first_state:
            first_state.restore()
        model.set_weights(recorder.best_weights)
        names = [name for name in bests[0].metrics if all(name in best.metrics for best in bests)]
        metrics = {name: statistics.fmean(best.metrics[name] for best in bests) for name in names}
        mean = Best(bests[0].epoch, metrics[session.task.objective.metric], metrics)
        return session.finish(model, recorder.ending, mean)

    def sample_model(self, trial: ProxyTrial, spec: Spec) -> keras.Model | None:
        return self._build(trial, spec)

    def _load(self) -> None:
        self._import_file()
        if function_in(self.module, "build") is None:
            raise UsageError(
                f"{self.source.path} has no function build(trial, spec). Add one that returns a compiled keras.Model."
            )

    def _build(self, trial: ProxyTrial, spec: Spec) -> keras.Model:
        return self._call("build", trial, spec)

    def _fit_options(self, trial: ProxyTrial, spec: Spec) -> dict[str, object]:
        options = self._call("fit_options", trial, spec) if function_in(self.module, "fit_options") else {}
        if not isinstance(options, dict):
            raise UsageError(f"fit_options() must return a dict of Model.fit's keyword arguments, not {options!r}.")
        return options

    def _call(self, name: str, trial: ProxyTrial, spec: Spec) -> object:
        function = getattr(self.module, name)
        for arguments in ((trial, spec), (trial,)):
            if accepts(function, len(arguments)):
                return function(*arguments)
        raise UsageError(f"{name}{inspect.signature(function)} must take (trial) or (trial, spec).")

    def _train(self, session: Session, partition: int) -> tuple[keras.Model, Recorder]:
        task, supervisor, trial = session.task, session.supervisor, session.trial
        folder = partition_folder(task.data, partition)
        manifest = Manifest.read(folder)
        if manifest is None:
            raise UsageError(f"The study's copy of its data in {folder} is gone or damaged. Resume to load it again.")
        supervisor.enter("build")
        rows = manifest.rows.get("train")
        if rows and task.all_data:
            rows += manifest.rows.get("validation", 0)
        spec = manifest.spec(rows, task.epochs)
        if session.epochs_done:
            number_metrics_afresh()
        if self._kept:
            self._kept.start.restore()  # since the space may use some of its layers again
        model = self._build(trial, spec)
        check_model(model)
        options = checked_options(self._fit_options(trial, spec), task.epochs, task.epochs_are_default)
        supervisor.enter("data", "open data")
        feeds = open_feeds(folder, manifest, self.module, options, trial, task.seed)
        if task.all_data:
            feeds = replace(feeds, train=feeds.train.joined(feeds.validation), validation=None)
        if feeds.validation is None and not options.callbacks and task.objective.metric.startswith("val_"):
            # Now, since a first epoch may take long. Only a callback could still log it.
            raise UsageError(no_validation_data(task.objective.metric))
        session.admit(model, feeds.train)
        supervisor.enter("trace")
        with session.sensors.span():
            model, trainer = self._trainer_for(model, feeds, options, session)
        scale = manifest.target_scale
        return model, session.train(model, trainer, options, feeds.pipeline, task.objective, target_scale=scale)

    def _trainer_for(
        self, model: keras.Model, feeds: Feeds, options: FitOptions, session: Session
    ) -> tuple[keras.Model, Trainer]:
        """Give a trainer and its model: the one that is traced already, if it can take this one's place."""
        task, kept = session.task, self._kept
        fresh = KeptTrace(model, options) if task.may_repeat or len(task.partitions) * self._executions > 1 else None
        if fresh and kept and kept.trainer and kept.take_over(fresh, feeds, options):
            return kept.model, kept.trainer
        trainer = choose_trainer(model, feeds, options, session.supervisor.mark, session.fronts)
        if fresh and isinstance(trainer, CompiledTrainer):
            fresh.trainer = trainer
        self._kept = fresh
        return model, trainer

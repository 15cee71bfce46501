"""A space of nas-runner's own kind: the file builds a model, and the runner feeds it and trains it."""

import inspect
import statistics
import time
from dataclasses import replace

import keras
import numpy as np

from nas_runner.compat.keras_hooks import number_metrics_afresh
from nas_runner.data.container import Spec
from nas_runner.data.manifest import Manifest, partition_folder
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Best, Ending, Finished, Report
from nas_runner.worker.adapters.base import SpaceAdapter
from nas_runner.worker.fit.base import Trainer
from nas_runner.worker.fit.choose import choose_trainer
from nas_runner.worker.fit.compiled import CompiledTrainer
from nas_runner.worker.fit.feeds import Feeds, open_feeds
from nas_runner.worker.fit.kept_trace import KeptTrace, State
from nas_runner.worker.fit.learner import LearnerTrainer
from nas_runner.worker.fit.metrics import Units, mean_metrics, no_validation_data
from nas_runner.worker.fit.options import FitOptions, checked_options
from nas_runner.worker.fit.recorder import Recorder
from nas_runner.worker.fit.ridge import Folds, RidgeTrainer
from nas_runner.worker.members import FoldKeeper
from nas_runner.worker.proxy import ProxyTrial
from nas_runner.worker.session import Session, check_model, validation_predictions
from nas_runner.worker.user_functions import accepts, function_in


class NativeSpace(SpaceAdapter):
    _executions = 1  # how often a trial trains on each fold
    _kept: KeptTrace | None = None

    def run_trial(self, session: Session) -> Finished:
        """Train on each fold. The first gives the model, and their mean is the score."""
        try:
            result = self._run_folds(session)
        finally:
            kept, self._kept = self._kept, None
        if session.task.may_repeat and kept and kept.is_usable:
            self._kept = kept
        return replace(result, keeps_trace=self._kept is not None)

    def _run_folds(self, session: Session) -> Finished:
        task = session.task
        first, *others = task.partitions * self._executions
        keeper = FoldKeeper(task.members, session) if task.members else None
        model, recorder, covers_all_folds = self._train(session, first, keeper, len(others))
        others = [] if covers_all_folds else others
        bests, first_state = [recorder.required_best()], State(model) if others else None
        fold, ending = recorder, recorder.ending
        for done, partition in enumerate(others if ending.has_result else [], start=1):
            if ending is not Ending.TIME_UP and _is_pruned_after(bests, recorder, session):
                ending = Ending.PRUNED
                break
            if keeper or fold.ending is not Ending.TIME_UP:
                _, fold, _ = self._train(session, partition, keeper, len(others) - done)
            if fold.ending is Ending.TIME_UP:
                if not keeper:
                    return session.finish(None, Ending.UNFINISHED, bests[0], "the time was up before its last fold")
                ending = Ending.TIME_UP
            elif fold.ending is Ending.COMPLETED and ending is Ending.EARLY_STOPPED:
                ending = Ending.COMPLETED  # so it could be continued
            bests.append(fold.required_best())
        if others and task.prunes_folds and ending in (Ending.COMPLETED, Ending.EARLY_STOPPED):
            _report_folds(bests, recorder, session)
        if keeper and ending.has_result:
            keeper.finish()
        if first_state:
            first_state.restore()
        recorder.restore_best(model)
        metrics = mean_metrics(bests)
        mean = Best(bests[0].epoch, metrics[task.objective.metric], metrics)
        return session.finish(model, ending, mean)

    def sample_model(self, trial: ProxyTrial, spec: Spec) -> keras.Model | None:
        return self.build(trial, spec)

    def _load(self) -> None:
        self._import_file()
        if function_in(self.module, "build") is None:
            raise UsageError(
                f"{self.source.path} has no function build(trial, spec). Add one that returns a compiled keras.Model."
            )

    def build(self, trial: ProxyTrial, spec: Spec) -> keras.Model:
        return self._call("build", trial, spec)

    def fit_options(self, trial: ProxyTrial, spec: Spec) -> dict[str, object]:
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

    def _train(
        self, session: Session, partition: int, keeper: FoldKeeper | None, folds_after: int
    ) -> tuple[keras.Model, Recorder, bool]:
        """Train on one fold. Say too whether the score stands for all folds, as a ridge head's can."""
        task, supervisor, trial = session.task, session.supervisor, session.trial
        folder = partition_folder(task.data, partition)
        manifest = Manifest.read(folder)
        if manifest is None:
            raise UsageError(f"The study's copy of its data in {folder} is gone or damaged. Resume to load it again.")
        supervisor.enter("build")
        manifest = manifest.with_all_windows() if task.all_data else manifest
        rows = manifest.rows.get("train")
        if rows and task.all_data:
            rows += manifest.rows.get("validation", 0)
        spec = manifest.spec(folder, rows, task.epochs, task.pretrained)
        spec = replace(spec, epochs_are_fixed=not task.epochs_are_default, most_parameters=task.most_parameters)
        if session.epochs_done:
            number_metrics_afresh()
        if self._kept:
            self._kept.start.restore()  # since the space may use some of its layers again
        model = self.build(trial, spec)
        check_model(model)
        _check_forecast(model, spec)
        options = checked_options(self.fit_options(trial, spec), task.epochs, task.epochs_are_default)
        if task.balances_classes:
            options = replace(options, class_weight=_balancing_weights(manifest))
        supervisor.enter("data", "open data")
        feeds = open_feeds(
            folder,
            manifest,
            self.module,
            replace(options, class_weight=None) if options.ridge else options,
            trial,
            task.seed,
            all_data=task.all_data,
        )
        if feeds.validation is None and not options.callbacks and task.objective.metric.startswith("val_"):
            # Now, since a first epoch may take long. Only a callback could still log it.
            raise UsageError(no_validation_data(task.objective.metric))
        if feeds.validation is None and keeper and not task.all_data:
            raise UsageError("--ensemble chooses its members on validation data. Return some from load_data().")
        session.admit(model, feeds.train)
        supervisor.enter("trace")
        order_file = manifest.fold_order if options.ridge and len(task.partitions) > 1 else None
        trainer: Trainer
        with session.sensors.span():
            if options.ridge:
                folds = Folds(np.load(folder / order_file), manifest.fold_sizes) if order_file else None
                # Among families, one that would take all the time must leave it to the others.
                deadline = task.deadline if task.space.families and task.members else None
                trainer = RidgeTrainer(model, feeds, spec, options.class_weight, folds, deadline)
            elif options.learner:
                trainer = LearnerTrainer(model, feeds, options)
            else:
                model, trainer = self._trainer_for(model, feeds, options, session)
        now = time.time()
        # The folds share the time that is left, since a trial that lacks one is of no use to an ensemble.
        stop_at = (
            now + (task.deadline - now) / (folds_after + 1) if keeper and task.deadline and not options.ridge else None
        )
        recorder = session.train(
            model, trainer, options, feeds, task.objective, units=Units(manifest, folder), stop_at=stop_at
        )
        if keeper and recorder.ending.has_result and recorder.best:
            supervisor.enter("saving")
            recorder.restore_best(model)
            predict = None if task.all_data else validation_predictions(model, trainer, feeds, options)
            keeper.add(model, spec, manifest, folder, predict)
        return model, recorder, order_file is not None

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


def _report_folds(bests: list[Best], first: Recorder, session: Session) -> None:
    """Report the mean of the folds so far, at the step that they would have reached with all their epochs."""
    session.supervisor.send(Report(len(bests) * first.max_epochs - 1, statistics.fmean(best.value for best in bests)))


def _is_pruned_after(bests: list[Best], first: Recorder, session: Session) -> bool:
    if not session.task.prunes_folds:
        return False
    _report_folds(bests, first, session)
    return first.is_pruned(len(bests) * first.max_epochs)


def _check_forecast(model: keras.Model, spec: Spec) -> None:
    shape = getattr(model, "output_shape", None) if spec.forecast else None
    if shape not in (None, (None, spec.outputs)):
        raise UsageError(
            f"A forecast must be spec.outputs ({spec.outputs}) values in one axis, but the model gives {shape}. "
            "End it with Dense(spec.outputs), or with Flatten() after the axes (steps, targets)."
        )


def _balancing_weights(manifest: Manifest) -> dict[int, float]:
    assert isinstance(manifest.targets, Target)
    shares = {number: share for number, share in enumerate(manifest.targets.usual or []) if share}
    return {number: 1 / (len(shares) * share) for number, share in shares.items()}

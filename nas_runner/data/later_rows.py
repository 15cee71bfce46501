"""Later data for a model that has been trained: which of its rows are new, and which of those to score on."""

from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Dataset
from nas_runner.data.manifest import Manifest, map_arrays
from nas_runner.data.nested import Array, map_leaves
from nas_runner.data.overlap import row_hashes
from nas_runner.data.readers.named_arrays import part_like
from nas_runner.data.readers.npz import arrays_in
from nas_runner.data.readers.registry import read_like
from nas_runner.data.splits import Split, check_alike, checked_split
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions

_SHARE_SCORED, _FEWEST_SCORED, _MOST_SCORED = 0.2, 20, 5000  # of the new rows


@dataclass(frozen=True)
class LaterRows:
    dataset: Dataset  # all its rows are in the train split
    manifest: Manifest  # of the earlier data

    @classmethod
    def read(cls, path: Path, manifest: Manifest, notes: list[str]) -> "LaterRows":
        """Read a file as the earlier one was read, so that its columns, its target and its task stay the same."""
        target, task, label_type = manifest.targets, None, None
        if isinstance(target, Target):  # two classes may have become three
            task = "classification" if target.classes and target.task == "binary" else target.task
            label_type = target.label_type
        if manifest.recipe:
            samples = read_like(path, manifest.recipe.layout, notes, labelled=True, to_train=True)
            dataset = Dataset(manifest.recipe.layout, task, label_type=label_type)
            return cls(dataset.add("train", samples), manifest)
        if path.suffix.lower() != ".npz":
            raise UsageError(
                f"The study's model takes arrays, which {path.name} is not. Save those that load_data() would "
                "return as an .npz file, with the names x and y."
            )
        arrays = arrays_in(path)
        x, y = part_like(arrays, "x", manifest.input_shape, path), part_like(arrays, "y", manifest.targets, path)
        split = checked_split((x, y, arrays.get("weights")), path.name)
        return cls(Dataset(None, task, splits={"train": split}), manifest)

    @property
    def split(self) -> Split[Array]:
        train = self.dataset.splits["train"]
        assert isinstance(train, Split)
        return train

    @property
    def ends(self) -> Array:
        """The rows that are samples."""
        return self.dataset.usable.get("train", np.arange(self.split.rows))

    def set_aside(self, earlier: Path, options: DataOptions) -> tuple[Array, Array] | None:
        """Give the samples to train on, and some that neither they nor the data in `earlier` hold.

        Give None if there are too few of those.
        """
        keys, problem = self._keys(self._encoded()), self.manifest.problem
        stored = [own for name, own in self.manifest.splits.items() if name != "test" and isinstance(own, Split)]
        seen = {key for files in stored for key in self._keys(map_arrays(earlier, files)).tolist()}
        new = self.ends[[key not in seen for key in keys[problem.scored_rows(self.ends)].tolist()]]
        share = min(max(_SHARE_SCORED, _FEWEST_SCORED / max(1, len(new))), _MOST_SCORED / max(1, len(new)))
        if share > 0.5:
            return None
        is_in_time = problem.layout.is_split_in_time and options.how_to_split == "stratified"
        options = replace(options, folds=None, validation_split=share, split="time" if is_in_time else options.split)
        try:
            kept, held = problem.split(self.dataset, new, None, options)[0]
        except UsageError:  # as when they are all of one group
            return None
        kept = np.union1d(np.setdiff1d(self.ends, new), kept)
        if options.how_to_split == "group" and (groups := self.dataset.groups) is not None:
            kept = kept[~np.isin(groups[kept], groups[held])]
        held = held[~np.isin(keys[problem.scored_rows(held)], keys[problem.scored_rows(kept)])]
        return (kept, held) if len(held) and len(kept) else None

    def only(self, ends: Array) -> Dataset:
        dataset = self.dataset
        if "train" in dataset.usable:  # windows, which need the other rows as inputs
            return replace(dataset, usable={"train": ends})
        return replace(dataset, splits={"train": self.split.map(itemgetter(ends))}, groups=None, times=None)

    def require_alike(self, earlier: Path) -> None:
        files = self.manifest.splits["train"]
        if self.manifest.recipe is None and isinstance(files, Split):
            check_alike(map_arrays(earlier, files), self.split, "new")

    def _encoded(self) -> Split[Array]:
        """Give the inputs as the earlier data has stored its own."""
        recipe, split = self.manifest.recipe, self.split
        return split._replace(x=recipe.encode(split.x)) if recipe and not self.manifest.holds_bytes else split

    def _keys(self, split: Split[Array]) -> Array:
        """Hash each row's inputs, in a log together with the rest of the window that it ends."""
        given = slice(-self.manifest.channels_ahead or None)  # the others come from rows that a file may lack
        x = map_leaves(lambda own: own.reshape(len(own), -1)[:, given], split.x)
        rows, window = row_hashes(Split(x, [])), self.manifest.problem.window or 1
        return np.array([hash(tuple(rows[max(0, end + 1 - window) : end + 1])) for end in range(len(rows))])

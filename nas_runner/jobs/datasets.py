"""Read a Python caller's `tf.data.Dataset` into arrays."""

from typing import Any

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.readers.arrays import MOST_ARCHIVE_BYTES
from nas_runner.errors import UsageError

_INFINITE = -1  # as tf.data gives the length


def arrays_of(dataset: Any, option: str) -> Any:
    """Run a Dataset once, and leave any other data as it is."""
    if not hasattr(dataset, "element_spec"):
        return dataset
    import tensorflow as tf  # which the caller has imported already

    from nas_runner.compat.tf_pipelines import kinds_in

    if int(dataset.cardinality()) == _INFINITE:
        raise UsageError(f"{option} never ends. Leave out its repeat(), or add take(N).")
    # Shapes alone cannot tell batches of a fixed size from samples, nor do stages show the batches of a generator.
    last = next((kind for kind in kinds_in(dataset) if "batch" in kind), None)
    has_open_length = all(own.shape.rank and own.shape[0] is None for own in tf.nest.flatten(dataset.element_spec))
    is_batched = has_open_length if last is None else last != "unbatch"
    batches, size = [], 0
    try:
        for batch in (dataset if is_batched else dataset.batch(256)).as_numpy_iterator():
            batches.append(batch)
            size += sum(np.asarray(part).nbytes for part in tf.nest.flatten(batch))
            if size > MOST_ARCHIVE_BYTES / 4:
                raise UsageError(
                    f"{option} gives over {MOST_ARCHIVE_BYTES // 4 // 10**9} GB. Return the function that makes it "
                    "from a space's load_data(), so that each trial streams it."
                )
        if not batches:
            raise UsageError(f"{option} has no rows.")
        return tf.nest.map_structure(_joined, *batches)
    except UsageError:
        raise
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise UsageError(f"{option} cannot be read into arrays, whose samples need one shape: {error}") from None


def _joined(*parts: Array) -> Array:
    whole = np.concatenate(parts)
    return np.char.decode(whole.astype(bytes), "utf-8", "replace") if whole.dtype == object else whole

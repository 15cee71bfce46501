"""Give specific advice on a `tf.data` pipeline, from its stages."""

import math
from collections.abc import Iterator

import tensorflow as tf

from nas_runner.compat.tf_pipelines import kind_of, kinds_in, pipeline_stages, stage_functions, stage_settings
from nas_runner.jobs.protocol import Advice
from nas_runner.worker.backends.tensorflow.data.cached import reads_the_cache
from nas_runner.worker.backends.tensorflow.data.stages import nodes_of_stage, random_stages

_HUGE_BUFFER_BYTES, _HUGE_BUFFER_ELEMENTS = 200e6, 10_000
_LARGE_CONSTANT_BYTES, _LARGE_COPY_BYTES = 10e6, 100e6
_FILTER_SAMPLE = 300


def review(dataset: tf.data.Dataset, *, may_prefetch: bool, try_filters: bool) -> list[Advice]:
    stages = pipeline_stages(dataset)
    if not stages:
        return []
    advice = [found for stage in stages if kind_of(stage) == "filter" and try_filters for found in _filter(stage)]
    if not advice and not any(reads_the_cache(stage) for stage in stages):
        advice.append(_caching(dataset))
    advice += [found for stage in stages for found in _of_stage(stage)]
    if may_prefetch and "prefetch" not in kinds_in(dataset):
        advice.append(
            Advice(
                "no-prefetch",
                "End the pipeline with .prefetch(tf.data.AUTOTUNE), so that it works while the model does.",
            )
        )
    if any(getattr(spec, "dtype", None) == tf.float64 for spec in tf.nest.flatten(dataset.element_spec)):
        advice.append(
            Advice("float64", "It gives float64, twice the bytes that the model uses: cast to float32 at the source.")
        )
    return list(dict.fromkeys(advice))


def _caching(dataset: tf.data.Dataset) -> Advice:
    if any(node.op == "FilterDataset" for stage in pipeline_stages(dataset) for node in nodes_of_stage(stage)):
        return Advice(
            "filter",
            "A filter runs on each file's samples after they are read. "
            "Cache the reading with nas_runner.cached(…), and filter after it.",
        )
    if kinds := random_stages(dataset):
        return Advice(
            "cache",
            f"Wrap the stages before its random {kinds[-1]} in nas_runner.cached(…), so that they run once a study.",
        )
    return Advice("cache", "Pass --cache, so that it runs once a study.")


def _filter(stage: tf.data.Dataset) -> Iterator[Advice]:
    upstream = pipeline_stages(stage)[1:]
    if any(kind_of(earlier) == "shuffle" and _huge_buffer(earlier) for earlier in upstream):
        yield Advice(
            "filter",
            "A filter drops samples after they are read. "
            "Wrap the reading in nas_runner.cached(…), and filter after it.",
        )
        return
    ((predicate, _),) = stage_functions(stage)

    def passes(*element: object) -> object:
        return predicate(*element)

    verdicts = [bool(verdict) for verdict in upstream[0].take(_FILTER_SAMPLE).map(passes)]
    share = sum(verdicts) / max(1, len(verdicts))
    if share < 0.5 and not reads_the_cache(upstream[0]):
        yield Advice(
            "filter",
            f"A filter keeps {share:.0%} of what is read, so most of the reading is thrown away. "
            "Wrap the stages before "
            "it in nas_runner.cached(…), and keep the filter after that, where it still runs in each epoch.",
        )


def _of_stage(stage: tf.data.Dataset) -> Iterator[Advice]:
    kind, settings, nodes = kind_of(stage), stage_settings(stage), nodes_of_stage(stage)
    is_generator = any(node.op == "GeneratorDataset" for node in nodes)
    if kind in ("map", "interleave") and not is_generator:
        yield Advice("serial-map", f"A {kind} runs on one core: give it num_parallel_calls=tf.data.AUTOTUNE.")
    if kind == "shuffle" and (size := _huge_buffer(stage)):
        text = (
            f"A shuffle buffer of {size} fills before each epoch's first batch. "
            "Shuffle the files and use a smaller one, or pass --cache."
        )
        yield Advice("shuffle-buffer", text, slows_the_start=True)
    if kind == "cache" and "shuffle" in kinds_in(stage):
        yield Advice(
            "cache-after-shuffle",
            "A cache comes after a shuffle, so every epoch repeats the first one's order: swap them.",
        )
    baked = sum(node.ByteSize() for node in nodes if node.op == "Const")
    copied = 0 if reads_the_cache(stage) else sum(_bytes(tensor) for tensor in settings.get("tensors", []))
    if baked > _LARGE_CONSTANT_BYTES or copied > _LARGE_COPY_BYTES:
        text = (
            f"An array of {max(baked, copied) / 1e6:,.0f} MB is baked into the graph by each trial. Return arrays "
            "from load_data(), or pass --cache, so that all trials map one copy."
        )
        yield Advice("baked-array", text, slows_the_start=True)


def _huge_buffer(shuffle: tf.data.Dataset) -> str | None:
    count = int(stage_settings(shuffle)["buffer_size"])
    total = int(shuffle.cardinality())
    if total >= 0:
        count = min(count, total) if count > 0 else total
    size = count * sum(map(_bytes, tf.nest.flatten(shuffle.element_spec)))
    if size >= _HUGE_BUFFER_BYTES or count >= _HUGE_BUFFER_ELEMENTS:
        return f"{count:,} elements ({size / 1e6:,.0f} MB)" if size >= 1e6 else f"{count:,} elements"
    return None


def _bytes(tensor: tf.Tensor) -> int:
    known = tensor.shape.rank is not None and tensor.dtype.is_numeric
    return math.prod(size or 1 for size in tensor.shape) * int(tensor.dtype.size) if known else 0

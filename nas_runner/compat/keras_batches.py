"""Give `fit` an iterator that starts anew in each epoch. Of Python's own, Keras takes only one that runs once."""

from collections.abc import Callable, Iterator

from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter


class Restarting(GeneratorDataAdapter):
    def __init__(self, start: Callable[[], Iterator[object]], batches: int | None) -> None:
        super().__init__(start())
        self.generator, self._batches = start, batches

    def __iter__(self) -> Iterator[object]:
        return self.generator()

    @property
    def num_batches(self) -> int | None:
        return self._batches

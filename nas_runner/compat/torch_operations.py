"""See each operation that PyTorch runs, those of the backward pass too, and each generator that Keras seeds."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch

from nas_runner.compat.patch import Patch

OnOperation = Callable[[Any, tuple[object, ...], dict[str, object], object], None]
_RANDOM = "keras.src.backend.torch.random"


def _probe() -> bool:
    from torch.utils._python_dispatch import TorchDispatchMode

    names = vars(importlib.import_module(_RANDOM)).keys()
    has_hooks = hasattr(TorchDispatchMode, "__torch_dispatch__") and hasattr(
        torch._C, "_AutoDispatchBelowADInplaceOrView"
    )
    return has_hooks and {"torch_seed_generator", "draw_seed"} <= names


STEP_REPLAY = Patch("step-replay", _probe, "Small models train more slowly on PyTorch.")


@contextmanager
def watched_operations(on_operation: OnOperation) -> Iterator[None]:
    """Report each operation with its arguments and its result. Seeding a generator counts as one."""
    from torch.utils._python_dispatch import TorchDispatchMode

    random = importlib.import_module(_RANDOM)

    class Watch(TorchDispatchMode):
        is_seeding = False

        def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
            result = operation(*arguments, **(options or {}))
            if not self.is_seeding:
                on_operation(operation, arguments, options or {}, result)
            return result

    def seeded_generator(seed: object) -> torch.Generator:
        state = random.draw_seed(seed)
        generator = torch.Generator(device=random.get_device())
        Watch.is_seeding = True
        _seed(generator, state)
        Watch.is_seeding = False
        on_operation(_seed, (generator, state), {}, None)
        return generator

    with Watch(), mock.patch.object(random, "torch_seed_generator", seeded_generator):
        yield


def without_autograd() -> AbstractContextManager[None]:
    """Unlike `torch.no_grad`, this leaves alone the mode in which a recurrent kernel keeps its workspace."""
    below: AbstractContextManager[None] = torch._C._AutoDispatchBelowADInplaceOrView()
    return below


def _seed(generator: torch.Generator, state: torch.Tensor) -> None:
    """Do what Keras does."""
    generator.manual_seed(int(state.sum()) & 0xFFFFFFFF)

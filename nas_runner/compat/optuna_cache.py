"""Read unfinished trials less often. Optuna reads each again several times a trial, which holds up many workers."""

import time
from collections.abc import Callable

import optuna

from nas_runner.compat.patch import Patch

_MANY_UNFINISHED = 24
_SHARE_OF_TIME = 0.05


def _probe() -> bool:
    from optuna.storages._cached_storage import _CachedStorage, _StudyInfo

    return hasattr(_CachedStorage, "_read_trials_from_remote_storage") and hasattr(_StudyInfo(), "unfinished_trial_ids")


THROTTLED_CACHE = Patch("throttled-cache", _probe, "One supervisor keeps fewer workers busy.")


def throttled(backend: optuna.storages.RDBStorage) -> tuple[optuna.storages.BaseStorage, Callable[[], None]]:
    """Give a storage whose unfinished trials may be a little behind, and a function that ends that for one read."""
    if not THROTTLED_CACHE.is_on():
        return backend, lambda: None
    from optuna.storages._cached_storage import _CachedStorage

    class ThrottledCachedStorage(_CachedStorage):
        _fresh_until = 0.0

        def expire(self) -> None:
            self._fresh_until = 0.0

        def _read_trials_from_remote_storage(self, study_id: int) -> None:
            began = time.monotonic()
            if began >= self._fresh_until:
                super()._read_trials_from_remote_storage(study_id)
                if len(self._studies[study_id].unfinished_trial_ids) > _MANY_UNFINISHED:
                    self._fresh_until = began + (time.monotonic() - began) / _SHARE_OF_TIME

    storage = ThrottledCachedStorage(backend)
    return storage, storage.expire

"""Say what it means if an early and a late trial run at another pace in a fresh process."""

from nas_runner.api.results import Replay, ReplayedTrial

_SIZEABLE = 1.4


def conclude(early: ReplayedTrial, late: ReplayedTrial) -> Replay:
    early_now, late_now = (trial["replayed_seconds"] / trial["recorded_seconds"] for trial in (early, late))
    larger = late["replayed_seconds"] / early["replayed_seconds"]
    if early_now >= _SIZEABLE:
        name = "machine"
        words = f"The early trial is {early_now:.1f} times slower now, in a fresh process: the machine is slow."
    elif early_now / late_now >= _SIZEABLE:
        name = "recovered"
        words = (
            f"The late trial runs {early_now / late_now:.1f} times faster in a fresh process, so its model was not the "
            "cause: its process had slowed, or the machine had and has recovered."
        )
    elif larger >= _SIZEABLE:
        name = "models"
        words = f"It shows no slowdown. The late trial's model is {larger:.1f} times the work of the early one's."
    else:
        name = "none"
        words = f"A replay is short and noisy, so it counts only a change of {_SIZEABLE} times. It shows no slowdown."
    return {"early": early, "late": late, "conclusion": name, "evidence": words}

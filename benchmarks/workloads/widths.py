"""The Conv1D of `conv1d` in many widths, so that no trial can use a program that another has compiled."""

from benchmarks.workloads.conv1d import BATCH_SIZE, EPOCHS, TUNED, data, model

__all__ = ["BATCH_SIZE", "CONFIGS", "EPOCHS", "TUNED", "data", "model"]

CONFIGS = [{"filters": 8 + 37 * number % 64} for number in range(64)]

"""Score predictions and combine them, in NumPy alone, so that workers and the supervisor count alike."""

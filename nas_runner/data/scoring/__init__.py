"""Score predictions in NumPy alone, so that workers and the supervisor count alike."""

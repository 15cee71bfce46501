"""Pure functions from timings to findings. Finding an onset and naming its cause are kept apart."""

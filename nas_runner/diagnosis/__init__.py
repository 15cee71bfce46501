"""Why is it slow? The sensors, the detectors, the live monitor, the profile and the readers of logs."""

"""All that is particular to forecasting several rows of a log."""

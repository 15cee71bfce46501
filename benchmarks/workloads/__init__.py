"""Fixed searches. Each module gives `CONFIGS` (one a trial), `EPOCHS`, `BATCH_SIZE`, `data()` and `model(config)`."""

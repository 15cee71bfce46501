"""The samplers that `--sampler` chooses from.

To add one, write a file here that is named for it and defines `SAMPLER`, and list its name in `options/table.py`.
"""

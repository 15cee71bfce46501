"""The formats that `export` writes, one a file. Each is listed in `FORMATS` in `models/export.py`."""

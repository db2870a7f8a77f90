"""The parts of `make bench`. Each module of rows has a `comparisons` function, which `run.py` lists."""

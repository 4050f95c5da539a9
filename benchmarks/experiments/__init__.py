"""The side-by-side experiments. Each module has one coroutine, `measure(bench)`, which prints its tables."""

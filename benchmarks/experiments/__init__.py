"""One module for each experiment, which prints its own tables.

A side-by-side experiment has one coroutine, `measure(bench)`. The others have a `main()`.
"""

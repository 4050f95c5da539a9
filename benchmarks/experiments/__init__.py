"""One module for each experiment, which prints its own tables.

A side-by-side experiment has one coroutine, `measure(bench)`. One with many cases lists its `PARTS`, whose
rows can be run one at a time. The others have a `main()`.
"""

"""An act is a module with a `TITLE` and a `play(stage)` that returns what to print.

It leaves both stores healthy for the next.
"""

from . import breaker_trace, inventory_outage, slow_recommendations

ACTS = (inventory_outage, slow_recommendations, breaker_trace)

"""Finding an overload, and choosing which calls to serve in one."""

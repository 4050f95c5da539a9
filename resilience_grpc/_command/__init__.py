"""Commands: any function, under the client policies."""

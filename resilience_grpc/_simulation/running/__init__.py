"""Runs a scenario on the virtual clock. The network and the servers are modelled; the library is real."""

"""The live page that merges the snapshots of many processes."""

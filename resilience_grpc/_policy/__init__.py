"""YAML text to validated, resolved policies."""

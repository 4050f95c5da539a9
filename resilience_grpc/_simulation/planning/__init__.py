"""What follows from a scenario by arithmetic alone."""

FOUND_PROBLEMS = 1
CANNOT_RUN = 2


class UserError(Exception):
    """A mistake that the user can put right. It is printed as one message, with no traceback."""

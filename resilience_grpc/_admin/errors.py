class AdminError(Exception):
    """Why an admin service could not be read or did not do as asked, in words for an operator."""

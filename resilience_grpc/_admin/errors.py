class AdminError(Exception):
    """Why an admin service could not be read or did not do as asked, in words for an operator."""


class NotListening(AdminError):
    def __init__(self) -> None:
        super().__init__("nothing is listening there")

"""The exception for invalid input."""


class FacedetectError(ValueError):
    """Invalid input. The message is one line that names the input and the cause."""


def require(condition: object, message: str) -> None:
    """Raise ValueError(message) unless `condition` is true.

    A caller that knows the input's name catches it and raises FacedetectError.
    """
    if not condition:
        raise ValueError(message)

"""Names of video sources for messages, without the credentials that a URL may contain."""

import os
import re

_URL = re.compile(r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+]+)://(?P<authority>[^/?#]*)(?P<rest>.*)", re.S)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
# User information, a query or a credential parameter, in a URL whose scheme is missing or mistyped.
_CREDENTIALS = re.compile(r"..:.*@|://|\?.*=|(pass|pwd|token|key|auth|secret)\w*=", re.I | re.S)


def is_url(source: str) -> bool:
    """Return whether `source` starts with a URL scheme and "://"."""
    return _URL.match(source) is not None


def get_display_name(source: str) -> str:
    """Return a file's path as it is, or no more of a URL than its scheme, host and port.

    Cameras take credentials in the user information, the path or the query, under many parameter
    names, so all three are omitted.
    """
    if not (url := _URL.match(source)):
        is_malformed_url = _CREDENTIALS.search(source) and not os.path.lexists(source)
        return (
            "the source (not shown, as it may contain a password)" if is_malformed_url else source
        )
    host = url["authority"].rpartition("@")[2]
    # After an unescaped "/", "?" or "#" in a password, the apparent host is part of the password.
    if "@" in url["rest"] or not _HOST_AND_PORT.fullmatch(host):
        host = "..."
    return f"{url['scheme']}://{host}"

"""URLs in messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tiler.errors import SinkError, TilerError


def without_secrets(text: str) -> str:
    """Passwords and signatures lie before a URL's host and in its query."""
    return re.sub(r"://(?:[^/\s@]*@)?([^?\s]*)(?:\?[^\s'\"]*)?", r"://\1", text)


@contextmanager
def explained(location: str) -> Iterator[str]:
    """Around writes to a path or URL, which it gives as a message may show it. A store's library may raise anything."""
    name, parts = without_secrets(location), re.search(r"://(?:([^/\s@]*)@)?[^?\s]*(?:\?(\S*))?", location)
    secrets = [secret for secret in (parts.groups() if parts else ()) if secret]
    try:
        yield name
    except Exception as error:
        if isinstance(error, TilerError) and not secrets:
            raise
        message = str(error)
        if not isinstance(error, TilerError):
            advice = "Check the URL, its credentials and their rights." if parts else "Check its disk and permissions."
            message = f"Cannot write {name}: {type(error).__name__}: {error}. {advice}"
        for secret in (*secrets, *(one.partition(":")[2] for one in secrets if ":" in one.strip(":"))):
            message = message.replace(secret, "***")
        kind = type(error) if isinstance(error, TilerError) else SinkError
        raise kind(without_secrets(message)) from None if secrets else error  # the cause may repeat them

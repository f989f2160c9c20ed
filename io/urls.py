"""URLs in messages."""

import re


def without_secrets(text: str) -> str:
    """Passwords and signatures lie before a URL's host and in its query."""
    return re.sub(r"://(?:[^/\s@]*@)?([^?\s]*)(?:\?[^\s'\"]*)?", r"://\1", text)

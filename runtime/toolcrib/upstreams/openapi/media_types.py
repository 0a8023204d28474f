"""The media types of request bodies, and which of an operation's is used."""

JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"


def essence(media: str) -> str:
    """A media type without its parameters, such as the charset."""
    return media[:200].partition(";")[0].strip().lower()


def is_json(media: str) -> bool:
    return essence(media).endswith(("/json", "+json"))


def may_be_json(media: str) -> bool:
    return is_json(media) or essence(media) in ("*/*", "application/*")


def rank(media: str) -> int:
    """The type with the lowest rank is used. A new one goes last, or digests that users have accepted would change."""
    kind = essence(media)
    return [kind == JSON, is_json(media), kind == FORM, may_be_json(media), kind == MULTIPART, True].index(True)

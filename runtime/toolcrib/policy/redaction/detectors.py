"""Finds card numbers, IBANs, email addresses and credentials in text.

Most of a text holds none of these. So each detector first finds its few candidates with a search that runs in C, and
looks only at those in Python. The two check sums are written out, since python-stdnum's take as long as all the rest.
The tests compare them with it.
"""

import functools
import re
import string
from collections.abc import Iterator

from stdnum import numdb

from toolcrib.core.escapes import Span
from toolcrib.policy.redaction.patterns import Finder, regex
from toolcrib.resources.redact import Detector

_GAPS = b" +.\t?-"
"""What may stand between the groups of a number. A form writes a space as "+", and "?" is anything outside ASCII."""
_GAP = b"[%s]" % _GAPS
_OUTLINE = bytes(
    b"0A "[0 if char in string.digits else 1 if char in string.ascii_letters else 2] for char in map(chr, range(256))
)
"""A table that makes each digit 0, each letter A and all else a space. A number can then be found by its shape."""

_CARD_SHAPES = [
    (shape, re.compile(rb"(?<![0-9])(?=[2-689])" + layout.replace(b" ", _GAP) + rb"(?![0-9])").match)
    for shape, layout in (
        (b"0000000000000", rb"(?<![0-9]\.)([0-9]{13,19})"),  # The digits after a decimal point are not a card.
        (b"0000 0000 0000 0", rb"([0-9]{4} [0-9]{4} [0-9]{4} [0-9]{1,7})(?: [0-9]{1,3})?"),
        (b"0000 000000 0000", rb"([0-9]{4} [0-9]{6} [0-9]{4,5})"),
    )
]
_ISSUED = re.compile(rb"[3-6][0-9]{12,18}|(?:2[2-7]|8[12])[0-9]{14}|9792[0-9]{12}")
"""The first digits and the lengths that card networks use. One number in ten passes the Luhn check by chance."""
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def cards(text: str) -> list[Span]:
    data, found = text.encode("ascii", "replace"), []
    outline = data.translate(_OUTLINE)
    for shape, match_at in _CARD_SHAPES:
        start = -5
        while (start := outline.find(shape, start + 5)) >= 0:  # A year may come first, so each group is tried.
            if match := match_at(data, start):
                # A fifth group may be part of the number, or the month in which the card expires.
                if match.end() > match.end(1) and _is_card(match[0]):
                    found.append(match.span())
                elif _is_card(match[1]):
                    found.append(match.span(1))
    return found


def _is_card(written: bytes) -> bool:
    digits = written.translate(None, _GAPS)
    if not _ISSUED.fullmatch(digits):
        return False
    return (sum(digits[::-2] + digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)) % 10 == 0  # 48 is ASCII's 0.


_LETTERS_AS_NUMBERS = str.maketrans({letter: str(int(letter, 36)) for letter in string.ascii_letters})


@functools.cache
def _iban_layout(country: bytes) -> tuple[re.Pattern[bytes], bytes] | None:
    """What follows the check digits, and the country as a number. Each country's IBANs have one length."""
    layout = numdb.get("iban").info(country.decode().upper())[0][1].get("bban", "")
    if not (length := sum(map(int, re.findall("[0-9]+", layout)))):
        return None
    return re.compile(b"(?:%s?+[A-Za-z0-9]){%d}+" % (_GAP, length)), _as_digits(country)


def _as_digits(text: bytes) -> bytes:
    return text if text.isdigit() else text.decode().translate(_LETTERS_AS_NUMBERS).encode()


def ibans(text: str) -> list[Span]:
    data, found, start = text.encode("ascii", "replace"), [], -1
    outline = data.translate(_OUTLINE)
    while (start := outline.find(b"AA00", start + 1)) >= 0:
        if not data[start - 1 : start].isalnum() and (layout := _iban_layout(data[start : start + 2])):
            rest, country = layout
            if account := rest.match(data, start + 4):
                number = _as_digits(account[0].translate(None, _GAPS)) + country + data[start + 2 : start + 4]
                if int(number) % 97 == 1:
                    found.append((start, account.end()))
    return found


_LETTER = "A-Za-z\u00c0-\u1fff\u3040-\ud7ff"
_DOMAIN = re.compile(rf"@(?:[{_LETTER}0-9-]++\.)+(?:xn--[a-z0-9-]+|[{_LETTER}]{{2,}})")
_MAILBOX_BACKWARDS = re.compile(rf"[{_LETTER}0-9_.%+'-]*[{_LETTER}0-9_]")


def emails(text: str) -> list[Span]:
    found, at = [], -1
    while (at := text.find("@", at + 1)) >= 0:
        domain = _DOMAIN.match(text, at)
        if domain and (mailbox := _MAILBOX_BACKWARDS.match(text[max(0, at - 256) : at][::-1])):
            found.append((at - mailbox.end(), domain.end()))
    return found


_TOKENS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}|glpat-[\w.-]{20,}",
    r"xox[a-z]-[\w-]{10,}|xapp-[\w-]{10,}|hooks\.slack\.com/services/[\w/]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}|whsec_\w{24,}",  # Stripe
    r"sk-(?:proj|ant|svcacct|admin)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}",  # OpenAI and Anthropic
    r"AIza[\w-]{35}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50,}|hf_[A-Za-z0-9]{30,}|hv[sb]\.[\w-]{24,}|SG\.[\w-]{16,}\.[\w-]{16,}",
    r"eyJ[\w-]{8,}\.[\w-]*\.[\w.-]*",  # A JSON Web Token
)
_CREDENTIAL = "|".join(
    (
        rf"\b(?:{'|'.join(_TOKENS)})",
        # A key that was cut short has no last line, and is masked to the end of the text.
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z0-9 ]*-----|\z)",
        r"\b[Bb]earer [\w.~+/-]{16,}=*",
        r"""://[^/:@\s"]*:[^/\s"]+@""",
    )
)
CREDENTIAL_FIELDS = (
    *("password", "passwd", "passphrase", "secret", "secret_key", "secret_access_key", "private_key", "api_key"),
    *("access_token", "refresh_token", "id_token", "auth_token", "api_token", "session_token", "authorization"),
)
"""`credential` also masks each field whose name ends in one of these."""


def credentials(text: str) -> Iterator[Span]:
    for start, end in regex(_CREDENTIAL).spans(text):
        if text.startswith("://", start):
            yield text.index(":", start + 1) + 1, end - 1
        else:
            yield start + (7 if text.startswith("earer ", start + 1) else 0), end


DETECTORS: dict[Detector, Finder] = {"card": cards, "iban": ibans, "email": emails, "credential": credentials}

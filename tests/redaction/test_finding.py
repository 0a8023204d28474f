"""What a Redact rule finds in text and in JSON, and what it leaves alone."""

import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import iban, luhn

from tests.toolbox.test_masking import ENCODERS
from toolcrib.policy.policy import Policy
from toolcrib.policy.redaction.patterns import Unsearchable
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.resources.policy import Rule

CARD, IBAN = "4111 1111 1111 1111", "DE89 3704 0044 0532 0130 00"
EVERYTHING = {"fields": ["ssn"], "detect": ["card", "iban", "email", "credential"], "patterns": ["EMP-[0-9]{6}"]}


def redactor(**redact):
    rule = Rule.read({"action": "Redact", "redact": redact or EVERYTHING})
    return Redactor(Policy({"name": "p", "spec": {"rules": [rule.wire()]}}).rules)


ALL = Policy({"name": "p", "spec": {"rules": [{"action": "Redact", "redact": EVERYTHING}]}}).rules


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"Paid by {CARD}.", "Paid by ***."),
        ("amex 3782-822463-10005, mc 5555555555554444", "amex ***, mc ***"),
        (f"2024 {CARD} 12/29", "2024 *** 12/29"),
        ("4111 1111 1111 1111 003, 4222-2222-2222-2", "***, ***"),
        (f"{CARD} {CARD}", "*** ***"),
        ("カード4111\u00a01111\u00a01111\u00a01111です", "カード***です"),
        (f"to {IBAN} by Friday", "to *** by Friday"),
        ("iban_gb82west12345698765432", "iban_***"),
        (f"BA12 {IBAN}", "BA12 ***"),
        ("'josé.o'neil+x@mail.example.co.uk', a@b", "'***', a@b"),
        ("badge EMP-123456", "badge ***"),
        ("key " + "AKIA" + "A1" * 8 + " and ghp_" + "a" * 36, "key *** and ***"),
        ("use Bearer " + "a1" * 10 + " now", "use Bearer *** now"),
        ("postgres://app:hunter2@db/shop", "postgres://app:***@db/shop"),
        ("a\n-----BEGIN RSA PRIVATE KEY-----\nMII\n-----END RSA PRIVATE KEY-----\nb", "a\n***\nb"),
        ("a\n-----BEGIN PRIVATE KEY-----\nMII", "a\n***"),
        ("DB_PASSWORD=a b,c\nPORT=1", "DB_PASSWORD=***\nPORT=1"),
        ("GET /?ssn=078051120&page=2", "GET /?ssn=***&page=2"),
        ("Person(name='Ada', ssn='078', age=3)", "Person(name='Ada', ssn='***', age=3)"),
        ("{'ssn': ['0]7', {'a': 8}], 'age': 3}", "{'ssn': ***, 'age': 3}"),
        ('Found {"SSN": 78, "age": 3}', 'Found {"SSN": ***, "age": 3}'),
        ('{"age": 3, "ssn": "078-0', '{"age": 3, "ssn": "***'),
        ("- **SSN:** 078 05\n- Age: 3", "- **SSN:** ***\n- Age: 3"),
        ("ssn:\n  area: 78\n  group: 5\nage: 3", "ssn:***\nage: 3"),
        ("ssn:\n- 78\nage: 3", "ssn:***\nage: 3"),
        ('<p:ssn kind="us">078</p:ssn><age>3</age>', '<p:ssn kind="us">***</p:ssn><age>3</age>'),
        ('{"ssn": "078", "ssn": null}', '{"ssn": "***", "ssn": ***}'),
        (
            '{"total": 12345678901234567.89, "card": 4111111111111111, "to": "x\\nada@example.com"}',
            '{"total":12345678901234567.89,"card":"***","to":"x\\n***"}',
        ),
        ("\ud800 ada@example.com", "\ud800 ***"),
    ],
)
def test_it_masks(text, masked):
    assert Redactor(ALL).text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "DE88 3704 0044 0532 0130 00",
        "at 1700000000004, or 20240101120006",
        "0.4111111111111111",
        "order 41111111111111110000000",
        "npm install left-pad@1.3.0",
        "https://example.com:8443/a",
        "lessn: 3, next_token=abc, max_tokens: 5",
        '{ "spaced" : 1.10,\n "ssn": null }',
    ],
)
def test_it_leaves_alone(text):
    masking = Redactor(ALL)
    assert (masking.text(text), masking.found) == (text, False)


@given(st.text(string.digits, min_size=14, max_size=14), st.sampled_from(["", " ", "-"]), st.integers(0, 9))
def test_a_card_is_masked_exactly_when_its_check_digit_is_right(digits, gap, last):
    number = f"4{digits}{last}"
    written = gap.join(number[at : at + 4] for at in range(0, 16, 4))
    assert Redactor(ALL).text(f"({written})") == ("(***)" if luhn.is_valid(number) else f"({written})")


@given(st.sampled_from([("NO", 11), ("BE", 12), ("DE", 18), ("FR", 23), ("PL", 24)]), st.integers(0), st.booleans())
def test_an_iban_of_any_length_is_masked_to_its_end(country, account, spaced):
    code, length = country
    body = str(account).zfill(length)[:length]
    number = code + iban.calc_check_digits(f"{code}00{body}") + body
    assert Redactor(ALL).text(f"To {iban.format(number) if spaced else number} ASAP") == "To *** ASAP"


@pytest.mark.parametrize("outer", ENCODERS)
@pytest.mark.parametrize("inner", ["json", "url", "every character", "numeric html"])
def test_escaped_forms_are_masked(outer, inner):
    for planted in (CARD, IBAN, "planted@example.com", "EMP-777777", '{"ssn": "planted"}'):
        masked = Redactor(ALL).text(f"see {ENCODERS[outer](ENCODERS[inner](planted))}")
        assert "***" in masked and not any(part in masked for part in ("1111", "0532", "planted", "777777"))


def test_keys_numbers_and_json_inside_strings_are_masked():
    value = {
        "a@example.com": 1,
        "b@example.com": 2,
        "n": [4111111111111111, 7, True, None],
        "body": json.dumps({"inner": json.dumps({"S_S_N": {"area": 7}, "dbPassword": "x"})}),
    }
    body = json.dumps({"inner": '{"S_S_N":"***","dbPassword":"***"}'}, separators=(",", ":"))
    assert Redactor(ALL).json(value) == {"***": 1, "*** (2)": 2, "n": ["***", 7, True, None], "body": body}


def test_a_fields_value_is_masked_wherever_it_turns_up_again():
    value = {"note": "It is 078-05-1120, not 078-05-11209 or 12.", "078-05-1120": [{"ssn": "078-05-1120"}, {"ssn": 12}]}
    assert Redactor(ALL).json(value) == {"note": "It is ***, not 078-05-11209 or 12.", "***": [{"ssn": "***"}] * 2}


@pytest.mark.parametrize("pattern", ["^a+$", r"\Aa+\z", r"a\s*b", "a[^c]*", "b a|a b+"])
@given(st.lists(st.text("abc \n", max_size=6), max_size=6))
def test_each_string_is_masked_as_it_would_be_alone(pattern, texts):
    assert redactor(patterns=[pattern]).json(texts) == [redactor(patterns=[pattern]).text(text) for text in texts]


PLANTED = st.sampled_from([CARD, 4111111111111111, "x\nplanted@example.com", {"ssn": "planted"}, {IBAN: 0}])
AROUND = st.recursive(
    PLANTED,
    lambda inner: (
        st.lists(inner | st.text(), min_size=1, max_size=3)
        | st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=2)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


@given(AROUND)
def test_json_stays_json_and_keeps_nothing_planted(value):
    masked = Redactor(ALL).text(json.dumps(value))
    assert not any(part in masked for part in ("1111", "0532", "planted"))
    assert json.loads(masked) == Redactor(ALL).json(value) if masked != "***" else value == 4111111111111111


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    assert redactor(patterns=["(a+)+b"]).text("a" * 100_000) == "a" * 100_000


@pytest.mark.parametrize(
    ("redact", "value", "why"),
    [
        ({"patterns": ["a.*b|a"]}, "a" * 99_000, "takes too long"),
        ({"patterns": ["a"]}, "a" * 100_100, "over 100,000 matches"),
        ({"fields": ["x"]}, ["word " * 9000, {"x": ["word" + "!" * n for n in range(300)]}], "too many values"),
        ({"fields": ["x"]}, "[" * 600 + "]" * 600, "nested too deeply"),
    ],
    ids=["slow", "many", "alike", "deep"],
)
def test_what_cannot_be_searched_within_the_limits_is_masked_whole(redact, value, why):
    with pytest.raises(Unsearchable, match=why):
        redactor(**redact).searched(value)
    assert redactor(**redact).json(value) == "***"

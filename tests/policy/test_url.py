import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from urllib3.util import parse_url

from toolcrib.policy.url import facts


@pytest.mark.parametrize(
    ("text", "scheme", "host", "port"),
    [
        ("HTTPS://Docs.Example.COM/a b?c=\\", "https", "docs.example.com", 443),
        ("http://example.com.:08080", "http", "example.com", 8080),
        ("http://example.com:/", "http", "example.com", 80),
        ("http://example.com:0/", "http", "example.com", 0),
        ("https://good.example:443@bad.example/", "https", "bad.example", 443),
        ("https://a@good.example@bad.example/", "https", "bad.example", 443),
        ("https://bad.example#@good.example", "https", "bad.example", 443),
        ("https://bad.example?@good.example", "https", "bad.example", 443),
        ("wss://Bücher.example", "wss", "xn--bcher-kva.example", 443),
        ("http://example\u3002com", "http", "example.com", 80),
        ("http://2130706433/", "http", "127.0.0.1", 80),
        ("http://0177.0.0.1/", "http", "127.0.0.1", 80),
        ("http://0x7F.1/", "http", "127.0.0.1", 80),
        ("http://[0:0:0:0:0:0:0:1]:81/", "http", "::1", 81),
        ("http://[::ffff:7f00:1]/", "http", "127.0.0.1", 80),
        ("redis://0x7f.1:6379", "redis", "127.0.0.1", 6379),
    ],
)
def test_a_url_gives_the_place_that_a_client_would_reach(text, scheme, host, port):
    assert facts(text) == {"scheme": scheme, "host": host, "port": port}


def test_a_scheme_with_no_default_port_has_none():
    assert facts("s3://Bucket/key") == {"scheme": "s3", "host": "bucket"}


@pytest.mark.parametrize(
    "form",
    [
        *["", "{}.example", "//{}.example", "http:{}.example", "http:///{}.example", "file:///{}", "mailto:a@{}"],
        *["http://{}.example\\@b.example", "http://{}\t.example", " http://{}.example", "http://a.example/{}\r\n"],
        *["http://{}%2eexample", "http://{}ß.example", "http://{}..example", "http://a.example,{}.example"],
        *["http://a.example:{}", "http://{}:65536", "http://{}:+80", "http://127.0.0.1./{}", "http://1.2.3.256/{}"],
        *["http://[::1%25{}]/", "http://[{}]/", "http://{}\ud800/"],
        pytest.param("http://a.example/{}" + "a" * 20_000, id="long"),
    ],
)
def test_an_unclear_url_is_refused_without_being_quoted(form):
    text = form.format("hunter2")
    with pytest.raises(ValueError, match=r"URL|url\(\)") as refusal:
        facts(text)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


PIECES = ["a.example", "b.example", "81", *"@:/\\?#[]. %;\t", "%40", "::1", "\uff0f", "\uff20", "\xad"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_another_client_agrees_on_every_url_that_is_accepted(pieces):
    text = "http://" + "".join(pieces)
    try:
        found, other = facts(text), parse_url(text)
    except ValueError:
        return
    assert facts(f"http://{other.netloc}") == found

"""Masking card numbers, IBANs and email addresses, beside Presidio's pattern recognisers for the same three."""

import json
import random
import statistics
import subprocess
import time

from stdnum import iban, luhn

from benchmarks.gateway import own_python
from benchmarks.rig import Row
from tests.harness import ROOT
from toolcrib.policy.policy import Policy
from toolcrib.policy.redaction.redactor import Redactor
from toolcrib.resources.policy import Rule

PRESIDIO = ("presidio-analyzer==2.2.366",)
RULE = Rule.read({"action": "Redact", "redact": {"detect": ["card", "iban", "email"]}})
RULES = Policy({"name": "masking", "spec": {"rules": [RULE.wire()]}}).rules
WORDS = "the customer asked about order 48213 which left on 2030-01-07 and was refunded in part for 19.90 EUR"


def note(rng):
    """1,000 characters, with one of each thing to find. No two notes have the same."""
    card, account = f"4{rng.randrange(10**14):014}", f"{rng.randrange(10**18):018}"
    card += luhn.calc_check_digit(card)
    planted = (
        " ".join(card[at : at + 4] for at in range(0, 16, 4)),
        iban.format(f"DE{iban.calc_check_digits(f'DE00{account}')}{account}"),
        f"person{rng.randrange(10**6)}@example.com",
    )
    prose = (" ".join(rng.choices(WORDS.split(), k=90)) for _ in planted)
    return "".join(f"See ({each}) as {words}"[:332] + "\n" for each, words in zip(planted, prose, strict=True)) + "\n"


def ours(text, repeat):
    started = time.process_time()
    for _ in range(repeat):
        masked = Redactor(RULES).text(text)
    return (time.process_time() - started) / repeat, masked.count("***")


async def measure(rig):
    rng = random.Random(0)
    notes = [note(rng) for _ in range(1000)]
    command = await own_python("presidio", PRESIDIO), ROOT / "benchmarks/servers/presidio.py"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def theirs(text, repeat):
            print(json.dumps([text, repeat]), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        records = json.dumps([{"id": number, "note": each} for number, each in enumerate(notes)])
        for work, text, count, repeat, rounds in (
            ("redacting 1 KB of text", notes[0], 3, 200, 15),
            ("redacting 1 MB of text", "".join(notes), 3000, 1, 3),
            ("redacting 1 MB of JSON", records, 3000, 1, 3),
        ):
            turns = [(ours(text, repeat), theirs(text, repeat)) for _ in range(rounds + 1)]
            # Presidio also takes a few stretches of IBANs for card numbers.
            assert all(our_count == count <= their_count for (_, our_count), (_, their_count) in turns), turns
            times = [statistics.median(seconds for seconds, _ in each) for each in zip(*turns[1:], strict=True)]
            yield Row(work, times[0], "Presidio's pattern recognisers", times[1], 0.1)

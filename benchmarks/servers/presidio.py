"""Presidio's pattern recognisers. For each line `[text, repeat]`, prints CPU seconds a run and a count of finds."""

import json
import sys
import time

import tldextract
from presidio_analyzer.predefined_recognizers import CreditCardRecognizer, EmailRecognizer, IbanRecognizer

# By default it downloads the list of public suffixes. This uses the copy that comes with it.
tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
RECOGNISERS = CreditCardRecognizer(), IbanRecognizer(), EmailRecognizer()

for line in sys.stdin:
    text, repeat = json.loads(line)
    started = time.process_time()
    for _ in range(repeat):
        found = [span for each in RECOGNISERS for span in each.analyze(text, each.supported_entities)]
    print(json.dumps([(time.process_time() - started) / repeat, len(found)]), flush=True)

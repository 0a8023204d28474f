"""A run of cases, as text and as JUnit XML."""

from collections.abc import Iterator
from itertools import groupby
from xml.etree import ElementTree

from toolcrib.admin.testing.runner import CaseResult, Run
from toolcrib.core.masking import printable


def lines(run: Run, *, verbose: bool) -> Iterator[str]:
    """Each is safe to print."""
    for result in run.results:
        if result.failure:
            yield from (*_failure(result), "")
        elif verbose:
            yield printable(f"ok   {result.written.case.name}")
    if run.unexercised:
        yield "Rules that no case exercised:"
        yield from (printable(f"  {each.file}:{each.line}: {each.id} ({each.action})") for each in run.unexercised)
        yield ""
    yield from map(printable, sorted(run.notes))
    failed = len(run.failed)
    yield f"{len(run.results) - failed} passed, {failed} failed"


def _failure(result: CaseResult) -> Iterator[str]:
    written, failure = result.written, result.failure
    assert failure
    yield printable(f"FAIL {written.file}:{failure.line}: {written.case.name}: {failure.step}")
    yield from (f"  {printable(line)}" for line in failure.why)


def junit(run: Run) -> bytes:
    """One suite for each file. `printable` also escapes the characters that XML cannot hold."""
    root = ElementTree.Element("testsuites", _totals(run.results), name="toolcrib test")
    for file, group in groupby(run.results, lambda result: printable(str(result.written.file))):
        results = list(group)
        suite = ElementTree.SubElement(root, "testsuite", _totals(results), name=file)
        for result in results:
            about = {"name": printable(result.written.case.name), "classname": file, "time": f"{result.seconds:.4f}"}
            case = ElementTree.SubElement(suite, "testcase", about, file=file, line=str(result.written.line()))
            if result.failure:
                failure = ElementTree.SubElement(case, "failure", message=printable(result.failure.step))
                failure.text = "\n".join(_failure(result))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _totals(results: list[CaseResult]) -> dict[str, str]:
    failures, seconds = sum(bool(each.failure) for each in results), sum(each.seconds for each in results)
    return {"tests": str(len(results)), "failures": str(failures), "errors": "0", "time": f"{seconds:.3f}"}

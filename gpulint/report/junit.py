"""The `junit` format: a suite for each file, and a case for each finding."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from xml.etree import ElementTree

from gpulint.findings import Finding
from gpulint.report.checkout import checkout_path
from gpulint.report.context import Context, details, location, printable


def render(findings: Sequence[Finding], context: Context) -> str:
    root = ElementTree.Element("testsuites", name="gpulint")
    for filename, group in groupby(findings, lambda finding: finding.place.filename):
        suite = ElementTree.SubElement(root, "testsuite", name=printable(checkout_path(filename)))
        suite.extend([_case(finding, context) for finding in group])
    if not findings:  # some servers fail a report that holds no case
        suite = ElementTree.SubElement(root, "testsuite", name="gpulint")
        ElementTree.SubElement(suite, "testcase", name="no findings", classname="gpulint")
    for element in root, *root:
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root).decode()}\n'


def _case(finding: Finding, context: Context) -> ElementTree.Element:
    """One that does not fail the run, such as a note, counts as skipped."""
    path, where = printable(checkout_path(finding.place.filename)), printable(location(finding.place))
    row = context.in_file(finding.place).start.row
    case = ElementTree.Element(
        "testcase", name=f"{finding.code} {where}", classname=path, file=path, line=str(row)
    )
    message = printable(finding.message)
    result = ElementTree.SubElement(case, "failure" if context.fails(finding) else "skipped", message=message)
    result.text = "\n".join([f"{where}: {finding.code} {message}", *details(finding)])
    return case

"""A run's results for a terminal, as JSON, and as JUnit's XML."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, tostring

from ..._input import decode_base64, printable
from ._answer import Json
from ._judge import Outcome, Result
from ._signers import POST_QUANTUM, name_of

OUTCOMES: tuple[Outcome, ...] = "pass", "fail", "warn", "skip"
_KINDS = "registration", "sign-in"


@dataclass
class Report:
    """
    :ivar command: What runs the check again.
    :ivar error: Why the run ended early, if it did.
    """

    url: str
    command: str
    results: list[Result] = field(default_factory=list)
    offered: list[int] = field(default_factory=list)
    error: str | None = None
    requests: int = 0

    @property
    def status(self) -> int:
        if not self.error and any(result.outcome == "fail" for result in self.results):
            return 1
        return 2 if self.error or any(result.undecided for result in self.results) else 0

    def post_quantum(self) -> Json:
        """`working` is None if the run left out a case that bears on it."""
        names = [name_of(number) for number in self.offered if number in POST_QUANTUM]
        own = {f"algorithm/{name}" for name in names}
        bearing = own | {"sign-in/signature"}  # A key is no use where any signature will do.
        relevant = [r for r in self.results if r.case.name in bearing or r.case.step == "sd-MSS"]
        working: bool | None = bool(names) and not any(r.outcome == "fail" for r in relevant)
        passed = {result.case.name for result in relevant if result.outcome == "pass"}
        if working and (self.error or not own <= passed):
            working = None
        preferred = bool(names) and self.offered[0] in POST_QUANTUM
        facts = {"offered": bool(names), "preferred": preferred, "working": working}
        return {"ready": all(facts.values()), **facts, "algorithms": names}

    def to_json(self) -> Json:
        return {
            "version": 1,
            "url": self.url,
            "checks": [self._entry(result) for result in self.results],
            "post_quantum": self.post_quantum(),
            "requests": self.requests,
            "error": self.error,
        }

    def to_junit(self) -> bytes:
        suite = Element("testsuite", name="pqsk-kit check")
        for result in self.results:
            group, _, name = result.case.name.partition("/")
            case = SubElement(suite, "testcase", classname=group, name=f"{group}/{name}")
            tags = {"fail": "failure", "skip": "error" if result.undecided else "skipped"}
            if tag := tags.get(result.outcome):
                SubElement(case, tag, message=printable(result.message)).text = self._detail(result)
            elif result.outcome == "warn":
                SubElement(case, "system-out").text = self._detail(result)
        if self.error:
            case = SubElement(suite, "testcase", classname="run", name="run")
            SubElement(case, "error", message=printable(self.error))
        suite.set("tests", str(len(suite)))
        for total, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            suite.set(total, str(len(suite.findall(f"*/{tag}"))))
        return bytes(tostring(suite, encoding="utf-8", xml_declaration=True))

    def ending(self) -> str:
        """The findings in full, the totals, and the verdict on post-quantum keys."""
        parts = [self._detail(result) for result in self.results if result.visit]
        failed = {result.case.name for result in self.results if result.outcome == "fail"}
        if any({f"{kind}/challenge", f"{kind}/rp-id"} <= failed for kind in _KINDS):
            parts.append(
                "If the site refuses with the status 200, your functions must return False."
            )
        counts = Counter(result.outcome for result in self.results)
        totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)
        parts.append(f"{totals}, in {self.requests} requests.")
        facts, words = self.post_quantum(), {True: "yes", False: "no", None: "not tested"}
        verdict = "unknown" if facts["working"] is None else words[facts["ready"]]
        detail = ", ".join(f"{k}: {words[facts[k]]}" for k in ("offered", "preferred", "working"))
        return "\n\n".join(parts) + f"\nReady for post-quantum keys: {verdict} ({detail})."

    def _entry(self, result: Result) -> Json:
        case, visit = result.case, result.visit
        entry: Json = {"check": case.name, "outcome": result.outcome, "step": case.step}
        entry["message"] = result.message
        if visit:
            entry |= {"options": visit.options, "sent": visit.sent, "received": visit.received}
            entry["rerun"] = f"{self.command} --only {case.name}"
        return entry

    def _detail(self, result: Result) -> str:
        case, visit = result.case, result.visit
        source = f"WebAuthn Level 3, {case.step}" if case.step[0].isdigit() else case.step
        lines = [
            f"{result.outcome.upper()} {case.name} ({source})",
            f"  The site {result.message}.",
        ]
        if result.outcome == "skip":
            lines[1] = f"  {result.message}"
        if visit:
            if visit.sent:
                lines.append(f"  Sent for {visit.name}: {_gist(visit.sent)}")
            lines.append(f"  Came back: {visit.received}")
            lines.append(f"  Run it alone: {self.command} --only {case.name}")
        return "\n".join(map(printable, lines))


def _gist(sent: Json) -> str:
    """The client data, the flags and the counter. The JSON report has every byte."""
    client = decode_base64(sent["response"]["clientDataJSON"]).decode()
    data = decode_base64(sent["response"]["authenticatorData"])
    flags = [name for name, bit in {"UP": 1, "UV": 4, "BE": 8, "BS": 16}.items() if data[32] & bit]
    return f"{client}, flags {' '.join(flags)}, counter {int.from_bytes(data[33:37])}"


def row(result: Result, width: int, colour: bool) -> str:
    outcome = result.outcome if result.outcome in ("pass", "skip") else result.outcome.upper()
    if colour:
        outcome = f"\x1b[{(32, 31, 33, 2)[OUTCOMES.index(result.outcome)]}m{outcome}\x1b[0m"
    message = textwrap.shorten(printable(result.message), max(width - 42, 30), placeholder="...")
    return f"{outcome}  {result.case.name:<35} {message}"

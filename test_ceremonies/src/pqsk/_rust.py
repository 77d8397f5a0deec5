"""Asks the Rust verifier, through `pqsk replay`."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from ._binary import find_binary
from ._record import Record
from ._signature import Reason, Tier
from ._verifier import Verified


@dataclass(frozen=True)
class Question:
    """Does `signature` verify? Without one: is `record` a public key?"""

    record: bytes
    message: bytes = b""
    signature: bytes | None = None


@dataclass(frozen=True)
class Refusal:
    reason: str


def ask_rust(questions: Sequence[Question]) -> list[Verified | Record | Refusal]:
    """One answer for each question. Raises `OSError` if the program cannot give them."""
    lines = "".join(
        json.dumps({k: v.hex() for k, v in vars(question).items() if v is not None}) + "\n"
        for question in questions
    )
    run = subprocess.run([find_binary(), "replay"], input=lines, capture_output=True, text=True)
    answers = run.stdout.splitlines()
    if run.returncode or len(answers) != len(questions):
        raise ChildProcessError(f"`pqsk replay` failed: {run.stderr.strip()}")
    return [_read_answer(line) for line in answers]


def _read_answer(line: str) -> Verified | Record | Refusal:
    answer = json.loads(line)
    if "error" in answer:
        return Refusal(answer["error"])
    record = Record.from_bytes(bytes.fromhex(answer["record"]))
    if "tier" not in answer:
        return record
    reason = answer["newEpoch"] and Reason(answer["newEpoch"])
    return Verified(
        record, Tier(answer["tier"]), answer["leaf"], reason, answer.get("renewed", False)
    )

"""The checkout, and its known answers for the model key and the verifier."""

import json
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def stories():
    """The project's known answers."""
    return json.loads((REPOSITORY / "libraries/pq_sig/tests/sdmss.json").read_text())

"""Times one sign-in's verification beside python-fido2's, each call with another credential.

The time runs from the request's parsed JSON to the result. Ours includes the commit to a store in
memory. Run it with the wheel installed.
"""

import gc
import json
import os
import time
from dataclasses import replace
from statistics import median
from typing import Any

from fido2.server import Fido2Server, reject_cross_origin

from pqsk.server import MemoryStore, SdMssServer
from pqsk.testing.check._answer import Answer, client_data
from pqsk.testing.check._signers import name_of, new_signer

RP: Any = {"id": "example.com", "name": "Example"}
ORIGIN = "https://example.com"
ROUNDS, CALLS = 11, 20


def prepare(server: Any, algorithm: int) -> tuple[Any, Any, Any]:
    """Registers a new key, and gives the arguments that finish its sign-in."""
    options, state = server.register_begin({"id": b"alice", "name": "alice"})
    client, key = client_data(True, options.public_key.challenge, ORIGIN), new_signer(algorithm)
    answer = Answer(True, client, RP["id"], os.urandom(32), key, options.public_key.user.id)
    credential = server.register_complete(state, answer.to_json()).credential_data
    store.add(credential)
    options, state = server.authenticate_begin([credential])
    sent = options.public_key.allow_credentials[0].id
    client = client_data(False, options.public_key.challenge, ORIGIN)
    key = key.hinted(sent[len(answer.id) :])
    answer = replace(answer, creates=False, client=client, id=sent, key=key, counter=1)
    return state, [credential], json.loads(json.dumps(answer.to_json()))


store = MemoryStore()
peer = Fido2Server(RP, verify_top_origin=reject_cross_origin)
ours = SdMssServer(RP, store=store)
rows = [(ours, -65601), *((server, n) for n in (-7, -8, -257, -48) for server in (peer, ours))]
times: dict[tuple[Fido2Server, int], list[float]] = {row: [] for row in rows}
for _ in range(ROUNDS):
    batches = {row: [prepare(*row) for _ in range(CALLS)] for row in rows}
    gc.collect()
    for row, batch in batches.items():
        start = time.thread_time()
        for arguments in batch:
            row[0].authenticate_complete(*arguments)
        times[row].append((time.thread_time() - start) / CALLS * 1e6)

print("| Algorithm | pqsk, µs | python-fido2, µs | Ratio |\n|---|--:|--:|--:|")
for algorithm in (number for server, number in rows if server is ours):
    mine, theirs = times[ours, algorithm], times.get((peer, algorithm), times[peer, -7])
    ratio = median(a / b for a, b in zip(mine, theirs, strict=True))
    print(f"| {name_of(algorithm)} | {median(mine):.0f} | {median(theirs):.0f} | {ratio:.2f} |")

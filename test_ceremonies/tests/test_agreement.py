"""The Rust and the Python verifier give the same verdict and next record, whatever happens."""

import json
import random
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from pqsk import SUITES, Params, Position, Record, VerificationError, verify
from pqsk._rust import Question, Refusal, ask_rust
from pqsk.testing._model_key import ModelKey

CEREMONIES = 10_000
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551

# Each story is one credential's life. Those with w = 256 are short, as Python hashes slowly.
STORIES = [
    (SUITES["sdmss-128"].params, 5000),
    (SUITES["sdmss-128-pure"].params, 1500),
    (SUITES["sdmss-128-compact"].params, 200),
    (SUITES["sdmss-192-pure"].params, 500),
    (SUITES["sdmss-256-pure"].params, 500),
    (Params(16, 0, 1, 4, 4, backup=True), 1500),
    (Params(16, 1, 2, 6, 6, backup=True), 500),
    (Params(24, 5, 3, 4, 6, backup=False), 200),
    (Params(32, 1, 1, 6, 8, backup=False), 100),
]


class Story:
    """A key, a server's record, and a network that loses, delays and alters what it carries."""

    def __init__(self, params, seed):
        self.random = random.Random(seed)
        self.key = ModelKey(params, self.random.randbytes(32), self.random.randbytes(16))
        self.record = self.key.record()
        self.past = [self.record.position]
        self.last = None

    def ceremony(self):
        """A question for both verifiers, and whether it must verify (None: it depends)."""
        message = self.random.randbytes(69)
        kinds = {self.honest: 50, self.altered: 30, self.stale: 8, self.lying: 10, self.replayed: 2}
        [kind] = self.random.choices(list(kinds), list(kinds.values()))
        return kind(message)

    def honest(self, message):
        self.mishap()
        self.last = message, self.sign(self.record.position, message)
        return *self.last, True

    def altered(self, message):
        self.mishap()
        signature = bytearray(self.sign(self.record.position, message))
        reach = self.random.choice([1, 9, 160, len(signature), len(signature)])
        match self.random.randrange(8):
            case 0:
                message = self.random.randbytes(69)
            case 1:
                del signature[self.random.randrange(len(signature)) :]
            case 2:
                signature.append(self.random.randrange(256))
            case 3 if signature[0] >> 6 == 2:
                # ECDSA's other signature of the same message, which WebAuthn accepts too.
                s = int.from_bytes(signature[-2452:-2420])
                signature[-2452:-2420] = (P256_ORDER - s).to_bytes(32)
                return message, bytes(signature), True
            case _:
                place = self.random.randrange(min(reach, len(signature)))
                signature[place] ^= self.random.randrange(1, 256)
        self.spare_a_pure_key()
        return message, bytes(signature), False

    def stale(self, message):
        signature = self.sign(self.random.choice([None, *self.past[-4:]]), message)
        self.spare_a_pure_key()
        return message, signature, None

    def replayed(self, message):
        return (*self.last, None) if self.last else self.honest(message)

    def lying(self, message):
        """A true signature by the key, of a position at or just past the edge of a rule."""
        key, here, choose = self.key, self.record.position, self.random.choice
        size, depth = key.params.shallow_leaves, key.params.deep_leaves
        shallow = max(0, here.shallow + choose([-1, 0, 1, 1, 2, size, size + 1]))
        deep = max(0, here.deep + choose([-1, 0, 0, 1, 2, depth, depth + 1]))
        after, count = Position(here.epoch, shallow, deep), choose([1, size, min(size + 1, 32)])
        match self.random.randrange(3 if key.params.backup else 2):
            case 0:
                signature = key.shallow(after, message, count, choose([False, True]))
            case 1:
                window = max(0, here.deep + choose([0, 0, 0, -1, 1]))
                signature = key.deep(after, message, window, choose([size, count]))
            case _:
                after = replace(after, epoch=choose([here.epoch, here.epoch, b"e" * 16]))
                parent = choose([here.epoch, bytes(16)])
                signature = key.backup(message, after, parent, self.random.randrange(5))
        return message, signature, None

    def sign(self, hint, message):
        return self.key.sign(hint, message, self.random.randbytes(16))

    def mishap(self):
        key, roll = self.key, self.random.random()
        if roll < 0.01 and key.params.backup:
            key.new_epoch(self.random.randbytes(16), self.record.position.epoch, 1)
        elif roll < 0.02 and key.params.backup:
            key.position, key.parent = self.random.choice(self.past[-4:]), bytes(16)
        elif roll < 0.3:
            size = key.params.shallow_leaves
            self.lose(self.random.choice([1, 1, 2, size, size + key.params.deep_leaves]))
        self.spare_a_pure_key()

    def lose(self, count):
        """Where the key is after so many signatures, without the work of making them."""
        here, hint, params = self.key.position, self.record.position, self.key.params
        if here.epoch == hint.epoch:
            shallow = max(0, min(count, hint.shallow + params.shallow_leaves - here.shallow))
            deep = max(0, min(count - shallow, hint.deep + params.deep_leaves - here.deep))
            if deep < 20 or self.random.random() < 0.05:
                self.key.position = Position(here.epoch, here.shallow + shallow, here.deep + deep)

    def spare_a_pure_key(self):
        """Keeps a credential without a backup short of its lockout, so that the story goes on."""
        here, hint, params = self.key.position, self.record.position, self.key.params
        if not params.backup:
            last = hint.deep + params.deep_leaves - 1
            shallow, deep = max(here.shallow, hint.shallow), min(max(here.deep, hint.deep), last)
            self.key.position = Position(here.epoch, shallow, deep)

    def commit(self, record):
        self.record = record
        self.past.append(record.position)
        self.spare_a_pure_key()


def test_the_verifiers_agree_on_seeded_ceremonies(pqsk_bin):
    questions, verdicts, seen = [], [], Counter()
    for seed, (params, length) in enumerate(STORIES):
        story = Story(params, seed)
        for _ in range(length):
            message, signature, expected = story.ceremony()
            questions.append(Question(bytes(story.record), message, signature))
            try:
                verdict = verify(story.record, message, signature)
                seen[verdict.new_epoch or verdict.tier] += 1
            except VerificationError as error:
                verdict = None
                seen[error.step] += 1
            assert expected in (None, verdict is not None), questions[-1]
            verdicts.append(verdict)
            if verdict and (expected or story.random.random() < 0.2):
                story.commit(verdict.record)

    assert len(questions) == CEREMONIES
    for question, verdict, answer in zip(questions, verdicts, ask_rust(questions), strict=True):
        assert verdict == (None if isinstance(answer, Refusal) else answer), question
    assert set(seen) >= {
        *("shallow", "deep", "backup", "state_lost", "foreign_epoch", "verifier_ahead"),
        *("encoding", "position", "one-time key", "deep path"),
        *("backup keys", "ES256", "ML-DSA-44"),
    }


def test_the_verifiers_agree_on_what_is_a_public_key(pqsk_bin):
    public = bytes(ModelKey(SUITES["sdmss-128"].params, bytes(32), bytes(16)).record())
    keys = [public[:size] for size in range(len(public) + 1)] + [public + b"\0"]
    for place in (0, 1, 2, 3, 4, 5, 22, 26):
        keys += [public[:place] + bytes([value]) + public[place + 1 :] for value in range(256)]
    for key, answer in zip(keys, ask_rust([Question(key) for key in keys]), strict=True):
        if isinstance(answer, Refusal):
            with pytest.raises(ValueError, match="not an sd-MSS public key"):
                Record.from_bytes(key)
        else:
            assert answer == Record.from_bytes(key)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("{", "cannot read line 1"),
        (json.dumps({"record": "xy"}), "its record is not hex"),
        (json.dumps({"message": ""}), "it has no record"),
        (" " * 2**20, "longer than the limit"),
    ],
    ids=["json", "hex", "missing", "long"],
)
def test_the_rust_filter_names_bad_input(pqsk_bin, line, complaint):
    run = subprocess.run([pqsk_bin, "replay"], input=line, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (1, "")
    assert complaint in run.stderr

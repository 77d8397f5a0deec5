#!/usr/bin/env python3
"""Removes each rule of the protocol's sections 7 and 8 from a copy of the source, in turn.

Each removal must make the model checker fail. The few rules that the model cannot see, or that live
outside pq_sig, must fail the tests named beside them. A rule whose code has moved is an error,
so the list cannot rot.
"""

import argparse
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODEL = ("-p", "pq_sig", "--test", "model", "--", "--nocapture")
SDMSS = "libraries/pq_sig/src/sdmss"
START = "Some(super::state::State::start_of(Epoch([0; 16]), Epoch([0; 16]), None).into())"
UNIT = ("-p", "pq_sig", "--lib", "sdmss::")
OUTER = (
    "--workspace",
    "--exclude",
    "pqsk-fuzz",
    "--test",
    "it",
    "--",
    "stores::",
    "is_spent",
    "probes",
)


@dataclass(frozen=True)
class Rule:
    """`code` enforces the rule in `file`; `without` takes its place. Spacing is ignored."""

    name: str
    file: str
    code: str
    without: str
    tests: tuple[str, ...] = MODEL

    def remove(self, source: str) -> str:
        pattern = r"\s*".join(map(re.escape, self.code.split()))
        changed, count = re.subn(pattern, lambda _: self.without, source)
        if count != 1:
            sys.exit(f"{self.name}: its code stands {count} times in {self.file}, not once")
        return changed


def sdmss(module: str, *rules: tuple[str, str, str]) -> list[Rule]:
    path = f"{SDMSS}/{module}.rs"
    return [Rule(name, path, code, without) for name, code, without in rules]


RULES = [
    *sdmss(
        "rules",
        ("row 1", "if state.frozen {", "if false {"),
        ("row 2", "hint.map_or(needs_hint,", f"hint.map_or(decide(params, run, {START}, None),"),
        ("row 3, k = S", "shallow(params.shallow_leaves(), true)", "shallow(1, true)"),
        ("row 3, the root", "params.shallow_leaves(), true)", "params.shallow_leaves(), false)"),
        ("row 3, not when stale", "return if !is_stale {", "return if true {"),
        ("row 2a", "renew(key.epoch) // Row 2a", "needs_hint //"),
        (
            "row 4",
            "if_backup(new_epoch, retired)",
            f"decide(params, run, {START.replace('Epoch([0; 16])', 'epoch')}, hint)",
        ),
        ("row 5", "hint.epoch == state.parent", "false"),
        ("row 6", "hint.epoch == state.parent", "true"),
        ("row 7, shallow", "hint.shallow > key.shallow ||", ""),
        ("row 7, deep", "|| hint.deep > key.deep", ""),
        ("row 7, the freeze", "state: state.frozen(),", "state,"),
        ("row 7a", "if is_stale { renew", "if false { renew"),
        ("row 7b", "if skips { Action::Skip(saved) // Row 7b", "if false { Action::Skip(saved) //"),
        ("version 1 goes stale", "is_stale = params.has_backup() &&", "is_stale = renews &&"),
        ("row 8", "shallow_lost < params.shallow_leaves()", "false"),
        ("row 8, k", "shallow(shallow_lost + 1,", "shallow(1,"),
        ("row 8, the root", "deep_lost != 0", "false"),
        ("row 9", "deep_lost < params.deep_leaves()", "false"),
        ("row 9, the hinted window", "window: hint.deep", "window: key.deep"),
        ("row 10, the renewal", "else if renews {", "else if false {"),
        (
            "row 10",
            "if_backup(Action::Backup(saved), Action::Refuse(Marker::Exhausted))",
            "Action::Refuse(Marker::Exhausted)",
        ),
    ),
    *sdmss(
        "signer",
        ("the hint proof", "self.seed.hint_proof(position) == hint_proof", "true"),
        ("the skip", "saved.state.position.shallow += 1;", ""),
        (
            "write first",
            "self.commit(device, Saved { state, lineage })?; let mut",
            "Committed(state); let mut",
        ),
        ("read back", "device.load().map_err(SignError::Device)? != Some(saved)", "false"),
    ),
    *sdmss(
        "one_time",
        ("the leaves are signed", "self.leaves, self.root.unwrap_or", "self.root.unwrap_or"),
        ("the root is signed", "self.root.unwrap_or_default(), message[0]", "message[0]"),
        ("s' is signed", "&self.position.shallow.to_be_bytes(),", ""),
        ("d' is signed", "&self.position.deep.to_be_bytes(),", ""),
        (
            "the exact length",
            "reader.require_len(signature_len(params, is_deep, renewed, has_root))?;",
            "",
        ),
    ),
    *sdmss(
        "backup/hybrid",
        ("the body is signed", "commitment, body, message[0]", "commitment, message[0]"),
        ("the ES256 half", "&& es256::verify(self.p256_key, &signed, self.es256)", ""),
        (
            "the ML-DSA half",
            "ml_dsa::verify(self.ml_dsa_key, &signed, CONTEXT, self.ml_dsa) &&",
            "",
        ),
        (
            "the commitment",
            "*proof.commitment(params) == *commitment && proof.signs(commitment,",
            "proof.signs(&proof.commitment(params),",
        ),
    ),
    *sdmss(
        "backup/hash",
        (
            "SLH-DSA signs the body",
            "[params, body, message[0], message[1]]",
            "[params, &[], message[0], message[1]]",
        ),
    ),
    *sdmss(
        "backup/mod",
        ("the backup's exact length", "reader.require_len(signature_len(params))?;", ""),
    ),
    *sdmss(
        "verify",
        ("an unspent leaf", "if spent == 0", "if false"),
        ("within the window", "if spent > reach", "if false"),
        (
            "s' >= cs",
            "position.shallow.checked_sub(self.position.shallow)",
            "Some(position.shallow.saturating_sub(self.position.shallow))",
        ),
        (
            "d' >= cd",
            "position.deep.checked_sub(self.position.deep)",
            "Some(position.deep.saturating_sub(self.position.deep))",
        ),
        ("the leaf is held", "used.ends_with(&recovered)", "true"),
        (
            "the path leads to the root",
            "tree.climb(&hasher, leaf, recovered, signature.path) == self.root",
            "true",
        ),
        ("a backup never moves back", "(self.distance_to(position)?, None)", "((0, 0), None)"),
        ("the parent", "state.parent == epoch &&", ""),
        (
            "the new backup key",
            "said.next_key.map_or(self.commitment, Node::new)",
            "self.commitment",
        ),
        ("the new root", "root.map_or(self.root, Node::new)", "self.root"),
    ),
    Rule(
        "row 5a",
        f"{SDMSS}/rules.rs",
        "renews && saved.lineage.has_left",
        "false && saved.lineage.has_left",
        UNIT,
    ),
    Rule(
        "the limit of 2a",
        f"{SDMSS}/rules.rs",
        "saved.lineage.unconfirmed < UNHINTED_RENEWALS",
        "true",
        UNIT,
    ),
    Rule(
        "no backup within an epoch",
        f"{SDMSS}/verify.rs",
        "is_in_epoch && params.has_hash_backup()",
        "false",
        UNIT,
    ),
    Rule("a lazy commit", f"{SDMSS}/verify.rs", "said.root.is_none()", "true", UNIT),
    Rule("a new epoch has a reason", f"{SDMSS}/verify.rs", "&& state.reason.is_some()", "", UNIT),
    Rule("defined heads", f"{SDMSS}/one_time.rs", "if !is_defined", "if false", UNIT),
    Rule("computing twice", "libraries/pq_sig/src/leaves.rs", "self.twice &&", "false &&", UNIT),
    Rule(
        "verifying before release",
        f"{SDMSS}/signer.rs",
        "message) != expected",
        "message) != expected && false",
        UNIT,
    ),
    Rule(
        "points belong to one leaf",
        f"{SDMSS}/signer.rs",
        "unfolded.is_for(&spending)",
        "unfolded.is_for(&spending) || true",
        UNIT,
    ),
    Rule(
        "a probe is free", "src/ctap/commands/sign_in.rs", "if context.is_probe", "if false", OUTER
    ),
    Rule(
        "a sign-in ends once",
        "relying_party/src/ceremonies/login.rs",
        "login.mark.spend(tx);",
        "",
        OUTER,
    ),
    Rule(
        "a registration ends once",
        "relying_party/src/ceremonies/registration.rs",
        "tx.delete(&entry);",
        "",
        OUTER,
    ),
    Rule("compare-and-swap", "relying_party/src/database.rs", "Ok(made)", "Ok(true)", OUTER),
]


def failure(copy: Path, tests: tuple[str, ...]) -> str | None:
    """Why `tests` fail in `copy`, or None if they pass."""
    command = ["cargo", "test"]
    subprocess.run([*command, "--no-run", *tests], cwd=copy, check=True, capture_output=True)
    run = subprocess.run([*command, *tests], cwd=copy, capture_output=True, text=True)
    if run.returncode == 0:
        return None
    output = run.stdout + run.stderr
    cause = re.search(r"(broken: .*?), by", output) or re.search(r"(panicked at \S+):\n", output)
    return cause[1] if cause else "the tests fail"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these rules")
    parser.add_argument("--check", action="store_true", help="only find each rule's code")
    args = parser.parse_args()
    rules = [rule for rule in RULES if rule.name in args.names or not args.names]
    if len(rules) < len(args.names):
        parser.error(f"the rules are: {'; '.join(rule.name for rule in RULES)}")
    removals = [(rule, rule.remove((ROOT / rule.file).read_text())) for rule in rules]
    if args.check:
        return

    copy = ROOT / "target" / "without-a-rule"
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(None, tracked.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, copy / name)
    for tests in dict.fromkeys(rule.tests for rule in rules):
        if cause := failure(copy, tests):
            sys.exit(f"the tests fail with every rule in place: {cause}")

    missed = 0
    for rule, source in removals:
        original = (copy / rule.file).read_text()
        (copy / rule.file).write_text(source)
        cause = failure(copy, rule.tests)
        (copy / rule.file).write_text(original)
        print(f"{rule.name:28} {cause or 'NOT CAUGHT'}", flush=True)
        missed += cause is None
    print(f"{len(rules) - missed} of {len(rules)} removals were caught")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()

//! The real table and verifier against the model that `assurance/proof` proves the guarantees of.

use std::process::Command;

use serde_json::Value;

use super::*;
use crate::sdmss::rules::{self, Action, Leaf};

const THIS_RUN: [u8; 16] = [1; 16];
const EARLIER_RUN: [u8; 16] = [2; 16];

/// One line of `cases.py`.
struct Case {
    line: Value,
    params: Params,
    run: Run,
    saved: Option<Saved>,
    hint: Option<Position>,
}

fn number(value: &Value) -> u32 {
    value.as_u64().unwrap().try_into().unwrap()
}

fn epoch(value: &Value) -> Epoch {
    Epoch([number(value) as u8; 16])
}

fn position(value: &Value) -> Position {
    Position {
        epoch: epoch(&value["E"]),
        shallow: number(&value["s"]),
        deep: number(&value["d"]),
    }
}

fn saved(key: &Value) -> Option<Saved> {
    let (reason, renewed) = match number(&key["reason"]) as u8 {
        4 => (Some(Reason::StateLost), true),
        code => (Reason::from_code(code).unwrap(), false),
    };
    let state = State {
        position: position(key),
        parent: epoch(&key["parent"]),
        reason,
        frozen: key["frozen"] == true,
    };
    let mut lineage = Vec::from(match (key["stale"] == true, key["unclaimed"] == true) {
        (true, true) => [0; 16],
        (true, false) => EARLIER_RUN,
        (false, _) => THIS_RUN,
    });
    lineage.extend([renewed.into(), number(&key["unconfirmed"]) as u8]);
    lineage.extend(
        key["past"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|past| [number(past) as u8; 4]),
    );
    let lineage = Lineage::from_bytes(&lineage).unwrap();
    (key["exists"] == true).then_some(Saved { state, lineage })
}

impl Case {
    fn new(line: &str) -> Self {
        let line: Value = serde_json::from_str(line).unwrap();
        let (suite, key, hint) = (&line["suite"], &line["key"], &line["hint"]);
        let version = number(&suite["version"]) as u8;
        let [hs, hd] = ["S", "D"].map(|size| number(&suite[size]).ilog2() as u8);
        let backup = version * u8::from(suite["has_backup"] == true);
        Self {
            params: Params::from_bytes([version, 16, hs, hd, 0x44, backup]).unwrap(),
            // A pure state names no run, so only this makes it stale.
            run: match backup == 0 && key["stale"] == true {
                true => Run::Never,
                false => Run::Since(THIS_RUN),
            },
            saved: saved(key),
            hint: (hint["given"] == true).then(|| position(hint)),
            line,
        }
    }

    /// Requires what the device would hold to be what the model's key holds.
    fn assert_leaves(&self, actual: Option<Saved>) {
        let kept = |Saved { state, lineage }| (state, self.params.has_backup().then_some(lineage));
        assert_eq!(
            actual.map(kept),
            saved(&self.line["after"]).map(kept),
            "{}",
            self.line
        );
    }

    fn check_the_table(&self) {
        let (claims, all) = (&self.line["signature"], self.params.shallow_leaves());
        // The tier, the marker, `k`, whether there is a root, and the deep window.
        let (after, said) = match rules::decide(self.params, self.run, self.saved, self.hint) {
            Action::Refuse(marker) => (self.saved, [0, marker.byte().into(), 0, 1, 0]),
            Action::Freeze(saved) => (Some(saved), [0, Marker::Retired.byte().into(), 0, 1, 0]),
            Action::Spend(mut saved, Leaf::Shallow { renewed, with_root }) => {
                saved.state.position.shallow += 1;
                (Some(saved), [1, 0, renewed, with_root.into(), 0])
            }
            Action::Spend(mut saved, Leaf::Deep { window }) => {
                saved.state.position.deep += 1;
                (Some(saved), [2, 0, all, 1, window])
            }
            Action::Skip(mut saved) => {
                saved.state.position.shallow += 1;
                (Some(saved), [3, 0, all, 1, 0])
            }
            Action::Backup(saved) => (Some(saved), [3, 0, all, 1, 0]),
            Action::NewEpoch {
                parent,
                reason,
                lineage,
            } => {
                let state = State::start_of(epoch(&self.line["fresh"]), parent, Some(reason));
                (Some(Saved { state, lineage }), [3, 0, all, 1, 0])
            }
        };
        let [tier, marker, k, window] =
            ["tier", "marker", "k", "window"].map(|name| number(&claims[name]));
        assert_eq!(
            said,
            [tier, marker, k, (claims["has_root"] == true).into(), window],
            "{}",
            self.line
        );
        self.assert_leaves(after);
    }

    /// Signs in earnest, and returns each verifier's verdict.
    fn check_the_verifier(&self, verifiers: &[Value]) -> Vec<Option<Tier>> {
        let mut signer = Signer::new(self.params, SEED.into());
        let record_at = |signer: &mut Signer, position| {
            let state = State {
                position,
                ..State::start_of(position.epoch, Epoch::default(), None)
            };
            signer
                .public_key(&mut Ram::new(Some(state)))
                .unwrap()
                .unwrap()
        };
        let hint = self.hint.map(|at| record_at(&mut signer, at).hint([0; 12]));
        let mut device = Ram::new(self.saved.map(|saved| saved.state));
        (device.lineage, device.run) = (
            self.saved.map(|saved| saved.lineage).unwrap_or_default(),
            self.run,
        );
        let signature = signer
            .sign(&mut device, hint.as_ref(), &[], &[0; 32])
            .unwrap();

        let mut state = device.state.unwrap();
        let reached = record_at(&mut signer, state.position);
        if self.line["after"]["E"] == self.line["fresh"] {
            state.position.epoch = epoch(&self.line["fresh"]);
        }
        self.assert_leaves(Some(Saved {
            state,
            lineage: device.lineage,
        }));
        let verdict = |verifier: &Value| {
            let record = record_at(&mut signer, position(verifier));
            let verified = record.verify(&[0; 32], signature.as_bytes()).ok();
            let expected = (verifier["accepts"] == true).then_some(&reached);
            assert_eq!(
                verified.as_ref().map(|v| &v.record),
                expected,
                "{verifier} in {}",
                self.line
            );
            verified.map(|verified| verified.tier)
        };
        verifiers.iter().map(verdict).collect()
    }
}

#[test]
#[ignore = "needs python3 with z3-solver"]
fn the_proved_model_agrees() {
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../assurance/proof/cases.py"
    );
    let output = Command::new("python3").arg(script).output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    let (mut requests, mut verdicts) = (0, std::collections::BTreeMap::new());
    for case in str::from_utf8(&output.stdout)
        .unwrap()
        .lines()
        .map(Case::new)
    {
        requests += 1;
        case.check_the_table();
        let verifiers = case.line["verifiers"].as_array().unwrap();
        if !verifiers.is_empty() {
            for verdict in case.check_the_verifier(verifiers) {
                *verdicts.entry(verdict).or_insert(0) += 1;
            }
        }
    }
    std::println!("{requests} requests; verdicts: {verdicts:?}");
    assert!(verdicts.len() == 4 && verdicts.values().all(|&count| count > 50));
}

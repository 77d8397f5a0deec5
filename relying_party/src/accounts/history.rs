//! A credential's last sign-ins, as they are stored.
//!
//! They would be most of an account's JSON, which every sign-in reads and writes whole. So each
//! leaves out the members that say nothing, and they are parsed only when asked for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::SignIn;

const MAX_LEN: usize = 10;

/// A JSON list, newest first.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct History(Box<RawValue>);

impl History {
    /// A damaged sign-in is left out, so that the account can still be listed and disabled.
    pub(crate) fn iter(&self) -> impl Iterator<Item = SignIn> {
        (self.unparsed().into_iter()).filter_map(|json| serde_json::from_str(json.get()).ok())
    }

    pub(crate) fn add(&mut self, sign_in: &SignIn) {
        let (latest, mut all) = (raw(&brief(&raw(sign_in))), self.unparsed());
        all.insert(0, &latest);
        all.truncate(MAX_LEN);
        self.0 = raw(&all);
    }

    fn unparsed(&self) -> Vec<&RawValue> {
        serde_json::from_str(self.0.get()).unwrap_or_default()
    }
}

impl Default for History {
    fn default() -> Self {
        Self(raw(&[(); 0]))
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        // Formats 1 and 2 spelt out every member.
        match self.0.get().contains("false") {
            true => to.collect_seq(self.unparsed().into_iter().filter_map(brief)),
            false => self.0.serialize(to),
        }
    }
}

/// The members of a sign-in that say something, unless it is damaged.
fn brief(sign_in: &RawValue) -> Option<BTreeMap<&str, &RawValue>> {
    let mut members: BTreeMap<&str, &RawValue> = serde_json::from_str(sign_in.get()).ok()?;
    members.retain(|&name, value| {
        !matches!(
            (name, value.get()),
            (_, "null" | "false") | ("skipped" | "counter", "0")
        )
    });
    Some(members)
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("a history holds nothing that JSON cannot")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_history_is_respelt_and_loses_nothing() {
        let old = r#"[
            {"at":2,"tier":"backup","leaf":null,"skipped":0,"signatureBytes":4000,"newEpoch":"verifier_ahead","cloneWarning":true},
            {"at":1,"tier":"shallow","leaf":0,"skipped":0,"signatureBytes":597,"newEpoch":null,"cloneWarning":false}
        ]"#;
        let old: History = serde_json::from_str(old).unwrap();
        let stored = serde_json::to_string(&old).unwrap();
        assert!(stored.ends_with(r#"{"at":1,"leaf":0,"signatureBytes":597,"tier":"shallow"}]"#));
        let new: History = serde_json::from_str(&stored).unwrap();
        assert_eq!(new.iter().count(), 2);
        assert!(new.iter().eq(old.iter()));
    }
}

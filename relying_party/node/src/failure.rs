//! How a call fails.

use std::fmt::Display;

use pqsk_rp_core::Error;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Failure {
    /// The ceremony is refused, which becomes a `PqskError`.
    Refusal {
        code: &'static str,
        status: u16,
        message: String,
    },
    /// The site's own arguments are wrong, which becomes a `TypeError`.
    Misuse(String),
}

impl Failure {
    pub(crate) fn misuse(cause: impl Display) -> Self {
        Self::Misuse(cause.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refusal {
            code: error.code(),
            status: error.status(),
            message: error.to_string(),
        }
    }
}

impl From<serde_path_to_error::Error<serde_json::Error>> for Failure {
    /// Leaves out the line, the column and the call's own wrappers, which the caller never saw.
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let (path, text) = (error.path().to_string(), error.inner().to_string());
        let cause = text
            .rsplit_once(" at line ")
            .map_or(&*text, |parts| parts.0);
        match path.rsplit("request.").next() {
            Some(".") | None => Self::misuse(cause),
            Some(member) => Self::misuse(format_args!("{member}: {cause}")),
        }
    }
}

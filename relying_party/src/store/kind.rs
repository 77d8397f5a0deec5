//! The kinds of entry that the relying party and its sealer write. `docs/server.md` says what each holds.

macro_rules! kinds {
    ($($name:ident = $word:literal,)+) => {
        $(#[doc = concat!("`", $word, "`")] pub const $name: &str = $word;)+
    };
}

kinds! {
    ACCOUNT = "account",
    ADMINS = "admins",
    CEREMONY = "ceremony",
    DRAFT = "draft",
    ENROLMENT = "enrolment",
    EVENT = "event",
    FORMAT = "format",
    HORIZON = "horizon",
    OIDC_CLIENT = "oidc_client",
    OIDC_GRANT = "oidc_grant",
    OIDC_KEYS = "oidc_keys",
    OWNER = "owner",
    PROBE = "probe",
    REMOVAL = "removal",
    RETIRED = "retired",
    SEAL = "seal",
    SEAL_KEY = "seal_key",
    SECRET = "secret",
    SESSION = "session",
    SPENT = "spent",
    TICKET = "ticket",
    UNSEALED = "unsealed",
    USER_EVENT = "user_event",
    USER_ID = "user_id",
}

/// The key of the [`SEAL_KEY`] entry that holds a log's first key.
pub const FIRST_SEAL_KEY: &str = "first";
/// The key of the one that says that a restore has ended that log.
pub const ENDED_LOG: &str = "ended";

//! A PostgreSQL URL, read as libpq reads it.
//!
//! sqlx passes over the parameters that it does not know, and so would connect in the clear where
//! libpq demands TLS. Here each parameter is honoured, known to be harmless, or refused.

use std::collections::HashMap;
use std::path::Path;

use sqlx::postgres::{PgConnectOptions, PgSslMode};

use url::Url;

use super::StoreError;

/// What sqlx reads by itself, and then what libpq has that does not bear on security.
const HARMLESS: &str = "host hostaddr port dbname user password application_name options sslcert \
    ssl-cert sslkey ssl-key statement-cache-capacity \
    connect_timeout client_encoding fallback_application_name keepalives keepalives_idle \
    keepalives_interval keepalives_count tcp_user_timeout target_session_attrs load_balance_hosts \
    sslcompression sslsni";

/// What sqlx cannot do: each parameter, its variable, and the values that demand nothing more of it.
const UNSUPPORTED: [(&str, &str, &[&str]); 12] = [
    (
        "channel_binding",
        "PGCHANNELBINDING",
        &["disable", "prefer"],
    ),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslnegotiation", "PGSSLNEGOTIATION", &["postgres"]),
    (
        "ssl_min_protocol_version",
        "PGSSLMINPROTOCOLVERSION",
        &["TLSv1", "TLSv1.1", "TLSv1.2"],
    ),
    (
        "ssl_max_protocol_version",
        "PGSSLMAXPROTOCOLVERSION",
        &["TLSv1.3"],
    ),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslpassword", "", &[]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("service", "PGSERVICE", &[]),
];

/// `variable` reads the environment.
pub(super) fn parse(
    url: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<PgConnectOptions, StoreError> {
    let options: PgConnectOptions = url.parse().map_err(unusable)?;
    let mut given = parameters(&Url::parse(url).map_err(unusable)?)?;
    let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
    let mut take = |name: &str, fallback: &str| {
        let value = given.remove(name).or_else(|| variable(fallback));
        value.filter(|value| !value.is_empty())
    };
    for (name, fallback, harmless) in UNSUPPORTED {
        if take(name, fallback).is_some_and(|value| !harmless.contains(&value.as_str())) {
            let or_variable = if fallback.is_empty() { "" } else { " or " };
            return Err(unusable(format!(
                "pqsk cannot do what {name}{or_variable}{fallback} asks; sslmode=verify-full \
                 authenticates the server without it"
            )));
        }
    }
    let (mode, root) = (
        take("sslmode", "PGSSLMODE"),
        take("sslrootcert", "PGSSLROOTCERT"),
    );
    // A value is never quoted, as it may be a password.
    if let Some(name) = given.keys().min() {
        return Err(unusable(format!(
            "{name:?} is not a parameter that pqsk knows"
        )));
    }

    let mode = mode.or_else(|| {
        variable("PGREQUIRESSL")?
            .starts_with('1')
            .then(|| "require".into())
    });
    let mode = mode.map(|mode| mode.parse()).transpose().map_err(|_| {
        unusable("sslmode or PGSSLMODE must be disable, allow, prefer, require, verify-ca or verify-full")
    })?;
    let in_home = || Some(variable("HOME")? + "/.postgresql/root.crt");
    let root = root.or_else(|| in_home().filter(|file| Path::new(file).exists()));
    let mode = match (mode, root.as_deref()) {
        (None | Some(PgSslMode::VerifyFull), Some("system")) => {
            return Ok(options
                .ssl_mode(PgSslMode::VerifyFull)
                .ssl_root_cert_from_pem(Vec::new()));
        }
        (_, Some("system")) => {
            return Err(unusable("sslrootcert=system needs sslmode=verify-full"));
        }
        // libpq checks the chain in both cases. sqlx trusts the public authorities beside the given
        // root, so unless the host's name is checked too, anyone's certificate would do.
        (Some(PgSslMode::VerifyCa), _) | (Some(PgSslMode::Require), Some(_)) => {
            PgSslMode::VerifyFull
        }
        // To sqlx, `allow` means never.
        (None | Some(PgSslMode::Allow), _) => PgSslMode::Prefer,
        (Some(mode), _) => mode,
    };
    Ok(match root {
        Some(root) => options.ssl_mode(mode).ssl_root_cert(root),
        None => options.ssl_mode(mode),
    })
}

/// The URL's parameters but the harmless, under libpq's main names. The last of a name counts.
fn parameters(url: &Url) -> Result<HashMap<String, String>, StoreError> {
    if url.fragment().is_some() || url.query().is_some_and(|query| query.contains('?')) {
        return Err(unusable(
            "join its parameters with &, and write # as %23 and ? as %3F",
        ));
    }
    let mut parameters = HashMap::new();
    for (name, value) in url.query_pairs() {
        let (name, value) = match (&*name, &*value) {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            ("requiressl", "0") => ("sslmode", "prefer"),
            ("ssl" | "requiressl", _) => {
                return Err(unusable(format!("write sslmode in place of {name}")));
            }
            ("ssl-mode", mode) => ("sslmode", mode),
            ("ssl-root-cert" | "ssl-ca", file) => ("sslrootcert", file),
            (name, _)
                if name.starts_with("options[")
                    || HARMLESS.split(' ').any(|known| known == name) =>
            {
                continue;
            }
            other => other,
        };
        parameters.insert(name.to_owned(), value.to_owned());
    }
    Ok(parameters)
}

fn unusable(cause: impl ToString) -> StoreError {
    StoreError::Url(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mode, or the refusal.
    fn outcome(query: &str, environment: &str) -> String {
        let variable = |name: &str| {
            Some(
                environment
                    .strip_prefix(name)?
                    .strip_prefix('=')?
                    .to_owned(),
            )
        };
        match parse(
            &format!("postgres://u:hunter2@localhost/db?{query}"),
            variable,
        ) {
            Ok(options) => format!("{:?}", options.get_ssl_mode()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn tls_is_at_least_as_strict_as_in_libpq() {
        for (query, environment, mode) in [
            ("connect_timeout=5&options[search_path]=a", "", "Prefer"),
            ("sslmode=allow", "", "Prefer"),
            ("ssl=true", "", "Require"),
            ("requiressl=1", "", "Require"),
            ("sslmode=disable&ssl=true", "", "Require"),
            ("ssl=true&sslmode=disable", "", "Disable"),
            ("", "PGREQUIRESSL=1", "Require"),
            ("", "PGSSLMODE=require", "Require"),
            ("sslmode=disable", "PGSSLMODE=require", "Disable"),
            ("sslmode=require&channel_binding=prefer", "", "Require"),
            ("sslmode=require&sslrootcert=ca.pem", "", "VerifyFull"),
            ("ssl=true", "PGSSLROOTCERT=ca.pem", "VerifyFull"),
            ("sslmode=verify-ca&sslrootcert=ca.pem", "", "VerifyFull"),
            ("sslrootcert=system", "", "VerifyFull"),
        ] {
            assert_eq!(outcome(query, environment), mode, "{query} {environment}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (query, environment, cause) in [
            ("ssl=1", "", "write sslmode"),
            ("tls=true", "", "\"tls\""),
            ("SSLMODE=require", "", "\"SSLMODE\""),
            ("sslmode=required", "", "required"),
            ("", "PGSSLMODE=required", "PGSSLMODE"),
            ("channel_binding=require", "", "channel_binding"),
            ("", "PGCHANNELBINDING=require", "PGCHANNELBINDING"),
            ("sslcrl=revoked.pem", "", "sslcrl"),
            ("sslpassword=hunter2", "", "sslpassword"),
            (
                "ssl_min_protocol_version=TLSv1.3",
                "",
                "ssl_min_protocol_version",
            ),
            ("sslmode=require&sslrootcert=system", "", "verify-full"),
            ("connect_timeout=5?sslmode=require", "", "with &"),
        ] {
            let refusal = outcome(query, environment);
            assert!(
                refusal.contains(cause) && !refusal.contains("hunter2"),
                "{refusal}"
            );
        }
    }
}

//! The settings that are one of a few words.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::ConfigError;

/// Defines a setting that is one of a few words, with its conversions to and from text.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl FromStr for $name {
            type Err = ConfigError;

            fn from_str(text: &str) -> Result<Self, ConfigError> {
                match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(ConfigError::Choice { given: text.to_owned(), choices: &[$($word),+] }),
                }
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

choice! {
    /// Who must use a post-quantum key. It governs registration, sign-in and open sessions alike.
    PostQuantum {
        /// Nobody: any key will do.
        Optional = "optional",
        /// Every account that has ever had one. Removing that key does not lift the demand, so
        /// nobody can downgrade the account.
        PerAccount = "per-account",
        /// Everybody.
        Required = "required",
    }
}

choice! {
    /// How much a site wants something of a key, in WebAuthn's words.
    Requirement {
        /// Better without it.
        Discouraged = "discouraged",
        /// Wanted, if the key can.
        Preferred = "preferred",
        /// The ceremony fails without it.
        Required = "required",
    }
}

choice! {
    /// What to do when a valid signature suggests that its key was cloned or rolled back.
    ///
    /// The signs are a new sd-MSS epoch for any reason but lost state, and an ordinary key's
    /// counter failing to rise. A suspended credential stays so until the site clears it.
    OnClone {
        /// Refuse a sign-in whose counter did not rise, and accept the other signs, as the honest
        /// key would give them too. Report them all, and suspend nothing.
        Refuse = "refuse",
        /// Accept the sign-in, and say so in the result and the audit trail.
        Report = "report",
        /// Suspend the credential.
        Suspend = "suspend",
        /// Suspend it on lost state too. A thief can claim that reason, but so does an honest key
        /// that has evicted a credential's record to make room.
        SuspendOnNewEpoch = "suspend-on-new-epoch",
    }
}

choice! {
    /// Where the key is: WebAuthn's `authenticatorAttachment`. Browsers offer no other kind.
    Attachment {
        /// In the user's device.
        Platform = "platform",
        /// Outside it: a security key or a phone.
        CrossPlatform = "cross-platform",
    }
}

choice! {
    /// What kind of key the browser should suggest first: one of WebAuthn's `hints`.
    ClientHint {
        /// A security key.
        SecurityKey = "security-key",
        /// A passkey on the user's device.
        ClientDevice = "client-device",
        /// A passkey on a phone nearby.
        Hybrid = "hybrid",
    }
}

choice! {
    /// The `mediation` that the page passes to `navigator.credentials.create()`.
    Mediation {
        /// The browser asks the user, as it does by default.
        Optional = "optional",
        /// The same, for a registration.
        Required = "required",
        /// A password manager that has just signed the user in makes a passkey without asking.
        Conditional = "conditional",
    }
}

impl PostQuantum {
    /// Whether an account that has, or has never, had a post-quantum key must use one.
    pub fn applies(self, account_has_had_one: bool) -> bool {
        match self {
            Self::Optional => false,
            Self::PerAccount => account_has_had_one,
            Self::Required => true,
        }
    }
}

impl Requirement {
    /// This requirement, or `wanted` if that asks for more.
    pub(crate) fn raised_to(self, wanted: Option<Self>) -> Self {
        wanted
            .filter(|&wanted| wanted as u8 > self as u8)
            .unwrap_or(self)
    }
}

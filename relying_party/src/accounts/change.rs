//! Making an account, and changing what an operator may say about it.

use serde::{Deserialize, Deserializer};

use super::admins::Role;
use super::model::{Account, Credential};
use super::names::{self, Username};
use crate::database::transact;
use crate::{AccountInfo, Accounts, EventKind, Result};

/// What to set in an account. What is `None` stays as it is, and an empty value clears.
///
/// In JSON, null clears too, and an unknown member is an error.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AccountChange {
    /// Its name. Its keys, sessions, enrolment link and events follow a new one.
    pub username: Option<String>,
    /// Whether that name may be one that another account has had. Applications that go by names
    /// will give this account what was the other's.
    pub reuse_name: bool,
    /// Its e-mail address, which applications will trust.
    #[serde(deserialize_with = "null_clears")]
    pub email: Option<String>,
    /// Its user's full name. Once an operator has set it, the user cannot change it.
    #[serde(deserialize_with = "null_clears")]
    pub display_name: Option<String>,
    /// All of its groups.
    #[serde(deserialize_with = "null_clears")]
    pub groups: Option<Vec<String>>,
    /// Whether it is an administrator's. The last who can sign in cannot be demoted or disabled.
    pub admin: Option<bool>,
    /// Whether it is shut out. That ends its sessions and its link for good, and keeps its keys.
    pub disabled: Option<bool>,
}

fn null_clears<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
}

impl AccountChange {
    /// A change that gives this name, and nothing else.
    pub fn named(username: &str) -> Self {
        Self {
            username: Some(username.to_owned()),
            ..Self::default()
        }
    }

    /// Whether it does more than disable or demote. Applications go by names, addresses and groups.
    fn may_grant(&self) -> bool {
        let details = [&self.username, &self.email, &self.display_name];
        details.iter().any(|detail| detail.is_some())
            || self.groups.is_some()
            || self.admin == Some(true)
            || self.disabled == Some(false)
    }

    /// Makes all of the change but for the name, and returns the events that describe it.
    fn apply(&self, account: &mut Account) -> Result<Vec<(EventKind, String)>> {
        let mut events = Vec::new();
        let mut note = |differs: bool, what: &str, value: Option<&str>| {
            let detail = match value {
                Some(value) => format!("the {what} became \"{value}\""),
                None => format!("the {what} was cleared"),
            };
            events.extend(differs.then_some((EventKind::AccountChanged, detail)));
        };
        if let Some(email) = self.email.as_deref().map(names::email).transpose()? {
            note(email != account.email, "e-mail address", email.as_deref());
            account.email = email;
        }
        if let Some(typed) = &self.display_name {
            let name = names::display_name(typed)?;
            note(
                name != account.display_name,
                "display name",
                name.as_deref(),
            );
            (account.display_name_is_fixed, account.display_name) = (name.is_some(), name);
        }
        if let Some(groups) = self.groups.as_deref().map(names::groups).transpose()? {
            let list = Some(groups.join(",")).filter(|list| !list.is_empty());
            note(groups != account.groups, "list of groups", list.as_deref());
            account.groups = groups;
        }
        if let Some(admin) = self.admin.filter(|&admin| admin != account.admin) {
            account.admin = admin;
            let is = if admin { "now" } else { "no longer" };
            let detail = format!("the user is {is} an administrator");
            events.push((EventKind::AccountChanged, detail));
        }
        match (account.disabled, self.disabled) {
            (false, Some(true)) => {
                (account.disabled, account.enrolment) = (true, None);
                (account.credentials.iter_mut()).for_each(Credential::end_sessions);
                events.push((EventKind::Disabled, "the account was disabled".into()));
            }
            (true, Some(false)) => {
                account.disabled = false;
                events.push((EventKind::Enabled, "the account was enabled".into()));
            }
            _ => {}
        }
        Ok(events)
    }
}

impl Accounts {
    /// Makes an account without credentials, whatever the policy, for
    /// [`create_enrolment`](Self::create_enrolment) to give it one. Refuses a name that another
    /// account has, or has had.
    pub async fn create(&self, username: &str) -> Result<AccountInfo> {
        self.create_with(&AccountChange::named(username)).await
    }

    /// Like [`create`](Self::create), with all that `change` says. It must give a name.
    pub async fn create_with(&self, change: &AccountChange) -> Result<AccountInfo> {
        let name = Username::parse(change.username.as_deref().unwrap_or_default())?;
        transact!(self.db, tx => {
            let mut account = Account::new(name.shown.clone(), Account::new_handle());
            let events = change.apply(&mut account)?;
            self.check_free(&name.key, &account, change.reuse_name).await?;
            let roster = self.review(&account, Role::User).await?;
            Self::insert(tx, &name.key, &account);
            roster.stage(tx);
            let made = (EventKind::AccountCreated, "the account was made without a key".into());
            for (kind, detail) in [made].into_iter().chain(events) {
                self.audit(tx, kind, &account.name, None, &detail);
            }
            AccountInfo::of(&account)
        })
    }

    /// Makes all of `change` to the account with this user ID, or none of it.
    pub async fn update(&self, user_id: &str, change: &AccountChange) -> Result<AccountInfo> {
        let name = change
            .username
            .as_deref()
            .map(Username::parse)
            .transpose()?;
        transact!(self.db, tx => {
            let mut account = self.with_id(user_id).await?;
            let was = self.role(&account);
            let events = change.apply(&mut account)?;
            if change.may_grant() {
                self.check_grant(&mut account)?;
            }
            let roster = self.review(&account, was).await?;
            let mut info = AccountInfo::of(&account)?;
            match name.as_ref().filter(|name| name.shown != account.name) {
                Some(name) => self.rename_account(tx, &mut account, name, change.reuse_name).await?,
                None if events.is_empty() && change.display_name.is_none() => {}
                None => tx.replace(&account),
            }
            roster.stage(tx);
            for (kind, detail) in events {
                self.audit(tx, kind, &account.name, None, &detail);
            }
            info.username.clone_from(&account.name);
            Ok(info)
        })
    }

    /// Keeps a classical session from giving anything to an account that signs in post-quantum, or
    /// will through its link. That account may be its own user's, or an accomplice's.
    fn check_grant(&self, account: &mut Account) -> Result<()> {
        let mut algorithms = account.credentials.iter().map(Credential::counts_as);
        if algorithms.any(|algorithm| algorithm.is_post_quantum()) {
            self.actor.check_post_quantum()?;
        }
        account.enrolment_under = account.enrolment_under.or(self.actor.classical);
        Ok(())
    }
}

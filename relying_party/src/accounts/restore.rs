//! Putting an archive back.

use std::path::{Path, PathBuf};

use super::format;
use crate::Result;
use crate::database::Database;
use crate::store::SqlStore;
use crate::store::kind::{CEREMONY, DRAFT, ENROLMENT, SESSION};
use crate::store::sql::archive::cannot;
use crate::store::sql::sqlite;

impl SqlStore {
    /// Replaces all that the store at `url` holds by what `file` holds, but for sessions, enrolment
    /// links and ceremonies. It happens whole or not at all. `file` comes from
    /// [`backup`](Self::backup), or is a copy of a SQLite store.
    ///
    /// A SQLite database that is too damaged to write is set aside, and its new name is returned.
    pub async fn restore(url: &str, file: &Path) -> Result<Option<PathBuf>> {
        let archive = sqlite::open_archive(file).await?;
        let restored = async {
            if format::read(&Database::new(archive.clone()))
                .await?
                .is_none()
            {
                return Err(cannot("restore", file, "no server has used it").into());
            }
            let set_aside = match url.trim().strip_prefix("sqlite:") {
                Some(location) => sqlite::clear_the_way(location, file).await?,
                None => None,
            };
            let store = Self::open(url).await?;
            let replaced = async {
                // These would bring back what has been ended or spent since. The key of the
                // sign-ins' tokens is among the ceremonies.
                let lasting =
                    format!("kind NOT IN ('{SESSION}', '{ENROLMENT}', '{CEREMONY}', '{DRAFT}')");
                archive.copy(&lasting, &store).await?;
                // The archive may have an older format, which a running server would not migrate.
                format::migrate(&Database::new(store.clone())).await
            };
            let replaced = replaced.await;
            store.close().await;
            replaced.map(|()| set_aside)
        };
        let restored = restored.await;
        archive.close().await;
        restored
    }
}

//! Backing up a home, and restoring it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use beckon_proto::SendId;

use super::config::HomeConfig;
use super::home::Home;
use super::observer::Observer;
use super::refresh;
use crate::registry::{Registry, Restored};

pub struct RestoreReport {
    pub displays: usize,
    /// Where the registry that was there before is kept.
    pub replaced: Option<PathBuf>,
    pub kept_newer_key: bool,
    /// The sends that the backup had not finished submitting.
    pub withheld: Vec<SendId>,
}

pub fn back_up(home: &mut Home, file: &Path) -> Result<()> {
    // So that it has the agents that have just joined. No failure of that may cost the backup.
    if let Err(error) = refresh::catch_up(home) {
        home.notice(format_args!("{error:#}"));
    }
    Registry::back_up(&home.config.folder, &home.cms, file)
}

/// It waits until no [`Home`] is open on the folder, in this process or another.
pub fn restore(
    config: &HomeConfig,
    observer: Arc<dyn Observer>,
    file: &Path,
    relay_is_intact: bool,
) -> Result<RestoreReport> {
    let before_waiting = || observer.notice("waiting for the other beckon commands in this home to end");
    let restored = Registry::restore(&config.folder, file, relay_is_intact, before_waiting)
        // As text, or damage in the backup would be taken for damage in the home.
        .map_err(|error| anyhow!("cannot restore {}: {error:#}", file.display()))?;
    // At once, since these hold even if the next step fails.
    give_notices(&*observer, &restored);

    let mut home = Home::open(config, observer)?;
    refresh::catch_up(&mut home).context("the backup is restored, but cannot be used as it is")?;
    Ok(RestoreReport {
        displays: home.registry.all_displays()?.len(),
        replaced: restored.replaced,
        kept_newer_key: restored.kept_newer_key,
        withheld: restored.withheld.iter().map(|send| send.id).collect(),
    })
}

fn give_notices(observer: &dyn Observer, restored: &Restored) {
    if let Some(replaced) = &restored.replaced {
        observer.notice(&format!("what was here before is kept as {}", replaced.display()));
    }
    if restored.kept_newer_key {
        observer.notice(
            "the CMS's key was replaced after this backup, so the newer key stays; take a new backup",
        );
    }
    for send in &restored.withheld {
        observer.notice(&format!(
            "send {0} ({1}) was waiting here and may have gone since, so it is not submitted; see `beckon status {0}`",
            send.id, send.instruction.action
        ));
    }
}

//! Where a package keeps a service's data and configuration, so that `sudo PROGRAM …` works on the same files.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, initgroups, setgid, setgroups, setuid};

use crate::files;

pub const AGENT: Service = Service { program: "beckon-agent", config: "/etc/beckon/agent.toml" };
pub const RELAY: Service = Service { program: "beckon-relay", config: "/etc/beckon/relay.toml" };

pub struct Service {
    program: &'static str,
    config: &'static str,
}

impl Service {
    /// The service's folder for root and for the folder's owner, if there is one. Otherwise the user's own.
    pub fn default_folder(&self) -> PathBuf {
        let folder = self.folder();
        let me = Uid::effective();
        match owner(&folder) {
            Some((owner, _)) if me.is_root() || me == owner => folder,
            _ => files::default_folder(self.program),
        }
    }

    /// Whether `folder` is the service's, however it is spelt.
    pub fn uses(&self, folder: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        identity(folder).is_some_and(|found| Some(found) == identity(&self.folder()))
    }

    /// The service's configuration goes with its folder, and with no other.
    pub fn config_for(&self, folder: &Path) -> Option<PathBuf> {
        Some(PathBuf::from(self.config)).filter(|config| self.uses(folder) && config.exists())
    }

    /// Root becomes the owner of the service's folder for good, since a file that root left there would lock the
    /// service out. Any other user, or any other folder, changes nothing.
    pub fn become_owner_of(&self, folder: &Path) -> Result<()> {
        match owner(folder) {
            Some((user, group)) if Uid::effective().is_root() && !user.is_root() && self.uses(folder) => {
                switch_to(user, group)
                    .with_context(|| format!("cannot become the owner of {}", folder.display()))
            }
            _ => Ok(()),
        }
    }

    fn folder(&self) -> PathBuf {
        Path::new("/var/lib").join(self.program)
    }
}

fn owner(folder: &Path) -> Option<(Uid, Gid)> {
    folder.metadata().ok().map(|found| (found.uid().into(), found.gid().into()))
}

/// With the user's other groups too, as systemd would give them.
fn switch_to(user: Uid, group: Gid) -> Result<()> {
    match User::from_uid(user)? {
        Some(known) => initgroups(&CString::new(known.name)?, group)?,
        None => setgroups(&[])?,
    }
    setgid(group)?;
    Ok(setuid(user)?)
}

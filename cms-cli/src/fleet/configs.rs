//! Making an agent's configuration ready to be pushed.

use std::path::Path;

use anyhow::{Result, ensure};
use beckon_agent_config::Overlay;
use beckon_proto::Code;
use beckon_proto::store::{ConfigKey, PushedConfig};
use beckon_proto::text::printable;
use beckon_sys::files;

use super::home::Home;
use super::store::Store;

/// One that has been checked and encrypted. The same text always gives the same file.
pub struct PreparedConfig {
    pub pushed: PushedConfig,
    encrypted: Vec<u8>,
}

pub fn prepare(home: &Home, file: &Path) -> Result<PreparedConfig> {
    let text = files::read_text(file)?;
    Overlay::parse(&text, file)?;
    ensure!(
        !Overlay::is_blank(&text),
        "{} has no settings; `beckon unset config` takes a pushed file away",
        file.display()
    );
    let key = ConfigKey(home.cms.derive_lasting(&[b"config", text.as_bytes()]));
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let label = Code::clipped(&printable(&name).to_string());
    let (pushed, encrypted) = PushedConfig::encrypt(label, &text, key);
    Ok(PreparedConfig { pushed, encrypted })
}

/// Returns whether the store lacked it.
pub fn add(home: &Home, config: &PreparedConfig, folder: Option<&Path>) -> Result<bool> {
    let store = Store::open(home, folder)?;
    let path = config.pushed.path();
    let is_new = !store.has(&path, config.encrypted.len() as u64);
    if is_new {
        store.write(&path, &config.encrypted)?;
    }
    home.registry.set_store_folder(&store.folder)?;
    Ok(is_new)
}

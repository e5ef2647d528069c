//! Which device this is, and whether what is written on it lasts.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use beckon_proto::{Code, Name};
use beckon_sys::files;
use serde::{Deserialize, Serialize};

const SERIAL_FILES: [&str; 2] =
    ["/sys/firmware/devicetree/base/serial-number", "/sys/class/dmi/id/product_uuid"];
/// What many boards leave the factory with, in place of a number of their own.
const PLACEHOLDER_UUID: &str = "03000200-0400-0500-0006-000700080009";
const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
const OVERLAY: u32 = 0x794c_7630;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    serial: Option<String>,
    /// Only those that a card was made with.
    addresses: BTreeSet<String>,
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_matches(['\0', '\n', ' ']).to_owned())
}

impl Hardware {
    pub fn read(serial_file: Option<&Path>) -> Result<Self> {
        let is_unique = |serial: &String| {
            serial != PLACEHOLDER_UUID && !serial.chars().all(|digit| "0fF-".contains(digit))
        };
        let serial = match serial_file {
            Some(path) => Some(files::read_text(path)?.trim_matches(['\0', '\r', '\n', ' ']).to_owned()),
            None => SERIAL_FILES.into_iter().filter_map(read).find(is_unique),
        };
        let cards = fs::read_dir("/sys/class/net").into_iter().flatten().flatten().map(|card| card.path());
        let built_in = cards.filter(|card| {
            card.join("device").exists() && read(card.join("addr_assign_type")).as_deref() == Some("0")
        });
        Ok(Self { serial, addresses: built_in.filter_map(|card| read(card.join("address"))).collect() })
    }

    pub fn serial(&self) -> Option<Code> {
        self.serial.as_ref()?.parse().ok()
    }

    /// Only what both know can tell them apart: a card may be slow to appear, and a serial number only for root to read.
    pub fn is_not(&self, other: &Self) -> bool {
        match (&self.serial, &other.serial) {
            (Some(ours), Some(theirs)) => ours != theirs,
            _ => {
                !self.addresses.is_empty()
                    && !other.addresses.is_empty()
                    && self.addresses.is_disjoint(&other.addresses)
            }
        }
    }

    /// Fills in `{serial}`, `{mac}` and `{hostname}`.
    pub fn name_from(&self, template: &str) -> Result<Name> {
        let mac = self.addresses.first().map(|address| address.replace(':', ""));
        let serial = self.serial.as_deref().map(|serial| serial.trim_start_matches('0')).or(mac.as_deref());
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = (template.replace("{serial}", serial.unwrap_or("unknown")))
            .replace("{mac}", mac.as_deref().unwrap_or("unknown"))
            .replace("{hostname}", &hostname);
        anyhow::ensure!(
            !name.contains(['{', '}']),
            "the name {template:?} may hold only {{serial}}, {{mac}} and {{hostname}}"
        );
        name.parse().with_context(|| format!("the name {template:?} will not do"))
    }
}

/// Whether a reboot would empty this folder.
pub fn is_in_memory(folder: &Path) -> Result<bool> {
    let kind = |path: &Path| rustix::fs::statfs(path).map(|disk| disk.f_type as u32);
    if kind(folder)? != OVERLAY {
        return Ok(matches!(kind(folder)?, TMPFS | RAMFS));
    }
    let folder = folder.canonicalize()?;
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let holding = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, "overlay", options, ..] if folder.starts_with(point) => Some((point.len(), options)),
        _ => None,
    });
    let options = holding.max_by_key(|&(depth, _)| depth).map_or("", |(_, options)| options);
    let upper = options.split(',').find_map(|option| option.strip_prefix("upperdir=")).unwrap_or_default();
    // Out of sight, it was set up either by a container engine on disk, or by an initramfs in memory.
    Ok(kind(Path::new(upper)).map_or(!upper.contains("docker") && !upper.contains("container"), |kind| {
        matches!(kind, TMPFS | RAMFS)
    }))
}

//! Measuring the device. It writes nothing.

use std::fs;
use std::path::Path;

use beckon_proto::health::{Capacity, Health};

use crate::state::{Component, Store};

pub fn measure(folders: [&Path; 2], store: &Store) -> Health {
    let collection = store.last_error(Component::Collection).ok().flatten();
    Health {
        uptime_seconds: uptime_seconds(),
        disk: folders.into_iter().filter_map(disk).min_by_key(|disk| disk.free_bytes),
        memory: memory(),
        temperature_celsius: temperature_celsius(),
        faults: Vec::from_iter(
            collection.map(|error| format!("its last collection failed: {}", error.reason)),
        ),
    }
}

fn uptime_seconds() -> Option<u64> {
    fs::read_to_string("/proc/uptime").ok()?.split('.').next()?.parse().ok()
}

fn disk(folder: &Path) -> Option<Capacity> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Some(Capacity { free_bytes: bytes(disk.f_bavail), total_bytes: bytes(disk.f_blocks) })
}

fn memory() -> Option<Capacity> {
    let figures = fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |name: &str| {
        let rest = figures.lines().find_map(|line| line.strip_prefix(name))?;
        let kibibytes: u64 = rest.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes * 1024)
    };
    Some(Capacity { free_bytes: bytes("MemAvailable:")?, total_bytes: bytes("MemTotal:")? })
}

fn temperature_celsius() -> Option<i16> {
    let thousandths =
        |zone: fs::DirEntry| fs::read_to_string(zone.path().join("temp")).ok()?.trim().parse().ok();
    let hottest: i32 = fs::read_dir("/sys/class/thermal").ok()?.flatten().filter_map(thousandths).max()?;
    (hottest / 1000).try_into().ok()
}

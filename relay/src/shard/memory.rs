//! How much memory this process may use, and how much of it the outbox may have.

use std::fs::read_to_string;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// For the program, SQLite's caches, what is in flight, and what the allocator keeps of that.
const FIXED_BYTES: u64 = 184 << 20;
const LEAST_OUTBOX_BYTES: u64 = 8 << 20;

/// A quarter of what is left is for displays' connections.
pub fn for_outbox() -> usize {
    let bytes = limit().saturating_sub(FIXED_BYTES) / 4 * 3;
    bytes.max(LEAST_OUTBOX_BYTES).try_into().unwrap_or(usize::MAX)
}

fn limit() -> u64 {
    let machine = rustix::system::sysinfo();
    let installed = (machine.totalram as u64).saturating_mul(machine.mem_unit.into());
    let rlimits = [Resource::Data, Resource::As].map(|resource| getrlimit(resource).current);
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup = cgroup_limit(&membership, Path::new("/sys/fs/cgroup"));
    rlimits.into_iter().chain([cgroup]).flatten().fold(installed, u64::min)
}

/// The lowest limit of the process's control group and of those above it.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let limit_of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit_of = |group: &Path| read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit_of).min()
    };
    membership.lines().filter_map(limit_of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts_in_both_kinds_of_cgroup() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("system.slice/memory.max", "268435456\n");
        write("system.slice/relay.service/memory.max", "max\n");
        assert_eq!(cgroup_limit("0::/system.slice/relay.service\n", root.path()), Some(268_435_456));
        assert_eq!(cgroup_limit("0::/user.slice\n", root.path()), None);

        // A container is told its path on the host, and finds its own group at the top.
        write("memory/memory.limit_in_bytes", "1000\n");
        assert_eq!(cgroup_limit("5:cpu:/docker/a\n4:memory:/docker/a\n", root.path()), Some(1000));
    }
}

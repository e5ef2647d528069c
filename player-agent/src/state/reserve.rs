//! Disk that the agent keeps back, so that a full card still lets it start, and take the command that cleans up.

use std::path::Path;

use beckon_sys::{files, space};
use rustix::fs::{FallocateFlags, fallocate};

const FILE: &str = "reserve";
const BYTES: u64 = 8 << 20;
/// Room for the state's log. Whatever filled the disk may take it too, so the reserve goes a step at a time.
const STEP: u64 = 512 * 1024;

/// Gives up some of the reserve if the disk is full, and takes it back once there is plenty.
/// If that fails, the state's own writes will say what is wrong.
pub fn keep_room(state_dir: &Path) {
    drop(try_to_keep_room(state_dir));
}

fn try_to_keep_room(state_dir: &Path) -> anyhow::Result<()> {
    let free = || space::free_bytes(state_dir);
    let file = files::open_private(&state_dir.join(FILE))?;
    let mut held = file.metadata()?.len();
    while held > 0 && free()? < STEP {
        held = held.saturating_sub(STEP);
        file.set_len(held)?;
        // Some file systems free the blocks only at their next commit.
        file.sync_all()?;
    }
    // On a small disk it takes no more than half of what is free.
    let wanted = BYTES.min((held + free()?) / 2 / STEP * STEP);
    if wanted > held && free()? > 2 * STEP {
        fallocate(&file, FallocateFlags::empty(), 0, wanted)?;
    }
    Ok(())
}

//! Taking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends the process, so a poisoned mutex needs no handling of its own.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

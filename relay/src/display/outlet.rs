//! Where the engine leaves orders for one connection.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crate::delivery::SessionId;
use crate::shard::Order;

/// The core's windows bound its length.
#[derive(Default)]
pub struct Outlet(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    orders: VecDeque<(SessionId, Order)>,
    closed: Option<&'static str>,
    waker: Option<Waker>,
}

impl Outlet {
    pub fn push(&self, session: SessionId, order: Order) {
        self.change(|inner| inner.orders.push_back((session, order)));
    }

    pub fn close(&self, reason: &'static str) {
        self.change(|inner| inner.closed = Some(reason));
    }

    fn change(&self, change: impl FnOnce(&mut Inner)) {
        let mut inner = self.lock();
        change(&mut inner);
        let waker = inner.waker.take();
        drop(inner);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Arranges to be woken at the next change, and fails once the engine has closed the session.
    pub(super) fn watch(&self, waker: &Waker) -> Result<(), &'static str> {
        let mut inner = self.lock();
        inner.waker.get_or_insert_with(|| waker.clone());
        inner.closed.map_or(Ok(()), Err)
    }

    pub(super) fn pop(&self) -> Option<(SessionId, Order)> {
        let mut inner = self.lock();
        let order = inner.orders.pop_front();
        if inner.orders.is_empty() {
            inner.orders = VecDeque::new();
        }
        order
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

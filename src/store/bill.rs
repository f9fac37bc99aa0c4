//! What a request owes, and what a store answers.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use smallvec::SmallVec;

/// The limit of a window that is kept but not enforced.
pub(crate) const UNLIMITED: u64 = u64::MAX;

/// The wait of a charge that is larger than its limit.
pub(crate) const NEVER: u64 = u64::MAX;

/// The charges of one request, paid all or nothing. Times are in nanoseconds.
#[derive(Debug, Default)]
pub(crate) struct Bill {
    /// Bills of different scopes share no counter.
    pub(crate) scope: u64,
    /// Picks the shared cell, for a newcomer that finds no room.
    pub(crate) network: u64,
    /// Charges on one table all have the same subject.
    pub(crate) charges: SmallVec<[Charge; 3]>,
    /// The in-flight slots that paying took.
    pub(crate) slots: Slots,
    /// When it was settled, on the store's own clock.
    pub(crate) time: u64,
}

impl Bill {
    /// Whether an enforced charge found no room.
    #[cfg(feature = "redis")]
    pub(crate) fn is_refused(&self) -> bool {
        self.charges
            .iter()
            .any(|charge| !charge.shadow && charge.reading.wait > 0)
    }
}

/// Units on one counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(crate) subject: u128,
    /// Names the counter together with the period, and stays the same across reloads and replicas.
    pub(crate) rule: u64,
    /// The window's length, or 0 for a cap on requests in flight.
    pub(crate) period: u64,
    pub(crate) limit: u64,
    /// 0 only reads the counter.
    pub(crate) units: u64,
    pub(crate) reading: Reading,
    /// The rule's place in its scope. Settling keeps the charges of one rule together.
    pub(crate) index: usize,
    /// The counter's place in its account, while the bill is being settled in memory.
    pub(crate) place: usize,
    /// The place of the subject's kind in [`Memory::new`](super::Memory::new)'s list.
    pub(crate) table: u32,
    /// Shadow charges refuse nothing. They are paid only if all of them fit, as if enforced.
    pub(crate) shadow: bool,
}

impl Charge {
    #[inline]
    pub(crate) fn is_cap(&self) -> bool {
        self.period == 0
    }
}

/// A counter's state once a bill is settled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    pub(crate) used: u64,
    /// Until the charge would fit: 0 if it did, or [`NEVER`].
    pub(crate) wait: u64,
    /// Until the oldest of the usage expires.
    pub(crate) reset: u64,
}

/// In-flight slots, which are freed when this drops.
#[derive(Debug, Default)]
pub(crate) struct Slots(Option<Box<Slot>>);

#[derive(Debug)]
struct Slot {
    gauge: Arc<AtomicU64>,
    units: u64,
    _others: Slots,
}

impl Slots {
    pub(super) fn take(&mut self, gauge: &Arc<AtomicU64>, units: u64) {
        gauge.fetch_add(units, Relaxed);
        self.0 = Some(Box::new(Slot {
            gauge: Arc::clone(gauge),
            units,
            _others: std::mem::take(self),
        }));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.gauge.fetch_sub(self.units, Relaxed);
    }
}

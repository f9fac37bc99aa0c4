//! Refusals from Redis, remembered so that a flood does not reach it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ahash::RandomState;

use crate::store::{Bill, Charge, NEVER, Reading};

/// In nanoseconds. Short, because another replica may reset the caller's usage.
const REMEMBER_FOR: u64 = 1_000_000_000;
const CELLS: usize = 4096;

/// A fixed set of cells. A collision only forgets a refusal early.
pub(super) struct Refusals {
    hasher: RandomState,
    cells: Box<[Mutex<Option<Refusal>>]>,
}

#[derive(Clone, Copy)]
struct Refusal {
    /// A hash of the counter, and of the limit and units, on which the wait depends.
    charge: u64,
    time: u64,
    reading: Reading,
}

impl Refusals {
    pub(super) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            cells: (0..CELLS).map(|_| Mutex::new(None)).collect(),
        }
    }

    pub(super) fn remember(&self, bill: &Bill) {
        for charge in bill
            .charges
            .iter()
            .filter(|charge| !charge.shadow && charge.reading.wait > 0)
        {
            let (hash, mut cell) = self.cell(bill.scope, charge);
            *cell = Some(Refusal {
                charge: hash,
                time: bill.time,
                reading: charge.reading,
            });
        }
    }

    /// Fills in the readings of the charges that are known not to fit.
    pub(super) fn recall(&self, bill: &mut Bill) {
        for charge in bill.charges.iter_mut().filter(|charge| !charge.shadow) {
            let (hash, cell) = self.cell(bill.scope, charge);
            let Some(Refusal { time, reading, .. }) = cell.filter(|refusal| refusal.charge == hash)
            else {
                continue;
            };
            let age = bill.time.saturating_sub(time);
            if age < reading.wait.min(REMEMBER_FOR) {
                let wait = if reading.wait == NEVER {
                    NEVER
                } else {
                    reading.wait - age
                };
                charge.reading = Reading { wait, ..reading };
            }
        }
    }

    pub(super) fn clear(&self) {
        self.cells.iter().for_each(|cell| *lock(cell) = None);
    }

    fn cell(&self, scope: u64, charge: &Charge) -> (u64, MutexGuard<'_, Option<Refusal>>) {
        let Charge {
            table,
            subject,
            rule,
            period,
            limit,
            units,
            ..
        } = charge;
        let hash = self
            .hasher
            .hash_one((scope, table, subject, rule, period, limit, units));
        (hash, lock(&self.cells[hash as usize % CELLS]))
    }
}

fn lock<T>(cell: &Mutex<T>) -> MutexGuard<'_, T> {
    cell.lock().unwrap_or_else(PoisonError::into_inner)
}

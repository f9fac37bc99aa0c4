//! Counters in this process.

mod account;
mod table;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::time::Instant;

pub(crate) use self::table::Kind;
use self::table::Table;
use super::{Bill, Charge, Slots};

/// Every map is swept once in this many nanoseconds, a little at a time, by passing requests.
const SWEEP_ROUND: u64 = 60_000_000_000;

#[derive(Debug)]
pub(crate) struct Memory {
    /// In the order of their kinds, which is the order that they are locked in.
    tables: Vec<Arc<Table>>,
    epoch: Instant,
    sweep_step: u64,
    next_sweep: AtomicU64,
}

/// Which charges of a bill get paid.
#[derive(Clone, Copy)]
struct Fit {
    enforced: bool,
    shadow: bool,
}

impl Memory {
    /// A table for each of `kinds`, which must be sorted. Those that `previous` has carry over.
    pub(crate) fn new(kinds: &[Kind], capacity: usize, previous: Option<&Self>) -> Self {
        let table = |kind: &Kind| {
            let kept = previous
                .and_then(|previous| previous.tables.iter().find(|table| table.kind() == kind));
            let table = kept
                .cloned()
                .unwrap_or_else(|| Arc::new(Table::new(kind.clone(), capacity)));
            table.set_capacity(capacity);
            table
        };
        let tables: Vec<Arc<Table>> = kinds.iter().map(table).collect();
        let most_maps = tables
            .iter()
            .map(|table| table.map_count())
            .max()
            .unwrap_or(1);
        Self {
            tables,
            epoch: previous.map_or_else(Instant::now, |previous| previous.epoch),
            sweep_step: SWEEP_ROUND / most_maps as u64,
            next_sweep: AtomicU64::new(
                previous.map_or(0, |previous| previous.next_sweep.load(Relaxed)),
            ),
        }
    }

    /// Reads every counter of the bill, and pays it if all of them have room.
    #[inline]
    pub(crate) fn charge(&self, bill: &mut Bill) {
        self.settle(bill, false);
    }

    /// Pays a bill that was admitted elsewhere, room or no room.
    #[cfg(feature = "redis")]
    pub(crate) fn record(&self, bill: &mut Bill) {
        self.settle(bill, true);
    }

    /// Empties the windows of the accounts that the bill names.
    pub(crate) fn reset(&self, bill: &Bill) {
        for charge in &bill.charges {
            self.tables[charge.table as usize].reset(bill.scope, charge.subject);
        }
    }

    /// Nanoseconds on the store's clock, which follows `tokio::time::pause`.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        let elapsed = self.epoch.elapsed();
        elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())
    }

    fn settle(&self, bill: &mut Bill, force: bool) {
        let now = self.now();
        if now >= self.next_sweep.load(Relaxed) {
            self.sweep(now);
        }
        bill.time = now;
        if !bill.charges.is_sorted_by_key(|charge| charge.table) {
            bill.charges.sort_by_key(|charge| charge.table);
        }
        let mut settlement = Settlement {
            tables: &self.tables,
            scope: bill.scope,
            network: bill.network,
            slots: &mut bill.slots,
            now,
            force,
        };
        settlement.run(
            &mut bill.charges,
            Fit {
                enforced: true,
                shadow: true,
            },
        );
    }

    /// Sweeps one map of each table. After a quiet spell, each request does so until a round is
    /// done.
    #[cold]
    fn sweep(&self, now: u64) {
        let advance = |due: u64| {
            (due <= now).then(|| due.max(now.saturating_sub(SWEEP_ROUND)) + self.sweep_step)
        };
        if self
            .next_sweep
            .fetch_update(Relaxed, Relaxed, advance)
            .is_ok()
        {
            self.tables.iter().for_each(|table| table.sweep_next(now));
        }
    }
}

struct Settlement<'a> {
    tables: &'a [Arc<Table>],
    scope: u64,
    network: u64,
    slots: &'a mut Slots,
    now: u64,
    force: bool,
}

impl Settlement<'_> {
    /// Locks and checks each account on the way down, and pays each on the way back, so that all
    /// the locks are held when the last check is made.
    fn run(&mut self, charges: &mut [Charge], mut fit: Fit) -> Fit {
        let Some(&Charge { table, subject, .. }) = charges.first() else {
            return fit;
        };
        let count = charges
            .iter()
            .take_while(|charge| charge.table == table)
            .count();
        let (own, others) = charges.split_at_mut(count);
        let mut account =
            self.tables[table as usize].lock(self.scope, subject, self.network, self.now);

        let mut guess = 0;
        for charge in own.iter_mut() {
            charge.reading = account.read(charge, guess, self.now);
            guess = charge.place + 1;
            if charge.reading.wait > 0 && !self.force {
                fit.shadow = false;
                fit.enforced &= charge.shadow;
            }
        }
        if !others.is_empty() {
            fit = self.run(others, fit);
        }
        for charge in own {
            if charge.units > 0
                && if charge.shadow {
                    fit.shadow
                } else {
                    fit.enforced
                }
            {
                account.pay(charge, self.slots, self.now);
            }
        }
        fit
    }
}

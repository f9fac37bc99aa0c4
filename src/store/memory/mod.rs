//! Counters in this process.

mod account;
mod counter;
#[cfg(feature = "redis")]
mod mirror;
mod saved;
mod state_file;
mod table;
mod transaction;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use self::{account::Account, counter::Now, table::Table, transaction::Transaction};
pub(crate) use self::{state_file::StateFile, table::KeyKind};
use super::{Answer, Change, Charge, Charges, Clock, Readings, Receipt, Store, Subject, TableId};
use crate::{calendar::SECOND, sync::lock};

/// Every map is swept once in this time, a little at a time, by passing requests.
const SWEEP_ROUND: u64 = 60 * SECOND;
/// A clock that starts at a given date replays a week in seconds, so its rounds are longer.
const REPLAY_SWEEP_ROUND: u64 = 86_400 * SECOND;

/// The tables as one policy sees them. A reload makes a new one over the same tables.
#[derive(Debug)]
pub(crate) struct Memory {
    /// A copy of the shared list, which requests read without a lock.
    tables: Vec<Arc<Table>>,
    shared: Arc<Shared>,
    sweep_step: u64,
}

#[derive(Debug)]
struct Shared {
    /// Tables are only ever added, so a [`TableId`] is a place here. They are locked in this order.
    tables: Mutex<Vec<Arc<Table>>>,
    clock: Clock,
    sweep_round: u64,
    next_sweep: AtomicU64,
    /// When the last of all bans ends. Until there is one, no request pays to look for it.
    bans_end: AtomicU64,
    /// Whether anything has changed since the state file was written.
    has_changed: AtomicBool,
}

impl Memory {
    /// An empty store. Its clock starts at the system's date, unless another is given.
    pub(crate) fn new(date: Option<SystemTime>, capacity: usize) -> Self {
        let clock = Clock::new(date);
        let shared = Arc::new(Shared {
            tables: Mutex::default(),
            sweep_round: date.map_or(SWEEP_ROUND, |_| REPLAY_SWEEP_ROUND),
            next_sweep: AtomicU64::new(clock.now()),
            clock,
            bans_end: AtomicU64::new(0),
            has_changed: AtomicBool::new(false),
        });
        shared.table(&KeyKind::addresses(), capacity);
        Self::over(shared)
    }

    fn over(shared: Arc<Shared>) -> Self {
        let tables = lock(&shared.tables).clone();
        let most_maps = tables.iter().map(|table| table.map_count()).max();
        Self {
            sweep_step: shared.sweep_round / most_maps.unwrap_or(1) as u64,
            tables,
            shared,
        }
    }

    /// Finds or adds the table for a kind of key. A new one can be used after
    /// [`with_new_tables`](Self::with_new_tables).
    pub(crate) fn table(&self, kind: &KeyKind, capacity: usize) -> TableId {
        self.shared.table(kind, capacity)
    }

    /// The same counters, with the tables that have been added since.
    pub(crate) fn with_new_tables(&self) -> Self {
        Self::over(Arc::clone(&self.shared))
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        self.tables
            .iter()
            .for_each(|table| table.set_capacity(capacity));
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    /// False only if nobody is banned.
    #[inline]
    pub(crate) fn may_hold_bans(&self) -> bool {
        self.shared.bans_end.load(Relaxed) > 0
    }

    /// Pays charges on one subject if it has their counters and they all fit, and says whether it did.
    /// The receipt gets readings only if some lack room. All else is left to [`Store::acquire`].
    pub(crate) fn pay_if_room(
        &self,
        scope: u64,
        subject: Subject,
        charges: &[Charge],
        receipt: &mut Receipt,
    ) -> bool {
        let now = self.begin_change(self.clock().now());
        receipt.time.local = now.time;
        let has_paid = match &mut self.tables[subject.table.0 as usize].find(scope, subject) {
            Some(account) => account.pay_if_room(charges, receipt, now),
            None => false,
        };
        self.end_change();
        has_paid
    }

    /// Comes before an operation that may change counters, and sweeps if that is due.
    #[inline]
    fn begin_change(&self, time: u64) -> Now {
        let now = Now::at(self.clock(), time);
        if now.time >= self.shared.next_sweep.load(Relaxed) {
            self.sweep(now);
        }
        now
    }

    /// Comes after the change, so that a save which began before it is followed by another.
    #[inline]
    fn end_change(&self) {
        if !self.shared.has_changed.load(Relaxed) {
            self.shared.has_changed.store(true, Relaxed);
        }
    }

    /// Sweeps one map of each table. After a quiet spell, each request does so until a round is
    /// done.
    #[cold]
    fn sweep(&self, now: Now) {
        let shared = &self.shared;
        let round_start = now.time.saturating_sub(shared.sweep_round);
        let advance = |due: u64| (due <= now.time).then(|| due.max(round_start) + self.sweep_step);
        if shared
            .next_sweep
            .fetch_update(Relaxed, Relaxed, advance)
            .is_ok()
        {
            self.tables.iter().for_each(|table| table.sweep_next(now));
            shared.clock.correct_date();
            let all_ended = |end: u64| (end <= now.time).then_some(0);
            _ = shared.bans_end.fetch_update(Relaxed, Relaxed, all_ended);
        }
    }

    #[inline]
    fn table_of(&self, charge: &Charge) -> &Table {
        &self.tables[charge.subject.table.0 as usize]
    }
}

impl Shared {
    fn table(&self, kind: &KeyKind, capacity: usize) -> TableId {
        let mut tables = lock(&self.tables);
        let known = tables.iter().position(|table| table.kind() == kind);
        TableId(known.unwrap_or_else(|| {
            tables.push(Arc::new(Table::new(kind.clone(), capacity)));
            tables.len() - 1
        }) as u32)
    }
}

impl Store for Memory {
    #[inline]
    fn acquire(&self, charges: &Charges) -> Answer<Receipt> {
        let mut receipt = Receipt::default();
        Transaction::run(
            self,
            charges,
            self.begin_change(self.clock().now()),
            &mut receipt,
        );
        self.end_change();
        Answer::Now(receipt)
    }

    fn peek(&self, charges: &Charges) -> Answer<Readings> {
        Answer::Now(self.peek_locally(charges))
    }

    fn peek_locally(&self, charges: &Charges) -> Readings {
        let now = Now::read(self.clock());
        let (mut readings, mut empty) = (Readings::new(), Account::default());
        for own in by_subject(&charges.list) {
            let mut found = self.table_of(&own[0]).find(charges.scope, own[0].subject);
            let account = found.as_deref_mut().unwrap_or(&mut empty);
            account.read_all(own, &mut readings, now);
        }
        readings
    }

    fn adjust(&self, charges: &Charges, change: Change, now: u64) -> Answer<()> {
        let now = self.begin_change(now);
        for own in by_subject(&charges.list) {
            let (table, subject) = (self.table_of(&own[0]), own[0].subject);
            let mut account = table.find(charges.scope, subject);
            if account.is_none() {
                account = match change {
                    Change::Add => Some(table.open(charges, subject, now)),
                    Change::Refund(_) => table.find_cell(charges),
                    Change::Ban(_) => table.open_for_ban(charges.scope, subject, now),
                };
            }
            if let Some(account) = &mut account {
                account.adjust(own, change, now);
            }
        }
        if let Change::Ban(length) = change {
            self.shared.bans_end.fetch_max(now.time + length, Relaxed);
        }
        self.end_change();
        Answer::Now(())
    }

    fn reset(&self, charges: &Charges) -> Answer<()> {
        for charge in &charges.list {
            if let Some(mut account) = self.table_of(charge).find(charges.scope, charge.subject) {
                account.reset(charge);
            }
        }
        self.end_change();
        Answer::Now(())
    }

    fn is_shared(&self) -> bool {
        false
    }
}

fn by_subject(charges: &[Charge]) -> impl Iterator<Item = &[Charge]> {
    charges.chunk_by(|a, b| a.subject == b.subject)
}

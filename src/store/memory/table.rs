//! The accounts of one kind of key, in bounded memory.

use std::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use ahash::RandomState;
use dashmap::{DashMap, mapref::one::RefMut};

use super::{
    account::Account,
    counter::{Now, Weight},
};
use crate::{
    store::{Charges, Subject},
    sync::lock,
    telemetry::{Counter, Gauge, Throttle},
};

/// dashmap's `retain` visits a whole map, so a table is many maps of about this size.
const MAP_SIZE: usize = 1024;
const MOST_MAPS: usize = 8192;
/// How many cells newcomers share, in each scope, when no account can go.
const CELLS: u64 = 4096;
/// How long a map in which nothing could go is left alone, in nanoseconds.
const STUCK_FOR: u64 = 1_000_000_000;

/// A kind of key, which has a table of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyKind {
    /// Such as `user`, `claim:org` or `user+argument:/repo`. State files store it.
    pub(crate) name: String,
    /// Whether the key depends on the message, so that a batch can have several subjects.
    pub(crate) is_per_message: bool,
}

impl KeyKind {
    const ADDRESSES: &str = "ip";
    const GLOBAL: &str = "global";

    pub(super) fn addresses() -> Self {
        Self {
            name: Self::ADDRESSES.to_owned(),
            is_per_message: false,
        }
    }
}

/// A scope and a subject, in the space of one. Scopes are digests, so subjects cannot be chosen to
/// collide.
pub(super) type AccountId = (u64, u64);
pub(super) type AccountGuard<'a> = RefMut<'a, AccountId, Account>;
type Accounts = DashMap<AccountId, Account, RandomState>;

#[derive(Debug)]
struct Map {
    accounts: Accounts,
    stuck_until: AtomicU64,
}

pub(super) struct Table {
    kind: KeyKind,
    /// Whether usage of long quotas is never evicted. That holds for identities, which the
    /// application vouches for, and not for addresses or arguments, which callers choose.
    keeps_budgets: bool,
    whole: Mutex<()>,
    hasher: RandomState,
    maps: Box<[Map]>,
    cells: Accounts,
    capacity: AtomicUsize,
    len: AtomicUsize,
    swept: AtomicUsize,
    report: Report,
}

struct Report {
    tracked: Gauge,
    evicted: (Counter, Throttle),
    overflowed: (Counter, Throttle),
}

impl Table {
    pub(super) fn new(kind: KeyKind, capacity: usize) -> Self {
        // Each closure has a table, and they are reported together.
        let label = match kind.name.starts_with("custom") {
            true => "custom",
            false => kind.name.as_str(),
        };
        let maps = if kind.name == KeyKind::GLOBAL {
            1
        } else {
            (capacity / MAP_SIZE)
                .clamp(1, MOST_MAPS)
                .next_power_of_two()
        };
        let accounts = || DashMap::with_hasher_and_shard_amount(RandomState::new(), 2);
        let counter = |name| (Counter::new(name, &[("key", label)]), Throttle::default());
        Self {
            keeps_budgets: kind.name != KeyKind::ADDRESSES && !kind.is_per_message,
            whole: Mutex::default(),
            hasher: RandomState::new(),
            maps: (0..maps)
                .map(|_| Map {
                    accounts: accounts(),
                    stuck_until: AtomicU64::new(0),
                })
                .collect(),
            cells: accounts(),
            capacity: AtomicUsize::new(capacity),
            len: AtomicUsize::new(0),
            swept: AtomicUsize::new(0),
            report: Report {
                tracked: Gauge::new("mcp_rate_limit_callers", &[("key", label)]),
                evicted: counter("mcp_rate_limit_evictions_total"),
                overflowed: counter("mcp_rate_limit_overflows_total"),
            },
            kind,
        }
    }

    pub(super) fn kind(&self) -> &KeyKind {
        &self.kind
    }

    pub(super) fn map_count(&self) -> usize {
        self.maps.len()
    }

    pub(super) fn set_capacity(&self, capacity: usize) {
        // The global table has one account for each scope, and none may fall back to a cell.
        self.capacity.store(
            if self.kind.name == KeyKind::GLOBAL {
                usize::MAX
            } else {
                capacity
            },
            Relaxed,
        );
    }

    pub(super) fn lock_whole(&self) -> MutexGuard<'_, ()> {
        lock(&self.whole)
    }

    /// The subject's own account, if it has one.
    #[inline]
    pub(super) fn find(&self, scope: u64, subject: Subject) -> Option<AccountGuard<'_>> {
        let id = account_id(scope, subject.id());
        self.map_of(id).accounts.get_mut(&id)
    }

    /// While the table is full, the cell that the request's network has used.
    pub(super) fn find_cell(&self, charges: &Charges) -> Option<AccountGuard<'_>> {
        let cell = self.is_full().then(|| self.cell_id(charges))?;
        self.cells.get_mut(&cell)
    }

    /// A new account for the subject, or the cell of its network if there is no room for one.
    #[cold]
    pub(super) fn open(&self, charges: &Charges, subject: Subject, now: Now) -> AccountGuard<'_> {
        let id = account_id(charges.scope, subject.id());
        if !self.is_full() || self.make_room(self.map_of(id), now) {
            return self.insert(id);
        }
        let what = "none can be forgotten: newcomers share limits by network";
        self.report_full(&self.report.overflowed, 1, what, now);
        self.cells.entry(self.cell_id(charges)).or_default()
    }

    /// A ban in a shared cell would fall on others, so bans may fill the table twice over.
    pub(super) fn open_for_ban(
        &self,
        scope: u64,
        subject: Subject,
        now: Now,
    ) -> Option<AccountGuard<'_>> {
        let id = account_id(scope, subject.id());
        let has_room = self.len.load(Relaxed) / 2 < self.capacity.load(Relaxed)
            || self.make_room(self.map_of(id), now);
        has_room.then(|| self.insert(id))
    }

    /// Drops the expired accounts of the next map in turn.
    pub(super) fn sweep_next(&self, now: Now) {
        let at = self.swept.fetch_add(1, Relaxed) % self.maps.len();
        self.drop_expired(&self.maps[at], now, |_, _| {});
        if at == 0 {
            self.cells
                .retain(|_, cell| self.weigh(cell, now) != Weight::Expired);
        }
    }

    /// Gives each account's id and its copy. No lock is held in between. Cells are left out, since
    /// each process assigns them anew.
    pub(super) fn copy_accounts<T>(
        &self,
        copy: impl Fn(&Account) -> T + Copy,
    ) -> impl Iterator<Item = (AccountId, T)> {
        self.maps.iter().flat_map(move |Map { accounts, .. }| {
            // `iter` holds the lock several times as long, and requests would go to sleep on it.
            let mut ids: Vec<AccountId> = Vec::with_capacity(accounts.len());
            accounts.retain(|&id, _| {
                ids.push(id);
                true
            });
            ids.into_iter()
                .filter_map(move |id| Some((id, copy(&*accounts.get(&id)?))))
        })
    }

    /// Puts a saved account back, even beyond the capacity, so that no usage is lost.
    pub(super) fn restore(&self, id: AccountId, mut account: Account, now: Now) {
        if self.weigh(&mut account, now) != Weight::Expired {
            *self.insert(id) = account;
        }
    }

    #[inline]
    fn map_of(&self, id: AccountId) -> &Map {
        &self.maps[self.hasher.hash_one(id) as usize & (self.maps.len() - 1)]
    }

    fn is_full(&self) -> bool {
        self.len.load(Relaxed) >= self.capacity.load(Relaxed)
    }

    fn weigh(&self, account: &mut Account, now: Now) -> Weight {
        account.weigh(self.keeps_budgets, now)
    }

    fn insert(&self, id: AccountId) -> AccountGuard<'_> {
        self.map_of(id).accounts.entry(id).or_insert_with(|| {
            self.len.fetch_add(1, Relaxed);
            self.report.tracked.increment(1.0);
            Account::default()
        })
    }

    fn cell_id(&self, charges: &Charges) -> AccountId {
        let cell = self.hasher.hash_one(charges.network) % CELLS;
        account_id(charges.scope, cell.into())
    }

    /// Frees an eighth of a map at once, so that the pass over it is paid for by many newcomers.
    fn make_room(&self, map: &Map, now: Now) -> bool {
        if now.time < map.stuck_until.load(Relaxed) {
            return false;
        }
        let mut light: Vec<(Weight, AccountId)> = Vec::with_capacity(map.accounts.len());
        if self.drop_expired(map, now, |weight, id| light.push((weight, id))) > 0 {
            return true;
        }
        if light.is_empty() {
            map.stuck_until.store(now.time + STUCK_FOR, Relaxed);
            return false;
        }
        let last = (map.accounts.len() / 8).min(light.len() - 1);
        light.select_nth_unstable(last);
        // An account may have grown since it was weighed.
        let evict = |id| {
            map.accounts.remove_if_mut(id, |_, account| {
                self.weigh(account, now) != Weight::Protected
            })
        };
        let evicted = light[..=last]
            .iter()
            .filter_map(|(_, id)| evict(id))
            .count();
        self.forget(evicted);
        self.report_full(
            &self.report.evicted,
            evicted,
            "the least-used are being forgotten",
            now,
        );
        true
    }

    /// Says how many it dropped, and shows `light` each account that could be evicted.
    fn drop_expired(&self, map: &Map, now: Now, mut light: impl FnMut(Weight, AccountId)) -> usize {
        let mut dropped = 0;
        map.accounts.retain(|&id, account| {
            let weight = self.weigh(account, now);
            match weight {
                Weight::Expired => dropped += 1,
                Weight::Light(..) => light(weight, id),
                Weight::Protected => {}
            }
            weight != Weight::Expired
        });
        if map.accounts.capacity() > 2 * map.accounts.len() {
            map.accounts.shrink_to_fit();
        }
        self.forget(dropped);
        dropped
    }

    fn forget(&self, count: usize) {
        if count > 0 {
            self.len.fetch_sub(count, Relaxed);
            self.report.tracked.decrement(count as f64);
        }
    }

    fn report_full(
        &self,
        (counter, throttle): &(Counter, Throttle),
        count: usize,
        what: &str,
        now: Now,
    ) {
        counter.increment(count as u64);
        if throttle.pass(now.time).is_some() {
            let label = &self.kind.name;
            tracing::warn!(
                "[MCP] The table of callers by {label} is at capacity, and {what}. Consider raising `max_callers`."
            );
        }
    }
}

#[inline]
fn account_id(scope: u64, subject: u128) -> AccountId {
    ((subject >> 64) as u64 ^ scope, subject as u64 ^ scope)
}

impl Drop for Table {
    fn drop(&mut self) {
        self.forget(self.len.load(Relaxed));
    }
}

/// Leaves out the accounts, which hold callers' addresses.
impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table")
            .field("kind", &self.kind)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

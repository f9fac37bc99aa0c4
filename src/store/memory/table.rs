//! The accounts of one kind of key, in bounded memory.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ahash::RandomState;
use dashmap::{DashMap, mapref::one::RefMut};

use super::account::{Account, Weight};
use crate::telemetry::{Counter, Gauge, Throttle};

/// dashmap's `retain` visits a whole map, so a table is many maps of about this size.
const MAP_SIZE: usize = 1024;
const MOST_MAPS: usize = 8192;
/// How many cells newcomers share, in each scope, when no account can go.
const CELLS: u64 = 4096;
/// How long a map in which nothing could go is left alone, in nanoseconds.
const STUCK_FOR: u64 = 1_000_000_000;

/// A kind of key. A request has one subject of each kind, so it locks each table once, in this
/// order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Address,
    User,
    Client,
    /// Two closures can name two subjects in one request, so each rule's is a kind of its own.
    Custom(String),
    Global,
}

/// A scope and a subject, in the space of one. Scopes are digests, so subjects cannot be chosen to
/// collide.
type AccountId = u128;
type Accounts = DashMap<AccountId, Account, RandomState>;

#[derive(Debug)]
struct Map {
    accounts: Accounts,
    stuck_until: AtomicU64,
}

pub(super) struct Table {
    kind: Kind,
    hasher: RandomState,
    maps: Box<[Map]>,
    cells: Accounts,
    capacity: AtomicUsize,
    len: AtomicUsize,
    swept: AtomicUsize,
    report: Report,
}

struct Report {
    label: &'static str,
    tracked: Gauge,
    evicted: (Counter, Throttle),
    overflowed: (Counter, Throttle),
}

impl Table {
    pub(super) fn new(kind: Kind, capacity: usize) -> Self {
        let label = match kind {
            Kind::Address => "ip",
            Kind::User => "user",
            Kind::Client => "client",
            Kind::Custom(_) => "custom",
            Kind::Global => "global",
        };
        let maps = if kind == Kind::Global {
            1
        } else {
            (capacity / MAP_SIZE)
                .clamp(1, MOST_MAPS)
                .next_power_of_two()
        };
        let accounts = || DashMap::with_hasher_and_shard_amount(RandomState::new(), 2);
        let counter = |name| (Counter::new(name, &[("key", label)]), Throttle::default());
        Self {
            kind,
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
                label,
                tracked: Gauge::new("mcp_rate_limit_callers", &[("key", label)]),
                evicted: counter("mcp_rate_limit_evictions_total"),
                overflowed: counter("mcp_rate_limit_overflows_total"),
            },
        }
    }

    pub(super) fn kind(&self) -> &Kind {
        &self.kind
    }

    pub(super) fn map_count(&self) -> usize {
        self.maps.len()
    }

    pub(super) fn set_capacity(&self, capacity: usize) {
        // The global table has one account for each scope, and none may fall back to a cell.
        self.capacity.store(
            if self.kind == Kind::Global {
                usize::MAX
            } else {
                capacity
            },
            Relaxed,
        );
    }

    /// The subject's account, or the cell of its network if there is no room for one.
    #[inline]
    pub(super) fn lock(
        &self,
        scope: u64,
        subject: u128,
        network: u64,
        now: u64,
    ) -> RefMut<'_, AccountId, Account> {
        let (id, map) = self.locate(scope, subject);
        map.accounts.get_mut(&id).unwrap_or_else(|| {
            self.open(id, map, now)
                .unwrap_or_else(|| self.cell(scope, network, now))
        })
    }

    pub(super) fn reset(&self, scope: u64, subject: u128) {
        let (id, map) = self.locate(scope, subject);
        if let Some(mut account) = map.accounts.get_mut(&id) {
            account.reset();
        }
    }

    /// Drops the expired accounts of the next map in turn.
    pub(super) fn sweep_next(&self, now: u64) {
        let at = self.swept.fetch_add(1, Relaxed) % self.maps.len();
        self.drop_expired(&self.maps[at], now, |_, _| {});
        if at == 0 {
            self.cells
                .retain(|_, cell| cell.weigh(now) != Weight::Expired);
        }
    }

    #[inline]
    fn locate(&self, scope: u64, subject: u128) -> (AccountId, &Map) {
        let id = account_id(scope, subject);
        (
            id,
            &self.maps[self.hasher.hash_one(id) as usize & (self.maps.len() - 1)],
        )
    }

    #[cold]
    fn open<'a>(
        &'a self,
        id: AccountId,
        map: &'a Map,
        now: u64,
    ) -> Option<RefMut<'a, AccountId, Account>> {
        let has_room =
            self.len.load(Relaxed) < self.capacity.load(Relaxed) || self.make_room(map, now);
        has_room.then(|| {
            map.accounts.entry(id).or_insert_with(|| {
                self.len.fetch_add(1, Relaxed);
                self.report.tracked.increment(1.0);
                Account::default()
            })
        })
    }

    #[cold]
    fn cell(&self, scope: u64, network: u64, now: u64) -> RefMut<'_, AccountId, Account> {
        let what = "none can be forgotten: newcomers share limits by network";
        self.report_full(&self.report.overflowed, 1, what, now);
        self.cells
            .entry(account_id(
                scope,
                (self.hasher.hash_one(network) % CELLS).into(),
            ))
            .or_default()
    }

    /// Frees an eighth of a map at once, so that the pass over it is paid for by many newcomers.
    fn make_room(&self, map: &Map, now: u64) -> bool {
        if now < map.stuck_until.load(Relaxed) {
            return false;
        }
        let mut light: Vec<(Weight, AccountId)> = Vec::with_capacity(map.accounts.len());
        if self.drop_expired(map, now, |weight, id| light.push((weight, id))) > 0 {
            return true;
        }
        if light.is_empty() {
            map.stuck_until.store(now + STUCK_FOR, Relaxed);
            return false;
        }
        let last = (map.accounts.len() / 8).min(light.len() - 1);
        light.select_nth_unstable(last);
        // An account may have grown since it was weighed.
        let evict = |id| {
            map.accounts
                .remove_if_mut(id, |_, account| account.weigh(now) != Weight::Protected)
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
    fn drop_expired(&self, map: &Map, now: u64, mut light: impl FnMut(Weight, AccountId)) -> usize {
        let mut dropped = 0;
        map.accounts.retain(|&id, account| {
            let weight = account.weigh(now);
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
        now: u64,
    ) {
        counter.increment(count as u64);
        if throttle.pass(now).is_some() {
            let label = self.report.label;
            tracing::warn!(
                "[MCP] The table of callers by {label} is at capacity, and {what}. Consider raising `max_callers`."
            );
        }
    }
}

#[inline]
fn account_id(scope: u64, subject: u128) -> AccountId {
    subject ^ (u128::from(scope) << 64 | u128::from(scope))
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

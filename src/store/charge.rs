//! What a store is asked, and what it answers. Times are in nanoseconds unless they say otherwise.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::calendar::CalendarWindow;

/// The charges of one request, which are paid all or nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Charges {
    /// Names the endpoint. Different scopes share no counter.
    pub(crate) scope: u64,
    /// Picks the shared cell for a newcomer that finds the table full.
    pub(crate) network: u64,
    /// Sorted by table, and within a table the charges of one subject stand together. No counter
    /// appears twice.
    pub(crate) list: SmallVec<[Charge; 3]>,
}

impl Charges {
    /// The same scope and network, with other charges.
    pub(crate) fn with(&self, list: impl IntoIterator<Item = Charge>) -> Self {
        Self {
            scope: self.scope,
            network: self.network,
            list: list.into_iter().collect(),
        }
    }
}

/// Units on one counter. The subject, the rule and the meter together name the counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(crate) subject: Subject,
    /// A digest of the rule's name, which is the same after a reload and on every replica.
    pub(crate) rule: u64,
    pub(crate) meter: Meter,
    pub(crate) limit: Limit,
    pub(crate) units: u64,
    /// If false, the units must fit but are not taken.
    pub(crate) takes: bool,
    /// A shadow charge refuses nothing. It is paid if the request is admitted and every charge of
    /// its own rule fits, whatever other shadow rules say.
    pub(crate) shadow: bool,
    /// The rule's place in its endpoint. Stores ignore it.
    pub(crate) rule_index: u32,
}

/// Whose counter a charge is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Subject {
    pub(crate) table: TableId,
    /// An address, or a digest of an identity. It is a pair so that it needs no 16-byte alignment.
    halves: (u64, u64),
}

impl Subject {
    #[inline]
    pub(crate) fn new(table: TableId, id: u128) -> Self {
        Self {
            table,
            halves: ((id >> 64) as u64, id as u64),
        }
    }

    #[inline]
    pub(crate) fn id(self) -> u128 {
        u128::from(self.halves.0) << 64 | u128::from(self.halves.1)
    }
}

/// The table in memory for one kind of key. It stays the same across reloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TableId(pub(super) u32);

impl TableId {
    pub(crate) const ADDRESSES: Self = Self(0);
}

/// How a counter forgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Meter {
    /// Each unit is forgotten one period after it was charged.
    Sliding { period: u64 },
    /// All units are forgotten at the end of the window. There is one counter for each calendar
    /// unit. If the middle of the stored window lies before this one, it is empty. If it lies after,
    /// it stands, because this clock is behind. Otherwise it takes this one's bounds, which a new
    /// time zone may have moved.
    Calendar(CalendarWindow),
    /// Units are held until the [`Lease`] drops.
    InFlight,
    /// Has no room from a [`Change::Ban`] until that ends. It is never paid.
    Ban,
}

/// The most that a counter may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Limit {
    AtMost(u32),
    /// The units are still counted, so that the usage is known if a limit comes to apply.
    Unlimited,
}

/// A counter's state. After a payment, it includes the units paid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) used: u64,
    pub(crate) room: Room,
    /// How long until the oldest of the used units is forgotten. `None` for calls in flight, and
    /// for an empty counter.
    pub(crate) reset: Option<u64>,
}

/// Whether a charge's units fit. A longer wait sorts later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    /// The store failed under `FailurePolicy::Open`, so the charge is waved through uncounted.
    Unknown,
    Fits,
    /// They fit after this long. For calls in flight it is [`SLOT_WAIT`].
    After(u64),
    /// They are more than the limit.
    Never,
}

/// Nobody knows when a slot will be free, so the wait is the shortest that HTTP can state.
pub(crate) const SLOT_WAIT: u64 = 1_000_000_000;

impl Room {
    #[inline]
    pub(crate) fn is_lacking(self) -> bool {
        matches!(self, Self::After(_) | Self::Never)
    }
}

/// One reading for each charge, in the same order.
pub(crate) type Readings = SmallVec<[Reading; 3]>;

/// The answer to `acquire`. Nothing was paid if an enforced charge lacks room.
#[derive(Debug, Default)]
pub(crate) struct Receipt {
    pub(crate) readings: Readings,
    pub(crate) lease: Lease,
    pub(crate) time: ChargeTime,
}

/// When charges were paid, which tells a refund the window to go to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ChargeTime {
    /// On this process's clock.
    pub(crate) local: u64,
    /// On Redis's clock, if they were paid there.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) shared: Option<u64>,
}

/// The slots that a request holds under caps on calls in flight. Dropping it releases them.
#[derive(Default)]
pub(crate) struct Lease(Option<Arc<dyn Send + Sync>>);

impl Lease {
    /// Adds a value whose `Drop` releases slots.
    #[inline]
    pub(super) fn add(&mut self, guard: Arc<dyn Send + Sync>) {
        self.0 = Some(match self.0.take() {
            Some(earlier) => Arc::new((guard, earlier)),
            None => guard,
        });
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lease").finish_non_exhaustive()
    }
}

/// A change to counters that no limit can refuse. It ignores `takes` and calls in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// Records each charge's units now, even beyond its limit.
    Add,
    /// Takes each charge's units off the window that was charged at this time, if that still holds
    /// them. With no time, they come off the newest usage. Usage never goes below zero.
    Refund(Option<ChargeTime>),
    /// Makes each [`Meter::Ban`] last this long from now.
    Ban(u64),
}

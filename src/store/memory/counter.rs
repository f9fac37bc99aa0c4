//! One counter, of any meter.

use std::sync::Arc;

use crate::{
    calendar::{CalendarWindow, SECOND},
    store::{
        Charge, Clock, Lease, Limit, Meter, Reading, Room, SLOT_WAIT,
        window::{Entry, Window},
    },
};

/// The most units that one charge records, so that no sum of them can overflow.
const MOST_UNITS: u64 = 1 << 40;

/// One reading of the clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub(super) time: u64,
    pub(super) date: u64,
}

impl Now {
    #[inline]
    pub(super) fn read(clock: &Clock) -> Self {
        Self::at(clock, clock.now())
    }

    #[inline]
    pub(super) fn at(clock: &Clock, time: u64) -> Self {
        Self {
            time,
            date: clock.date_at(time),
        }
    }

    fn date_at(self, time: u64) -> u64 {
        self.date.wrapping_add(time).wrapping_sub(self.time)
    }
}

#[derive(Debug)]
pub(super) struct Counter {
    pub(super) rule: u64,
    /// The limit last enforced, which tells eviction how full the counter is.
    pub(super) limit: u32,
    /// Whether the account has another window of the same rule.
    pub(super) has_siblings: bool,
    pub(super) tally: Tally,
}

#[derive(Debug)]
pub(super) enum Tally {
    Sliding {
        period: u64,
        log: Window,
    },
    Calendar {
        window: CalendarWindow,
        used: u64,
        last_charged: u64,
    },
    InFlight(SlotCount),
    Ban {
        until: u64,
    },
}

/// Each slot that is taken is a clone of this `Arc`, so a request ends without the account's lock.
#[derive(Debug, Default)]
pub(super) struct SlotCount(Arc<()>);

impl SlotCount {
    #[inline]
    fn taken(&self) -> u64 {
        Arc::strong_count(&self.0) as u64 - 1
    }

    #[inline]
    fn take(&self, count: u64, lease: &mut Lease) {
        match count {
            1 => lease.add(Arc::<()>::clone(&self.0)),
            _ => lease.add(Arc::new(vec![Arc::clone(&self.0); count as usize])),
        }
    }
}

/// How much forgetting a counter or an account would lose, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    Expired,
    /// How full it is in thousandths, and then the time of the last charge.
    Light(u64, u64),
    /// It is never forgotten.
    Protected,
}

impl Counter {
    /// An empty counter for the charge, or one that starts from what `source` holds.
    pub(super) fn new(charge: &Charge, source: Option<&Self>, now: Now) -> Self {
        let entries = source
            .into_iter()
            .flat_map(|source| source.entries_for(charge.meter, now));
        let tally = match charge.meter {
            Meter::Sliding { period } => Tally::Sliding {
                period,
                log: entries.collect(),
            },
            Meter::Calendar(window) => {
                let log: Window = entries.collect();
                Tally::Calendar {
                    window,
                    used: log.used(),
                    last_charged: log.last_charged(),
                }
            }
            Meter::InFlight => Tally::InFlight(SlotCount::default()),
            Meter::Ban => Tally::Ban { until: 0 },
        };
        Self {
            rule: charge.rule,
            limit: SHADOW_LIMIT,
            has_siblings: false,
            tally,
        }
    }

    /// The usage here that also lies in the window of `meter`.
    pub(super) fn entries_for(&self, meter: Meter, now: Now) -> impl Iterator<Item = Entry> {
        let first_date = match meter {
            Meter::Sliding { period } => (now.date + 1).saturating_sub(period),
            Meter::Calendar(window) => window.starts_at(),
            Meter::InFlight | Meter::Ban => u64::MAX,
        };
        let (log, total) = match self.tally {
            Tally::Sliding { ref log, .. } => (Some(log), None),
            // A calendar counter knows only its total, so all of its window must lie in the other.
            Tally::Calendar {
                window,
                used: units,
                last_charged: time,
            } if window.starts_at() >= first_date => (None, Some(Entry { time, units })),
            _ => (None, None),
        };
        log.into_iter()
            .flat_map(Window::entries)
            .chain(total)
            .filter(move |entry| now.date_at(entry.time) >= first_date)
    }

    #[inline]
    pub(super) fn is_for(&self, charge: &Charge) -> bool {
        self.rule == charge.rule
            && match self.tally {
                Tally::Sliding { period, .. } => charge.meter == Meter::Sliding { period },
                _ => self.is_for_other_meter(charge.meter),
            }
    }

    fn is_for_other_meter(&self, meter: Meter) -> bool {
        match (&self.tally, meter) {
            (Tally::Calendar { window: own, .. }, Meter::Calendar(window)) => {
                own.unit == window.unit
            }
            (Tally::InFlight(_), Meter::InFlight) | (Tally::Ban { .. }, Meter::Ban) => true,
            _ => false,
        }
    }

    pub(super) fn is_window(&self) -> bool {
        matches!(self.tally, Tally::Sliding { .. } | Tally::Calendar { .. })
    }

    /// Brings the counter up to date, and says whether the charge fits.
    #[inline(always)]
    pub(super) fn read(&mut self, charge: &Charge, now: Now) -> Reading {
        if let Tally::Sliding { period, log } = &mut self.tally {
            log.expire(*period, now.time);
            let wait = |excess| log.time_to_free(excess, *period, now.time);
            return Reading {
                used: log.used(),
                room: room(charge, log.used(), wait),
                reset: log.reset(*period, now.time),
            };
        }
        let (used, wait) = self.used_and_wait(charge.meter, now);
        Reading {
            used,
            room: room(charge, used, |_| wait),
            reset: (used > 0 && charge.meter != Meter::InFlight).then_some(wait),
        }
    }

    /// For any meter but a sliding one, what is used and how long until it is not.
    fn used_and_wait(&mut self, meter: Meter, now: Now) -> (u64, u64) {
        match (&mut self.tally, meter) {
            (Tally::Calendar { window, used, .. }, Meter::Calendar(current)) => {
                let middle = window.end.saturating_sub((current.end - current.start) / 2);
                if middle < current.start {
                    *used = 0;
                }
                if middle < current.end {
                    *window = current;
                }
                (*used, window.ends_at().saturating_sub(now.date).max(1))
            }
            (Tally::InFlight(slots), _) => (slots.taken(), SLOT_WAIT),
            (Tally::Ban { until }, _) => {
                (u64::from(*until > now.time), until.saturating_sub(now.time))
            }
            _ => unreachable!("a counter is read only for a charge that it is for"),
        }
    }

    /// Forgets what has left a sliding window. Reading a counter does so too.
    pub(super) fn expire(&mut self, now: Now) {
        if let Tally::Sliding { period, log } = &mut self.tally {
            log.expire(*period, now.time);
        }
    }

    /// Pays a charge that has just been read, and says how long the oldest usage will last.
    #[inline(always)]
    pub(super) fn pay(&mut self, charge: &Charge, lease: &mut Lease, now: Now) -> Option<u64> {
        if let Tally::InFlight(slots) = &self.tally {
            slots.take(charge.units, lease);
            return None;
        }
        self.note_limit(charge);
        self.record(charge.units, charge.limit, now)
    }

    /// Records units in a window that is up to date, and says how long its oldest usage will last.
    #[inline(always)]
    pub(super) fn record(&mut self, units: u64, limit: Limit, now: Now) -> Option<u64> {
        let units = units.min(MOST_UNITS);
        match &mut self.tally {
            Tally::Sliding { period, log } => {
                let limit = match limit {
                    Limit::AtMost(limit) => limit.into(),
                    Limit::Unlimited => u64::MAX,
                };
                log.record(units, limit, *period, now.time);
                log.reset(*period, now.time)
            }
            Tally::Calendar {
                window,
                used,
                last_charged,
            } => {
                (*used, *last_charged) = (used.saturating_add(units), now.time);
                Some(window.ends_at().saturating_sub(now.date).max(1))
            }
            Tally::InFlight(_) | Tally::Ban { .. } => None,
        }
    }

    /// Takes units off the window that was charged at `charged`, or else off the newest usage.
    pub(super) fn refund(&mut self, units: u64, charged: Option<u64>, now: Now) {
        match &mut self.tally {
            Tally::Sliding { period, log } => {
                log.expire(*period, now.time);
                log.refund(units, charged, *period, now.time);
            }
            Tally::Calendar { window, used, .. } => {
                if charged.is_none_or(|time| now.date_at(time) >= window.starts_at()) {
                    *used = used.saturating_sub(units);
                }
            }
            Tally::InFlight(_) | Tally::Ban { .. } => {}
        }
    }

    /// With `keeps_budgets`, any usage of an enforced quota of a day or longer is protected.
    pub(super) fn weigh(&mut self, keeps_budgets: bool, now: Now) -> Weight {
        let protected_if = |is_live: bool| match is_live {
            true => Weight::Protected,
            false => Weight::Expired,
        };
        let (used, last_charged, is_budget) = match &mut self.tally {
            Tally::Sliding { period, log } => {
                log.expire(*period, now.time);
                (log.used(), log.last_charged(), *period >= 86_400 * SECOND)
            }
            Tally::Calendar { window, .. } if window.ends_at() <= now.date => {
                return Weight::Expired;
            }
            Tally::Calendar {
                used, last_charged, ..
            } => (*used, *last_charged, true),
            Tally::InFlight(slots) => return protected_if(slots.taken() > 0),
            Tally::Ban { until } => return protected_if(*until > now.time),
        };
        let limit = u64::from(self.limit);
        match used {
            0 => Weight::Expired,
            _ if used >= limit.div_ceil(2) => Weight::Protected,
            _ if keeps_budgets && is_budget && self.limit != SHADOW_LIMIT => Weight::Protected,
            _ => Weight::Light(used * 1000 / limit, last_charged),
        }
    }

    /// Notes the charge's limit for [`weigh`](Self::weigh).
    #[inline]
    fn note_limit(&mut self, charge: &Charge) {
        self.limit = match charge.limit {
            _ if charge.shadow => SHADOW_LIMIT,
            Limit::AtMost(limit) => limit.min(SHADOW_LIMIT - 1),
            Limit::Unlimited => SHADOW_LIMIT - 1,
        };
    }
}

/// What eviction takes a shadow rule's limit to be, since such a rule must not keep others out of
/// the table.
const SHADOW_LIMIT: u32 = u32::MAX;

/// `wait` gives the time until so many of the used units are free.
#[inline]
fn room(charge: &Charge, used: u64, wait: impl FnOnce(u64) -> u64) -> Room {
    let Limit::AtMost(limit) = charge.limit else {
        return Room::Fits;
    };
    match u64::from(limit).checked_sub(charge.units) {
        None => Room::Never,
        Some(room) if used > room => Room::After(wait(used - room)),
        Some(_) => Room::Fits,
    }
}

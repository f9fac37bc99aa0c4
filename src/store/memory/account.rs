//! One caller's counters in one scope.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use thin_vec::ThinVec;

use crate::store::{Charge, NEVER, Reading, Slots, UNLIMITED, window::Window};

/// Nobody knows when a slot will be free, so the wait is the shortest that HTTP can state.
const SLOT_WAIT: u64 = 1_000_000_000;

/// Two words, because with many callers the time goes to cache misses in the table.
#[derive(Debug, Default)]
pub(super) struct Account {
    /// In the order that they were first charged.
    counters: ThinVec<Counter>,
    /// Requests in flight for each rule. They end without the lock, so each count is shared.
    gauges: ThinVec<(u64, Arc<AtomicU64>)>,
}

#[derive(Debug)]
struct Counter {
    rule: u64,
    period: u64,
    /// The limit last enforced, which tells eviction how full the window is.
    limit: u64,
    window: Window,
}

/// How much forgetting an account would lose, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    Expired,
    /// The fullest window in thousandths, then the time of the last charge.
    Light(u64, u64),
    /// Half a quota is used, or a request is in flight.
    Protected,
}

impl Account {
    /// Reads the charge's counter, makes it if it is new, and notes in the charge where it is.
    ///
    /// Bills list their charges in the same order each time, so `guess` is nearly always right.
    #[inline]
    pub(super) fn read(&mut self, charge: &mut Charge, guess: usize, now: u64) -> Reading {
        let Charge {
            rule,
            period,
            limit,
            units,
            ..
        } = *charge;
        if charge.is_cap() {
            let used = self.gauge(charge.rule).load(Relaxed);
            let wait = match limit.checked_sub(units) {
                None => NEVER,
                Some(room) if used > room => SLOT_WAIT,
                Some(_) => 0,
            };
            return Reading {
                used,
                wait,
                reset: 0,
            };
        }
        let is_it = |counter: &Counter| counter.rule == rule && counter.period == period;
        charge.place = if self.counters.get(guess).is_some_and(is_it) {
            guess
        } else {
            self.counters
                .iter()
                .position(is_it)
                .unwrap_or_else(|| self.add_counter(rule, period))
        };
        let counter = &mut self.counters[charge.place];
        if units > 0 {
            // A shadow rule must not keep others out of the table.
            counter.limit = if charge.shadow { UNLIMITED } else { limit };
        }
        let window = &mut counter.window;
        window.expire(period, now);
        Reading {
            used: window.used(),
            wait: window.wait(units, limit, period, now),
            reset: window.reset(period, now),
        }
    }

    /// Pays a charge that has been read.
    #[inline]
    pub(super) fn pay(&mut self, charge: &mut Charge, slots: &mut Slots, now: u64) {
        charge.reading.used += charge.units;
        if charge.is_cap() {
            return slots.take(self.gauge(charge.rule), charge.units);
        }
        let window = &mut self.counters[charge.place].window;
        window.record(charge.units, charge.limit, charge.period, now);
        charge.reading.reset = window.reset(charge.period, now);
    }

    /// Empties the windows. Requests in flight stay counted until they end.
    pub(super) fn reset(&mut self) {
        self.counters.clear();
    }

    pub(super) fn weigh(&mut self, now: u64) -> Weight {
        if self.gauges.iter().any(|(_, gauge)| gauge.load(Relaxed) > 0) {
            return Weight::Protected;
        }
        let weigh = |Counter {
                         period,
                         limit,
                         window,
                         ..
                     }: &mut Counter| {
            window.expire(*period, now);
            match window.used() {
                0 => Weight::Expired,
                used if used >= limit.div_ceil(2) => Weight::Protected,
                used => Weight::Light(used.saturating_mul(1000) / *limit, window.last_charged()),
            }
        };
        self.counters
            .iter_mut()
            .map(weigh)
            .max()
            .unwrap_or(Weight::Expired)
    }

    /// A period that is new to a rule starts from the rule's longest log, so that a reload which
    /// changes the period keeps the usage.
    #[cold]
    fn add_counter(&mut self, rule: u64, period: u64) -> usize {
        let longest = self
            .counters
            .iter()
            .filter(|counter| counter.rule == rule)
            .max_by_key(|counter| counter.period);
        let window = longest
            .map(|counter| counter.window.clone())
            .unwrap_or_default();
        if self.counters.len() == self.counters.capacity() {
            // Two fit a tool call under the built-in rules. It would otherwise start with four.
            self.counters.reserve_exact(self.counters.len().max(2));
        }
        self.counters.push(Counter {
            rule,
            period,
            limit: UNLIMITED,
            window,
        });
        self.counters.len() - 1
    }

    fn gauge(&mut self, rule: u64) -> &Arc<AtomicU64> {
        let at = self
            .gauges
            .iter()
            .position(|gauge| gauge.0 == rule)
            .unwrap_or_else(|| {
                self.gauges.push((rule, Arc::default()));
                self.gauges.len() - 1
            });
        &self.gauges[at].1
    }
}

//! One subject's counters in one scope.

use thin_vec::ThinVec;

use super::counter::{Counter, Now, Tally, Weight};
use crate::store::{Change, Charge, Lease, Limit, Meter, Reading, Readings, Receipt};

/// One word, because with many callers the time goes to cache misses in the table.
#[derive(Debug, Default)]
pub(super) struct Account {
    pub(super) counters: ThinVec<Counter>,
}

impl Account {
    /// Moves the charges' counters to the front, in their order, so that reading and paying need no
    /// search. It gives them, if they all exist.
    #[inline(always)]
    pub(super) fn line_up(&mut self, charges: &[Charge]) -> Option<&mut [Counter]> {
        let counters = self.counters.as_mut_slice();
        for (at, charge) in charges.iter().enumerate() {
            if !counters.get(at)?.is_for(charge) {
                let found = counters.iter().position(|counter| counter.is_for(charge))?;
                counters.swap(at, found);
            }
        }
        Some(counters)
    }

    /// Reads the charge's counter. One that does not exist is not made.
    pub(super) fn read(&mut self, charge: &Charge, now: Now) -> Reading {
        match self.find(charge) {
            Some(at) => self.counters[at].read(charge, now),
            None => self.new_counter(charge, now).read(charge, now),
        }
    }

    pub(super) fn read_all(&mut self, charges: &[Charge], readings: &mut Readings, now: Now) {
        for charge in charges {
            readings.push(self.read(charge, now));
        }
    }

    /// Pays a charge that has just been read into the counter `at`, and adds it to its reading. `all`
    /// are the request's charges on this account.
    #[inline(always)]
    pub(super) fn pay(
        &mut self,
        at: usize,
        charge: &Charge,
        all: &[Charge],
        reading: &mut Reading,
        lease: &mut Lease,
        now: Now,
    ) {
        reading.used = reading.used.saturating_add(charge.units);
        reading.reset = self.record(at, charge, all, lease, now);
    }

    /// Records a charge in the counter `at`, and says how long its oldest usage will last.
    #[inline(always)]
    pub(super) fn record(
        &mut self,
        at: usize,
        charge: &Charge,
        all: &[Charge],
        lease: &mut Lease,
        now: Now,
    ) -> Option<u64> {
        let counter = &mut self.counters[at];
        let reset = counter.pay(charge, lease, now);
        if counter.has_siblings {
            self.record_in_siblings(charge, all, now);
        }
        reset
    }

    /// As [`Memory::pay_if_room`](super::Memory::pay_if_room).
    #[inline(always)]
    pub(super) fn pay_if_room(
        &mut self,
        charges: &[Charge],
        receipt: &mut Receipt,
        now: Now,
    ) -> bool {
        let Some(counters) = self.line_up(charges) else {
            return false;
        };
        let mut has_siblings = false;
        for (counter, charge) in counters.iter_mut().zip(charges) {
            if counter.read(charge, now).room.is_lacking() {
                self.read_all(charges, &mut receipt.readings, now);
                return false;
            }
            has_siblings |= counter.has_siblings;
        }
        for (counter, charge) in counters.iter_mut().zip(charges) {
            counter.pay(charge, &mut receipt.lease, now);
        }
        if has_siblings {
            let windows = charges.iter().filter(|one| one.meter != Meter::InFlight);
            windows.for_each(|charge| self.record_in_siblings(charge, charges, now));
        }
        true
    }

    fn record_in_siblings(&mut self, charge: &Charge, all: &[Charge], now: Now) {
        self.for_unnamed_siblings(charge, all, now, |sibling| {
            sibling.expire(now);
            sibling.record(charge.units, Limit::Unlimited, now);
        });
    }

    /// Applies a change to the counters of `charges`, which are all on this account.
    #[inline(always)]
    pub(super) fn adjust(&mut self, charges: &[Charge], change: Change, now: Now) {
        for charge in charges.iter().filter(|one| one.meter != Meter::InFlight) {
            let at = self.find_or_add(charge, charges, now);
            // This brings it up to date.
            self.counters[at].read(charge, now);
            match change {
                Change::Add if charge.units == 0 => {}
                Change::Add => _ = self.record(at, charge, charges, &mut Lease::default(), now),
                Change::Refund(charged) => {
                    let refund = |counter: &mut Counter| {
                        counter.refund(charge.units, charged.map(|time| time.local), now);
                    };
                    refund(&mut self.counters[at]);
                    if self.counters[at].has_siblings {
                        self.for_unnamed_siblings(charge, charges, now, refund);
                    }
                }
                Change::Ban(length) => {
                    if let Tally::Ban { until } = &mut self.counters[at].tally {
                        *until = now.time + length;
                    }
                }
            }
        }
    }

    /// Empties the windows of the charge's rule, or lifts its ban.
    pub(super) fn reset(&mut self, charge: &Charge) {
        self.counters.retain(|counter| match charge.meter {
            Meter::Ban => !counter.is_for(charge),
            _ => counter.rule != charge.rule || !counter.is_window(),
        });
    }

    pub(super) fn weigh(&mut self, keeps_budgets: bool, now: Now) -> Weight {
        let weights = self
            .counters
            .iter_mut()
            .map(|counter| counter.weigh(keeps_budgets, now));
        weights.max().unwrap_or(Weight::Expired)
    }

    #[inline]
    fn find(&self, charge: &Charge) -> Option<usize> {
        self.counters
            .iter()
            .position(|counter| counter.is_for(charge))
    }

    /// Finds the charge's counter. It adds the missing counters of its rule all at once, since one that
    /// was added after a sibling had been paid would start from that payment and then count it again.
    #[inline]
    pub(super) fn find_or_add(&mut self, charge: &Charge, all: &[Charge], now: Now) -> usize {
        match self.find(charge) {
            Some(at) if all.len() == 1 => at,
            _ => self.add_rule(charge, all, now),
        }
    }

    fn add_rule(&mut self, charge: &Charge, all: &[Charge], now: Now) -> usize {
        let mut own = None;
        for other in all.iter().filter(|other| other.rule == charge.rule) {
            let at = self.find(other).unwrap_or_else(|| {
                self.push(self.new_counter(other, now));
                self.counters.len() - 1
            });
            own = own.or((other.meter == charge.meter).then_some(at));
        }
        own.expect("`all` includes the charge")
    }

    pub(super) fn push(&mut self, mut counter: Counter) {
        if counter.is_window() {
            for sibling in &mut self.counters {
                if sibling.rule == counter.rule && sibling.is_window() {
                    (sibling.has_siblings, counter.has_siblings) = (true, true);
                }
            }
        }
        if self.counters.len() == self.counters.capacity() {
            // Two fit a tool call under the built-in rules. It would otherwise start with four.
            self.counters.reserve_exact(self.counters.len().max(2));
        }
        self.counters.push(counter);
    }

    /// A window that is new to a rule starts from the rule's fullest other one, so that a change of
    /// period keeps the usage.
    #[cold]
    fn new_counter(&self, charge: &Charge, now: Now) -> Counter {
        let usage = |counter: &&Counter| -> u64 {
            let entries = counter.entries_for(charge.meter, now);
            entries.map(|entry| entry.units).sum()
        };
        let siblings = self
            .counters
            .iter()
            .filter(|counter| counter.rule == charge.rule);
        Counter::new(charge, siblings.max_by_key(usage), now)
    }

    /// Visits the rule's windows that the request does not name, such as those of an earlier policy.
    /// They are kept up to date, because a reload or an override can bring them back.
    #[cold]
    fn for_unnamed_siblings(
        &mut self,
        charge: &Charge,
        all: &[Charge],
        now: Now,
        visit: impl FnMut(&mut Counter),
    ) {
        let named = || all.iter().filter(|other| other.rule == charge.rule);
        // Each of the rule's windows has a charge of the same units, and one visit is enough.
        if named()
            .next()
            .is_some_and(|first| first.meter == charge.meter)
        {
            // Nothing says when an unnamed calendar's next window ends, so it is made anew instead.
            self.counters.retain(|counter| {
                let has_ended = matches!(counter.tally, Tally::Calendar { window, .. } if window.ends_at() <= now.date);
                !has_ended || counter.rule != charge.rule || named().any(|other| counter.is_for(other))
            });
            self.counters
                .iter_mut()
                .filter(|counter| counter.rule == charge.rule && counter.is_window())
                .filter(|counter| !named().any(|other| counter.is_for(other)))
                .for_each(visit);
        }
    }
}

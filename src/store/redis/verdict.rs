//! What a layer does with Redis's answer.
//!
//! Under `Local`, a request must fit in Redis, in what the layer has seen there before, and in the
//! layer's own count. The three agree unless Redis has lost data. Usage that was taken off on
//! purpose leaves marks in Redis, and those overrule the other two.

use std::sync::Arc;

use super::{
    FailurePolicy,
    layer::Layer,
    leases::{self, Event},
    operation::{Action, Grant, Operation, as_paid, is_refused, is_window, paid_charges},
    reply::Verdict,
    spent::{Sighting, Source},
};
use crate::store::{
    Answer, Change, Charge, ChargeTime, Charges, Limit, Meter, Reading, Receipt, Store,
};

impl Operation {
    /// Ends an operation that reads nothing, once it has run.
    pub(super) fn finish_change(&mut self) {
        // A reset that was answered with an error is left out if it is sent again.
        if matches!(self.action, Action::Reset) && self.waiter.is_some() {
            _ = self.layer.memory.reset(&self.charges);
            for charge in &self.charges.list {
                self.layer.spent.remove(self.charges.scope, charge);
            }
        }
        self.answer(Ok(Receipt::default()));
    }

    /// Ends an operation that reads counters.
    pub(super) fn finish(mut self: Box<Self>, mut verdict: Verdict) {
        let layer = Arc::clone(&self.layer);
        let is_payment = matches!(self.action, Action::Pay);
        let is_paid =
            is_payment && !verdict.was_late && !is_refused(&self.charges, &verdict.readings);
        if is_paid && verdict.readings.iter().any(|one| one.room.is_lacking()) {
            // A shadow rule without room was not paid.
            self.charges = self.charges.with(as_paid(&self.charges, &verdict.readings));
        }
        if is_payment && self.waiter.is_none() {
            // The request was decided without Redis, which has run it all the same.
            if is_paid {
                self.undo_in_redis(verdict.time);
            }
            return;
        }
        layer.follow_forgiveness(&self.charges, &verdict, is_paid);
        layer.compare_with_sightings(&self, &mut verdict);
        if matches!(self.action, Action::Peek) {
            layer.raise_to_own_count(&self.charges, &mut verdict.readings);
            return self.answer(Ok(layer.unpaid(verdict.readings)));
        }
        let own = layer.count_in_memory(&self.charges, &mut verdict.readings, is_paid);
        match own {
            Some(own) if is_paid => self.admit(own, verdict),
            Some(_) if self.waiter.is_some() => {
                self.action = Action::Pay;
                self.send();
            }
            _ => {
                if is_paid {
                    self.undo_in_redis(verdict.time);
                }
                self.answer(Ok(layer.unpaid(verdict.readings)));
            }
        }
    }

    fn admit(mut self: Box<Self>, own: Receipt, verdict: Verdict) {
        let receipt = Receipt {
            lease: leases::take(
                &self.layer,
                &self.charges,
                &verdict.readings,
                own.lease,
                Event::Paid,
            ),
            readings: verdict.readings,
            time: ChargeTime {
                local: own.time.local,
                shared: Some(verdict.time),
            },
        };
        if let Some(waiter) = self.take_waiter() {
            _ = waiter.send(Ok(Grant::paid(receipt, self)));
        }
    }

    /// Takes back what Redis paid at `time`, for a request that this layer has not counted.
    fn undo_in_redis(&self, time: u64) {
        let paid = || paid_charges(&self.charges, &[]);
        leases::recount(&self.layer, &self.charges.with(paid()));
        let windows = self.charges.with(paid().filter(is_window));
        let refund = Change::Refund(Some(ChargeTime {
            local: self.time,
            shared: Some(time),
        }));
        if !windows.list.is_empty() {
            Operation::new(&self.layer, Action::Adjust(refund), windows).send();
        }
    }
}

impl Layer {
    /// Lowers the layer's own count to Redis's, where another layer has reset or refunded usage.
    fn follow_forgiveness(&self, charges: &Charges, verdict: &Verdict, is_paid: bool) {
        if !self.keeps_count() || !verdict.marks.iter().any(|marks| marks.is_forgiven) {
            return;
        }
        let own = self.memory.peek_locally(charges);
        let surplus = |(at, charge): (usize, &Charge)| {
            let paid = if is_paid && charge.takes {
                charge.units
            } else {
                0
            };
            let shared = verdict.readings[at].used.saturating_sub(paid);
            (verdict.marks[at].is_forgiven && is_window(charge)).then(|| Charge {
                units: own[at].used.saturating_sub(shared),
                ..*charge
            })
        };
        let surplus = charges.with(charges.list.iter().enumerate().filter_map(surplus));
        if surplus.list.iter().any(|charge| charge.units > 0) {
            _ = self
                .memory
                .adjust(&surplus, Change::Refund(None), self.now());
        }
    }

    /// Notes which counters are spent. Under `Local`, one that was seen spent stays so, unless
    /// Redis says that it was lowered since.
    fn compare_with_sightings(&self, operation: &Operation, verdict: &mut Verdict) {
        let (scope, now) = (operation.charges.scope, self.now());
        let readings = verdict.readings.iter_mut().zip(&verdict.marks);
        for (charge, (reading, marks)) in operation.charges.list.iter().zip(readings) {
            let before = self.spent.get(scope, charge, now);
            if let Some(mut seen) = before.filter(|_| self.keeps_count())
                && let Source::Redis { lowered, delay } = seen.source
                && lowered >= marks.lowered
                && !reading.room.is_lacking()
                // Redis frees the units a little earlier than the answer suggested.
                && seen.refusal(charge, now + delay).is_some()
                && let Some(refusal) = seen.refusal(charge, now)
            {
                (*reading, seen.confirmed) = (refusal, Some(now));
                self.spent.insert(scope, charge, seen);
                continue;
            }
            if matches!(operation.action, Action::Peek) {
                continue;
            }
            let source = Source::Redis {
                lowered: marks.lowered,
                delay: now.saturating_sub(operation.time),
            };
            match Sighting::new(charge, *reading, source, now) {
                Some(sighting) => self.spent.insert(scope, charge, sighting),
                None if before.is_some() => self.spent.remove(scope, charge),
                None => {}
            }
        }
    }

    fn raise_to_own_count(&self, charges: &Charges, readings: &mut [Reading]) {
        if self.keeps_count() {
            for (reading, own) in readings.iter_mut().zip(self.memory.peek_locally(charges)) {
                *reading = stricter(*reading, own);
            }
        }
    }

    /// Checks a request that Redis has room for against the layer's own count, and adds it there if
    /// it was paid. `None` if either refuses, and then `readings` say why.
    fn count_in_memory(
        &self,
        charges: &Charges,
        readings: &mut [Reading],
        is_paid: bool,
    ) -> Option<Receipt> {
        if is_refused(charges, readings) {
            return None;
        }
        let is_counted = |charge: &&Charge| match self.options.on_failure {
            FailurePolicy::Local => charge.meter != Meter::Ban,
            FailurePolicy::Open => charge.meter == Meter::InFlight,
            FailurePolicy::Closed => false,
        };
        let counted = charges.list.iter().filter(is_counted).map(|charge| Charge {
            takes: charge.takes && is_paid,
            ..*charge
        });
        let mut counted = charges.with(counted);
        loop {
            let own = self.acquire_in_memory(&counted);
            if !is_refused(&counted, &own.readings) {
                return Some(own);
            }
            let shared = charges.list.iter().zip(&mut *readings);
            let shared = shared.filter(|(charge, _)| is_counted(charge));
            for ((charge, own), (_, shared)) in
                counted.list.iter_mut().zip(own.readings).zip(shared)
            {
                if charge.shadow || !own.room.is_lacking() {
                    continue;
                }
                if !self.memory.has_account(charges.scope, charge) {
                    // The table is full, and this is a cell that others have filled.
                    charge.limit = Limit::Unlimited;
                    continue;
                }
                *shared = own;
                if let Some(sighting) = Sighting::new(charge, own, Source::Memory, self.now()) {
                    self.spent.insert(charges.scope, charge, sighting);
                }
            }
            if is_refused(charges, readings) {
                return None;
            }
        }
    }

    pub(super) fn acquire_in_memory(&self, charges: &Charges) -> Receipt {
        match self.memory.acquire(charges) {
            Answer::Now(receipt) => receipt,
            Answer::Later(_) => unreachable!("memory answers at once"),
        }
    }
}

/// The reading with the longer wait, or else with more usage.
pub(super) fn stricter(one: Reading, other: Reading) -> Reading {
    match (other.room, other.used) > (one.room, one.used) {
        true => other,
        false => one,
    }
}

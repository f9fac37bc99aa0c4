//! The slots that this replica holds under caps on calls in flight.
//!
//! Redis keeps one number for each replica under each cap. A payment adds to it. After that the
//! replica only ever states the whole number, which is safe to repeat and mends any loss.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use ahash::RandomState;

use super::{
    keys::Account,
    layer::Layer,
    link::Message,
    operation::{Action, Operation, paid_charges},
};
use crate::store::{Charge, Charges, Lease, Meter, Reading};

/// How long Redis keeps a replica's slots without a word from it.
pub(super) const LEASE_TIME: Duration = Duration::from_secs(20);
pub(super) const RENEW_EVERY: Duration = Duration::from_secs(5);

/// Units under some caps.
#[derive(Clone)]
pub(super) struct SharedSlots {
    layer: Arc<Layer>,
    caps: Charges,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    /// A request holds them, and Redis counted them when it paid.
    Paid,
    /// A request holds them, and Redis does not know.
    TakenAlone,
    Released,
    /// Redis counts them, but no request holds them.
    Unwanted,
}

/// The lease on the slots that an admitted request has paid for. `own` holds them in memory.
pub(super) fn take(
    layer: &Arc<Layer>,
    charges: &Charges,
    readings: &[Reading],
    own: Lease,
    event: Event,
) -> Lease {
    if !charges.list.iter().any(is_cap) {
        return own;
    }
    let slots = SharedSlots::new(layer, charges.with(paid_charges(charges, readings)));
    let mut lease = Lease::default();
    if !slots.caps.list.is_empty() {
        slots.report(event);
        lease.add(Arc::new(Held { slots, own }));
    }
    lease
}

/// Frees the slots that Redis took for a request which does not hold them.
pub(super) fn recount(layer: &Arc<Layer>, charges: &Charges) {
    if charges.list.iter().any(is_cap) {
        SharedSlots::new(layer, charges.clone()).report(Event::Unwanted);
    }
}

fn is_cap(charge: &Charge) -> bool {
    charge.meter == Meter::InFlight
}

impl SharedSlots {
    fn new(layer: &Arc<Layer>, mut caps: Charges) -> Self {
        caps.list.retain(|charge| is_cap(charge));
        let layer = Arc::clone(layer);
        Self { layer, caps }
    }

    fn report(&self, event: Event) {
        let message = Message::Slots(Box::new(self.clone()), event);
        self.layer.link.send(message);
    }
}

struct Held {
    slots: SharedSlots,
    own: Lease,
}

impl Drop for Held {
    fn drop(&mut self) {
        // Memory goes first, so that it has room for whoever Redis gives the slot to.
        self.own = Lease::default();
        self.slots.report(Event::Released);
    }
}

/// An account's key and a rule.
type CapId = (Vec<u8>, u64);

/// What the replica holds, and what Redis has yet to be told.
#[derive(Default)]
pub(super) struct Leases {
    caps: HashMap<CapId, Cap, RandomState>,
    untold: VecDeque<CapId>,
}

struct Cap {
    layer: Arc<Layer>,
    /// One charge, whose units are the slots that are held.
    charges: Charges,
    is_untold: bool,
    /// Whether Redis may have a count. If not, nothing need be said when the last slot is released.
    is_in_redis: bool,
}

impl Leases {
    pub(super) fn note(&mut self, slots: &SharedSlots, event: Event) {
        let SharedSlots { layer, caps } = slots;
        for charge in &caps.list {
            let mut key = Vec::new();
            Account::new(caps.scope, charge.subject).write_key(&layer.options, &mut key);
            let id = (key, charge.rule);
            let cap = self.caps.entry(id.clone()).or_insert_with(|| Cap {
                layer: Arc::clone(layer),
                charges: caps.with([Charge {
                    units: 0,
                    ..*charge
                }]),
                is_untold: false,
                is_in_redis: false,
            });
            let held = &mut cap.charges.list[0].units;
            match event {
                Event::Paid | Event::TakenAlone => *held += charge.units,
                Event::Released => *held = held.saturating_sub(charge.units),
                Event::Unwanted => {}
            }
            cap.is_in_redis |= matches!(event, Event::Paid | Event::Unwanted);
            if !cap.is_in_redis {
                // It is told with the next renewal, which comes as soon as Redis is back.
                if *held == 0 && !cap.is_untold {
                    self.caps.remove(&id);
                }
            } else if event != Event::Paid && !std::mem::replace(&mut cap.is_untold, true) {
                self.untold.push_back(id);
            }
        }
    }

    /// Has every count stated again.
    pub(super) fn renew(&mut self) {
        for (id, cap) in &mut self.caps {
            if !std::mem::replace(&mut cap.is_untold, true) {
                self.untold.push_back(id.clone());
            }
        }
    }

    pub(super) fn has_news(&self) -> bool {
        !self.untold.is_empty()
    }

    /// States one count. No payment may be under way, since Redis's count would then lose it.
    pub(super) fn next(&mut self) -> Option<Box<Operation>> {
        let id = self.untold.pop_front()?;
        let cap = self.caps.get_mut(&id)?;
        (cap.is_untold, cap.is_in_redis) = (false, true);
        let operation = Operation::new(&cap.layer, Action::Hold, cap.charges.clone());
        if cap.charges.list[0].units == 0 {
            self.caps.remove(&id);
        }
        Some(operation)
    }
}

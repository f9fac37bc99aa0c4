//! A request's slots under caps on calls in flight.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    engine::{Engine, queue::LineId},
    store::{Charge, Lease, Meter},
};

/// Dropping this frees the slots, and wakes those who wait for them.
pub(in crate::engine) struct Slots {
    pub(super) engine: Arc<Engine>,
    lease: Lease,
    lines: SmallVec<[LineId; 1]>,
}

impl Slots {
    /// `charges` are all that the request has paid.
    #[inline(always)]
    pub(in crate::engine) fn new(
        engine: &Arc<Engine>,
        scope: u64,
        charges: impl Iterator<Item = Charge>,
        lease: Lease,
    ) -> Self {
        let mut lines = SmallVec::new();
        for cap in charges.filter(|charge| charge.meter == Meter::InFlight) {
            lines.push(engine.shared.queue.line_of(scope, &cap));
        }
        Self {
            engine: Arc::clone(engine),
            lease,
            lines,
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.lease = Lease::default();
        for &line in &self.lines {
            self.engine.shared.queue.wake(line);
        }
    }
}

//! One request to Redis, and whoever waits for it.

use std::sync::Arc;

use redis::cluster_routing::Slot;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{keys::Account, layer::Layer};
use crate::store::{Change, Charge, Charges, Meter, Reading, Receipt, StoreError};

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// Reads the counters, and pays the charges if they fit.
    Pay,
    /// Reads the counters of a caller that is known to be spent. If it no longer is, and somebody
    /// waits for the answer, a `Pay` follows.
    Verify,
    Peek,
    Adjust(Change),
    /// Records units as of the operation's time, when Redis was away.
    WriteBack,
    Reset,
    /// Sets how many slots this replica holds under a cap.
    Hold,
}

impl Action {
    /// Whether the script answers with readings.
    pub(super) fn reads(self) -> bool {
        matches!(self, Self::Pay | Self::Verify | Self::Peek)
    }

    pub(super) fn writes(self) -> bool {
        !matches!(self, Self::Verify | Self::Peek)
    }
}

/// Charges whose accounts lie in one slot, and what to do with them.
pub(super) struct Operation {
    pub(super) layer: Arc<Layer>,
    pub(super) action: Action,
    pub(super) charges: Charges,
    pub(super) slot: Slot,
    /// When it was asked for, on the layer's clock.
    pub(super) time: u64,
    pub(super) waiter: Option<Waiter>,
}

pub(super) type Waiter = oneshot::Sender<Result<Grant, StoreError>>;

impl Operation {
    /// `charges` must not be empty.
    pub(super) fn new(layer: &Arc<Layer>, action: Action, charges: Charges) -> Box<Self> {
        Box::new(Self {
            layer: Arc::clone(layer),
            action,
            slot: Account::new(charges.scope, charges.list[0].subject).slot(&layer.options),
            charges,
            time: layer.now(),
            waiter: None,
        })
    }

    /// A measure of the script's time for it.
    pub(super) fn weight(&self) -> usize {
        self.charges.list.len()
    }

    /// Queues it, with nobody to wait for it.
    pub(super) fn send(self: Box<Self>) {
        Arc::clone(&self.layer).link.run(self);
    }

    /// Queues it now, and gives its answer when that is awaited.
    pub(super) fn ask(mut self: Box<Self>) -> impl Future<Output = Result<Grant, StoreError>> {
        let (waiter, answer) = oneshot::channel();
        self.waiter = Some(waiter);
        self.send();
        async {
            let stopped = |_| StoreError("the task that talks to Redis has stopped".to_owned());
            answer.await.map_err(stopped)?
        }
    }

    /// Takes whoever still waits for an answer, and records how long that has taken.
    pub(super) fn take_waiter(&mut self) -> Option<Waiter> {
        let waiter = self.waiter.take()?;
        let waited = self.layer.now().saturating_sub(self.time);
        self.layer.link.status.note_wait(waited);
        Some(waiter)
    }

    pub(super) fn answer(&mut self, answer: Result<Receipt, StoreError>) {
        if let Some(waiter) = self.take_waiter() {
            _ = waiter.send(answer.map(Grant::unpaid));
        }
    }
}

/// A receipt on its way to a request. If it is dropped before it arrives, what it paid is refunded.
pub(super) struct Grant {
    pub(super) receipt: Receipt,
    paid: Option<Box<Operation>>,
}

impl Grant {
    pub(super) fn unpaid(receipt: Receipt) -> Self {
        Self {
            receipt,
            paid: None,
        }
    }

    pub(super) fn paid(receipt: Receipt, operation: Box<Operation>) -> Self {
        Self {
            receipt,
            paid: Some(operation),
        }
    }

    pub(super) fn keep(mut self) -> Receipt {
        self.paid = None;
        std::mem::take(&mut self.receipt)
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(Operation { layer, charges, .. }) = self.paid.as_deref() {
            let paid = paid_charges(charges, &self.receipt.readings).filter(is_window);
            let refund = Change::Refund(Some(self.receipt.time));
            _ = layer.adjust(&charges.with(paid), refund, layer.now());
        }
    }
}

pub(super) fn by_subject(charges: &[Charge]) -> impl Iterator<Item = &[Charge]> {
    charges.chunk_by(|a, b| a.subject == b.subject)
}

pub(super) fn is_window(charge: &Charge) -> bool {
    matches!(charge.meter, Meter::Sliding { .. } | Meter::Calendar(_))
}

/// Whether an enforced charge lacks room.
pub(super) fn is_refused(charges: &Charges, readings: &[Reading]) -> bool {
    let mut pairs = charges.list.iter().zip(readings);
    pairs.any(|(charge, reading)| !charge.shadow && reading.room.is_lacking())
}

/// The charges of an admitted request, with `takes` true for just those that were paid.
pub(super) fn as_paid(charges: &Charges, readings: &[Reading]) -> impl Iterator<Item = Charge> {
    let mut full_rules: SmallVec<[u64; 2]> = (charges.list.iter().zip(readings))
        .filter(|(_, reading)| reading.room.is_lacking())
        .map(|(charge, _)| charge.rule)
        .collect();
    full_rules.sort_unstable();
    charges.list.iter().map(move |charge| Charge {
        takes: charge.takes && charge.units > 0 && full_rules.binary_search(&charge.rule).is_err(),
        ..*charge
    })
}

/// The charges that were paid for an admitted request.
pub(super) fn paid_charges(
    charges: &Charges,
    readings: &[Reading],
) -> impl Iterator<Item = Charge> {
    as_paid(charges, readings).filter(|charge| charge.takes)
}

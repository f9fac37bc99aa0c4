//! One layer's use of Redis: the [`Store`] that the engine calls.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, try_join_all};

use super::{
    ClusterTag, FailurePolicy, RedisOptions, RedisStore,
    codec::never_fits,
    link::Link,
    operation::{Action, Grant, Operation, by_subject, is_refused, is_window},
    spent::{Sighting, Spent},
};
use crate::store::{
    Answer, Change, Charge, Charges, Memory, Meter, Reading, Readings, Receipt, Room, Store,
    StoreError,
};

/// A spent caller's request with more charges than this is refused from memory, even if only Redis
/// knows its exact wait, so that it cannot keep Redis busy.
const FEW_CHARGES: usize = 16;

/// Counters in Redis, with this process's memory beside them.
#[derive(Clone)]
pub(crate) struct SharedCounters(Arc<Layer>);

pub(super) struct Layer {
    /// Tells this layer's receipts, resets and refunds in Redis from those of others.
    pub(super) id: u64,
    pub(super) link: Arc<Link>,
    pub(super) options: RedisOptions,
    /// What this layer has admitted: all of it under `Local`, and its calls in flight under `Open`.
    pub(super) memory: Arc<Memory>,
    pub(super) spent: Arc<Spent>,
}

impl SharedCounters {
    /// After a reload, it knows what `previous` knew, unless the counters are now other ones.
    pub(crate) fn new(store: &RedisStore, memory: &Arc<Memory>, previous: Option<&Self>) -> Self {
        let kept = previous.filter(|previous| previous.0.options.has_keys_of(&store.options));
        Self(Arc::new(Layer {
            id: kept.map_or_else(super::random_id, |kept| kept.0.id),
            link: Arc::clone(&store.link),
            options: store.options.clone(),
            memory: Arc::clone(memory),
            spent: kept.map_or_else(|| Arc::new(Spent::new()), |kept| Arc::clone(&kept.0.spent)),
        }))
    }
}

impl Store for SharedCounters {
    fn acquire(&self, charges: &Charges) -> Answer<Receipt> {
        let layer = &self.0;
        let (mut is_known_spent, is_large) = (false, charges.list.len() > FEW_CHARGES);
        let readings = layer.recall(charges, |seen, charge, now| {
            is_known_spent = true;
            seen.is_fresh(now) && (is_large || seen.is_exact(charge, now))
        });
        if charges.list.is_empty() || is_refused(charges, &readings) {
            return Answer::Now(layer.unpaid(readings));
        }
        if layer.link.status.is_down() {
            return match layer.decide_alone(charges, || layer.link.unavailable()) {
                Ok(receipt) => Answer::Now(receipt),
                Err(error) => Answer::Later(Box::pin(async { Err(error) })),
            };
        }
        // Redis may have lost the usage, and would then pay for a request that is refused here.
        let action = match is_known_spent && layer.keeps_count() {
            true => Action::Verify,
            false => Action::Pay,
        };
        if layer.spans_slots(charges) {
            return Answer::Later(layer.acquire_in_parts(charges, action));
        }
        let grant = Operation::new(layer, action, charges.clone()).ask();
        Answer::Later(Box::pin(async { Ok(grant.await?.keep()) }))
    }

    fn peek(&self, charges: &Charges) -> Answer<Readings> {
        let parts = self.0.ask(Action::Peek, charges);
        Answer::Later(Box::pin(async {
            let parts = parts.await?.into_iter();
            Ok(parts.flat_map(|part| part.keep().readings).collect())
        }))
    }

    fn peek_locally(&self, charges: &Charges) -> Readings {
        match self.0.link.status.is_down() {
            true => self.0.read_alone(charges),
            false => self.0.recall(charges, |seen, _, now| seen.is_fresh(now)),
        }
    }

    fn adjust(&self, charges: &Charges, change: Change, now: u64) -> Answer<()> {
        self.0.adjust(charges, change, now)
    }

    fn reset(&self, charges: &Charges) -> Answer<()> {
        let resettable = charges
            .list
            .iter()
            .filter(|one| one.meter != Meter::InFlight);
        let parts = self
            .0
            .ask(Action::Reset, &charges.with(resettable.copied()));
        Answer::Later(Box::pin(async { parts.await.map(drop) }))
    }

    fn is_shared(&self) -> bool {
        true
    }
}

impl Layer {
    #[inline]
    pub(super) fn now(&self) -> u64 {
        self.memory.clock().now()
    }

    /// Whether the layer counts windows in memory too, and holds callers to what it has seen.
    pub(super) fn keeps_count(&self) -> bool {
        self.options.on_failure == FailurePolicy::Local
    }

    pub(super) fn unpaid(&self, readings: Readings) -> Receipt {
        let mut receipt = Receipt {
            readings,
            ..Receipt::default()
        };
        receipt.time.local = self.now();
        receipt
    }

    /// Reads the counters without Redis. A charge lacks room if it never fits, or if it was seen to
    /// lack room and `is_trusted` accepts that sighting at the present time.
    pub(super) fn recall(
        self: &Arc<Self>,
        charges: &Charges,
        mut is_trusted: impl FnMut(&Sighting, &Charge, u64) -> bool,
    ) -> Readings {
        let (scope, now) = (charges.scope, self.now());
        let read = |charge: &Charge| {
            if never_fits(charge) {
                return unread(Room::Never);
            }
            if let Some(seen) = self.spent.get(scope, charge, now)
                && let Some(refusal) = seen.refusal(charge, now)
                && is_trusted(&seen, charge, now)
            {
                if self.spent.claim_check(scope, charge, seen, now) {
                    Operation::new(self, Action::Verify, charges.with([*charge])).send();
                }
                return refusal;
            }
            unread(Room::Fits)
        };
        charges.list.iter().map(read).collect()
    }

    pub(super) fn adjust(
        self: &Arc<Self>,
        charges: &Charges,
        change: Change,
        now: u64,
    ) -> Answer<()> {
        let applies = |charge: &&Charge| match change {
            Change::Ban(_) => charge.meter == Meter::Ban,
            // Redis never hears of a request that `Open` let through uncounted.
            Change::Refund(Some(time)) if time.shared.is_none() && !self.keeps_count() => false,
            Change::Add | Change::Refund(_) => is_window(charge) && charge.units > 0,
        };
        let charges = charges.with(charges.list.iter().filter(applies).copied());
        let scope = charges.scope;
        for charge in &charges.list {
            match change {
                Change::Add => {}
                Change::Refund(_) => self.spent.refund(scope, charge, now),
                Change::Ban(length) => self.spent.ban(scope, charge, length, now),
            }
        }
        if self.keeps_count() && !matches!(change, Change::Ban(_)) {
            _ = self.memory.adjust(&charges, change, now);
        }
        let parts = self.ask(Action::Adjust(change), &charges);
        Answer::Later(Box::pin(async { parts.await.map(drop) }))
    }

    /// Whether the charges' accounts can lie in several slots, which one script cannot reach.
    fn spans_slots(&self, charges: &Charges) -> bool {
        self.options.cluster_tag == ClusterTag::Caller && by_subject(&charges.list).nth(1).is_some()
    }

    /// The charges in parts that each lie in one slot.
    pub(super) fn parts(&self, charges: &Charges) -> impl Iterator<Item = Charges> {
        let is_whole = !self.spans_slots(charges);
        let parts = (charges.list).chunk_by(move |a, b| is_whole || a.subject == b.subject);
        parts.map(|part| charges.with(part.iter().copied()))
    }

    /// Queues an operation for each part now, and gives their answers in order.
    fn ask(
        self: &Arc<Self>,
        action: Action,
        charges: &Charges,
    ) -> impl Future<Output = Result<Vec<Grant>, StoreError>> + use<> {
        let ask = |part| Operation::new(self, action, part).ask();
        try_join_all(self.parts(charges).map(ask).collect::<Vec<_>>())
    }

    /// Pays in each slot, and undoes it all if any part is refused. Subjects that only have caps go
    /// last, so that a spent caller takes no slot from others, not even for a moment.
    fn acquire_in_parts(
        self: &Arc<Self>,
        charges: &Charges,
        action: Action,
    ) -> BoxFuture<'static, Result<Receipt, StoreError>> {
        let (layer, parts): (_, Vec<Charges>) = (Arc::clone(self), self.parts(charges).collect());
        let has_windows = |part: &Charges| part.list.iter().any(is_window);
        let has_caps = |part: &Charges| part.list.iter().any(|one| one.meter == Meter::InFlight);
        let (first, last): (Vec<usize>, Vec<usize>) =
            (0..parts.len()).partition(|&at| has_windows(&parts[at]) || !has_caps(&parts[at]));
        let ask = move |layer: &Arc<Self>, part: &Charges, at: usize| {
            let grant = Operation::new(layer, action, part.clone()).ask();
            grant.map(move |grant| grant.map(|grant| (at, grant)))
        };
        let asked: Vec<_> = first.iter().map(|&at| ask(self, &parts[at], at)).collect();
        Box::pin(async move {
            let refuses =
                |(at, grant): &(usize, Grant)| is_refused(&parts[*at], &grant.receipt.readings);
            let mut grants = try_join_all(asked).await?;
            for at in last {
                let part = &parts[at];
                grants.push(match grants.iter().any(refuses) {
                    true => (
                        at,
                        Grant::unpaid(layer.unpaid(layer.recall(part, |_, _, _| false))),
                    ),
                    false => ask(&layer, part, at).await?,
                });
            }
            let is_admitted = !grants.iter().any(refuses);
            grants.sort_by_key(|(at, _)| *at);
            let mut whole = layer.unpaid(Readings::new());
            for (at, grant) in grants {
                whole.readings.extend_from_slice(&grant.receipt.readings);
                if !is_admitted {
                    continue;
                }
                let Receipt { lease, time, .. } = grant.keep();
                if !lease.is_empty() {
                    whole.lease.add(Arc::new(lease));
                }
                // A refund looks for its entry from this time on.
                if has_windows(&parts[at]) {
                    whole.time.local = whole.time.local.min(time.local);
                    whole.time.shared = whole.time.shared.into_iter().chain(time.shared).min();
                }
            }
            Ok(whole)
        })
    }
}

/// The reading of a counter whose usage is not known.
pub(super) fn unread(room: Room) -> Reading {
    Reading {
        used: 0,
        room,
        reset: None,
    }
}

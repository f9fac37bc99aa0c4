//! Replaces what was reserved for a call by what it turns out to owe.

use smallvec::SmallVec;

use super::{Engine, charges::ChargeWriter, context::RequestContext, plan::PaidCharges};
use crate::{
    policy::{Count, QuotaOverrides, Scope, ScopeRule, TierPlace},
    store::{Answer, Change, Charge, ChargeTime, Charges, Meter, Subject},
};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Success,
    /// An HTTP 4xx, a JSON-RPC error or `isError`.
    Error,
    /// An HTTP 5xx, no response, or error -32603.
    ServerFailure,
    /// The layer did not see how.
    Unknown,
}

/// What one message was charged under one rule that reads responses.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    message: usize,
    rule_index: u32,
    count: Count,
    settles: bool,
    tier: TierPlace,
    subject: Subject,
    /// What was reserved, until the call reports its cost.
    cost: u64,
    /// What the store holds for it.
    recorded: u64,
    is_reported: bool,
    /// `None` until the message has ended.
    is_paid_for: Option<bool>,
}

pub(super) type Reservations = SmallVec<[Reservation; 1]>;

impl Reservation {
    #[inline]
    pub(super) fn new(
        message: usize,
        entry: &ScopeRule,
        tier: TierPlace,
        subject: Subject,
        units: u64,
    ) -> Self {
        Self {
            message,
            rule_index: entry.index,
            count: entry.rule.count,
            settles: entry.rule.settles,
            tier,
            subject,
            cost: units,
            recorded: if entry.rule.takes_room() { units } else { 0 },
            is_reported: false,
            is_paid_for: None,
        }
    }

    pub(super) fn is_on(&self, charge: &Charge) -> bool {
        (charge.rule_index, charge.subject) == (self.rule_index, self.subject)
            && charge.meter != Meter::InFlight
    }

    /// With no `message`, it stands for all.
    #[inline]
    fn is_for(&self, message: Option<usize>) -> bool {
        message.is_none_or(|message| message == self.message)
    }

    #[inline]
    pub(super) fn entry<'a>(&self, scope: &'a Scope) -> &'a ScopeRule {
        &scope.rules[self.rule_index as usize]
    }
}

/// One request's reservations.
pub(super) struct Settlement {
    payment: Payment,
    reservations: Reservations,
}

/// What it takes to find the counters that a request has paid into.
struct Payment {
    scope_index: usize,
    network: u64,
    overrides: Option<QuotaOverrides>,
    time: ChargeTime,
}

impl Settlement {
    /// One with no reservations yet.
    #[inline(always)]
    pub(super) fn new(context: &RequestContext) -> Self {
        let payment = Payment {
            scope_index: context.route.index,
            network: context.origin.network(),
            overrides: None,
            time: ChargeTime::default(),
        };
        Self {
            payment,
            reservations: Reservations::new(),
        }
    }

    /// Says whether any reservation takes a report. It fills the settlement in where it stands, which
    /// is faster than building one and moving it.
    #[inline(always)]
    pub(super) fn reserve(
        &mut self,
        overrides: Option<QuotaOverrides>,
        paid_at: ChargeTime,
        reservations: impl Iterator<Item = Reservation>,
    ) -> bool {
        (self.payment.overrides, self.payment.time) = (overrides, paid_at);
        let mut takes_reports = false;
        for reservation in reservations {
            takes_reports |= reservation.settles;
            self.reservations.push(reservation);
        }
        takes_reports
    }

    /// Takes a reported cost for one message, or else for the first that has none yet. `units` is
    /// `None` for a report that is negative or not a number.
    #[inline(always)]
    pub(super) fn report(
        &mut self,
        engine: &Engine,
        message: Option<usize>,
        rule: &[u8],
        units: Option<u64>,
    ) {
        let Some(units) = units else {
            return self.ignore(engine, "it is negative or not a number");
        };
        let scope = &engine.policy.scopes[self.payment.scope_index];
        let mut cause = "it names no rule that settles this call";
        for reservation in &mut self.reservations {
            let name = reservation.entry(scope).rule.name.as_bytes();
            if !(reservation.is_for(message) && reservation.settles && name == rule) {
                continue;
            }
            if !reservation.is_reported {
                (reservation.cost, reservation.is_reported) = (units, true);
                return self.payment.settle(engine, reservation);
            }
            cause = "the call has already reported one";
        }
        self.ignore(engine, cause);
    }

    #[cold]
    pub(super) fn ignore(&self, engine: &Engine, cause: &str) {
        let report = &engine.policy.scopes[self.payment.scope_index].report;
        report.ignored_report(cause, engine.now());
    }

    /// Ends one message, or else all that have not ended. With `was_abandoned`, the client hung up
    /// or cancelled, which earns no refund.
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        engine: &Engine,
        message: Option<usize>,
        end: End,
        was_abandoned: bool,
    ) {
        let failed = matches!(end, End::Error | End::ServerFailure);
        for reservation in &mut self.reservations {
            if reservation.is_paid_for.is_none() && reservation.is_for(message) {
                reservation.is_paid_for = Some(match reservation.count {
                    Count::Attempts => true,
                    Count::Served => was_abandoned || end != End::ServerFailure,
                    Count::Successes => was_abandoned || !failed,
                    Count::Failures => failed,
                });
                self.payment.settle(engine, reservation);
            }
        }
    }
}

impl Payment {
    /// Makes the store hold what a message owes, once it has ended.
    #[inline]
    fn settle(&self, engine: &Engine, reservation: &mut Reservation) {
        let owed = match reservation.is_paid_for {
            Some(true) => reservation.cost,
            Some(false) => 0,
            None => return,
        };
        if owed != reservation.recorded {
            self.record(engine, reservation, owed);
        }
    }

    fn record(&self, engine: &Engine, reservation: &mut Reservation, owed: u64) {
        let scope = &engine.policy.scopes[self.scope_index];
        let entry = reservation.entry(scope);
        let recorded = std::mem::replace(&mut reservation.recorded, owed);
        let mut charges = Charges {
            scope: scope.id,
            network: self.network,
            list: SmallVec::new(),
        };
        let now = engine.now();
        let writer = ChargeWriter::new(engine, scope, self.overrides.as_ref()).at(now);
        let (tier, subject) = (reservation.tier, reservation.subject);
        writer.windows(&mut charges, entry, tier, subject, owed.abs_diff(recorded));
        let change = match owed > recorded {
            true => Change::Add,
            false => Change::Refund(entry.rule.takes_room().then_some(self.time)),
        };
        engine.adjust(&charges, change, now);
    }
}

impl Engine {
    /// Gives back all that a request paid, because it never reached the server.
    pub(super) fn refund_whole(
        &self,
        context: &RequestContext,
        charges: &PaidCharges,
        paid_at: ChargeTime,
    ) {
        let mut paid = Charges::default();
        match charges {
            PaidCharges::Fixed(id) => self.write_fixed_charges(context, *id, &mut paid),
            PaidCharges::Planned(charges) => paid.clone_from(charges),
        }
        paid.list.retain(|charge| charge.takes);
        self.update_calendars(&mut paid);
        self.adjust(&paid, Change::Refund(Some(paid_at)), self.now());
    }

    /// Changes counters, and wakes those who wait for a refund.
    #[inline(always)]
    pub(super) fn adjust(&self, charges: &Charges, change: Change, now: u64) -> Answer<()> {
        let answer = self.store.adjust(charges, change, now);
        let queue = &self.shared.queue;
        if matches!(change, Change::Refund(_)) && !queue.is_empty() {
            charges
                .list
                .iter()
                .for_each(|charge| queue.wake(queue.line_of(charges.scope, charge)));
        }
        answer
    }
}

//! Decides the commonest requests without planning them.
//!
//! Most requests are one message from a known caller, whose charges the policy worked out when it was
//! built. If those fit in memory, this pays them. If they surely do not, it says so. Any other request
//! is planned.

use http::request::Parts;

use super::{
    Permit,
    admission::Admission,
    plan::Plan,
    settlement::Reservation,
    work::{Work, starts_work},
};
use crate::{
    jsonrpc::Messages,
    policy::{BuiltIn, FixedCharges, FixedId, Price, QuotaOverrides, TierPlace},
    store::Receipt,
    telemetry::HAS_METRICS,
};

pub(super) enum Shortcut {
    Paid,
    /// The plan now holds the charges, and the receipt their readings.
    Refused,
    /// Nothing has been paid.
    NeedsAPlan,
}

impl Admission<'_> {
    /// `receipt` must be empty.
    #[inline(always)]
    pub(super) fn try_shortcut(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        plan: &mut Plan,
        messages: &Messages<'_>,
        receipt: &mut Receipt,
    ) -> Shortcut {
        let Some((traffic, id)) = self.find_fixed(head, messages) else {
            return Shortcut::NeedsAPlan;
        };
        if self.context.transport.session.is_some() && self.register(&mut plan.work).is_err() {
            return Shortcut::NeedsAPlan;
        }
        let (scope, memory) = (self.engine.scope(self.context), &self.engine.memory);
        let fixed = scope.index.fixed(id);
        if !memory.pay_if_room(scope.id, self.context.caller, &fixed.charges, receipt) {
            plan.traffic = traffic;
            return self.refuse_if_sure(plan, id, receipt);
        }
        plan.fixed = Some(id);
        if HAS_METRICS {
            for of_rule in fixed.charges.chunk_by(|a, b| a.rule_index == b.rule_index) {
                scope.rules[of_rule[0].rule_index as usize]
                    .report
                    .admitted();
            }
        }
        if scope.needs.sessions {
            self.follow_fixed_charges(permit, head, &mut plan.work, fixed, receipt);
        }
        Shortcut::Paid
    }

    /// The request's kind of traffic and its charges, if nothing else bears on it.
    #[inline(always)]
    fn find_fixed(&self, head: &Parts, messages: &Messages<'_>) -> Option<(BuiltIn, FixedId)> {
        let (engine, context) = (self.engine, self.context);
        let (scope, [message]) = (engine.scope(context), &*messages.list) else {
            return None;
        };
        // Others may be waiting for the same room.
        let can_be_followed = || starts_work(message) && engine.shared.queue.is_empty();
        let needs_a_plan = scope.needs.readings
            || (scope.needs.sessions && !can_be_followed())
            || engine.may_hold_bans()
            || !context.origin.is_known()
            || head.extensions.get::<QuotaOverrides>().is_some();
        if needs_a_plan {
            return None;
        }
        let traffic = BuiltIn::of_message(message, &head.headers)?;
        Some((traffic, scope.index.find_fixed(traffic, message)?))
    }

    /// It is not sure if the request could wait, lacks room only under a shadow rule, or has no
    /// counters yet.
    #[inline(never)]
    fn refuse_if_sure(&self, plan: &mut Plan, id: FixedId, receipt: &Receipt) -> Shortcut {
        let (engine, context) = (self.engine, self.context);
        engine.write_fixed_charges(context, id, &mut plan.charges);
        match plan.is_refused(&receipt.readings) && !engine.scope(context).needs.waiting {
            true => Shortcut::Refused,
            false => Shortcut::NeedsAPlan,
        }
    }

    #[inline(never)]
    fn follow_fixed_charges(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        work: &mut Work,
        fixed: &FixedCharges,
        receipt: &mut Receipt,
    ) {
        let (rules, caller) = (&self.engine.scope(self.context).rules, self.context.caller);
        let reserve = |price: &Price| {
            let entry = &rules[price.rule_index as usize];
            Reservation::new(0, entry, TierPlace::default(), caller, price.units.into())
        };
        work.is_started = true;
        let reservations = fixed.reserved.iter().map(reserve);
        self.follow(permit, head, work, fixed.on(caller), reservations, receipt);
    }
}

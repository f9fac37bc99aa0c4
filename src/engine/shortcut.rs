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
    policy::{BuiltIn, FixedCharges, Price, QuotaOverrides, TierPlace},
    store::{Charge, Receipt},
    telemetry::HAS_METRICS,
};

pub(super) enum Shortcut {
    Paid,
    /// The plan now holds the charges, and the receipt their readings.
    Refused,
    /// Nothing has been paid.
    NeedsAPlan,
}

impl<'a> Admission<'a> {
    #[inline(always)]
    pub(super) fn try_shortcut(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        plan: &mut Plan,
        messages: &Messages<'_>,
        receipt: &mut Receipt,
    ) -> Shortcut {
        let Some((traffic, fixed)) = self.fixed_charges(head, &plan.work, messages) else {
            return Shortcut::NeedsAPlan;
        };
        let (scope, memory) = (self.engine.scope(self.context), &self.engine.memory);
        if !memory.pay_if_room(scope.id, self.context.caller, &fixed.charges, receipt) {
            plan.traffic = traffic;
            return self.refuse_if_sure(plan, fixed, receipt);
        }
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
    fn fixed_charges(
        &self,
        head: &Parts,
        work: &Work,
        messages: &Messages<'_>,
    ) -> Option<(BuiltIn, &'a FixedCharges)> {
        let (engine, context) = (self.engine, self.context);
        let (scope, [message]) = (engine.scope(context), &*messages.list) else {
            return None;
        };
        // A session must list its calls first, and others may be waiting for the same room.
        let can_be_followed = || {
            !work.transport.has_session && starts_work(message) && engine.shared.queue.is_empty()
        };
        let needs_a_plan = scope.needs.readings
            || (scope.needs.sessions && !can_be_followed())
            || engine.may_hold_bans()
            || !context.origin.is_known()
            || head.extensions.get::<QuotaOverrides>().is_some();
        if needs_a_plan {
            return None;
        }
        let traffic = BuiltIn::of_message(message, &head.headers)?;
        Some((traffic, scope.index.fixed_charges(traffic, message)?))
    }

    #[inline(always)]
    fn callers_charges(&self, fixed: &'a FixedCharges) -> impl Iterator<Item = Charge> + use<'a> {
        let subject = self.context.caller;
        let blanks = fixed.charges.iter();
        blanks.map(move |&blank| Charge { subject, ..blank })
    }

    /// A request that lacks room only under a shadow rule, or that could wait, is not sure to be refused.
    #[inline(never)]
    fn refuse_if_sure(
        &self,
        plan: &mut Plan,
        fixed: &'a FixedCharges,
        receipt: &Receipt,
    ) -> Shortcut {
        let scope = self.engine.scope(self.context);
        plan.charges.scope = scope.id;
        plan.charges.network = self.context.origin.network();
        for charge in self.callers_charges(fixed) {
            plan.charges.list.push(charge);
        }
        match plan.is_refused(&receipt.readings) && !scope.needs.waiting {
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
        fixed: &'a FixedCharges,
        receipt: &mut Receipt,
    ) {
        let (rules, caller) = (&self.engine.scope(self.context).rules, self.context.caller);
        let reserve = |price: &Price| {
            let entry = &rules[price.rule_index as usize];
            Reservation::new(0, entry, TierPlace::default(), caller, price.units.into())
        };
        work.is_started = true;
        let reservations = fixed.reserved.iter().map(reserve);
        self.follow(
            permit,
            head,
            work,
            self.callers_charges(fixed),
            reservations,
            receipt,
        );
    }
}

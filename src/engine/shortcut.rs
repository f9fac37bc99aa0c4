//! Pays the commonest requests without a plan.
//!
//! Most requests are one message from a known caller, whose charges the policy worked out when it was
//! built, and whose counters in memory have room. This can only admit: any other request is planned.

use http::request::Parts;

use super::{
    Permit,
    admission::Admission,
    settlement::Reservation,
    work::{Paid, Work, starts_work},
};
use crate::{
    headers::Transport,
    jsonrpc::Messages,
    policy::{BuiltIn, FixedCharges, Price, QuotaOverrides, TierPlace},
    store::{Charge, ChargeTime, Lease},
    telemetry::HAS_METRICS,
};

impl Admission<'_> {
    /// Says when the request paid, or `None` if it has paid nothing.
    #[inline(always)]
    pub(super) fn pay_fixed_charges(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        messages: &Messages<'_>,
    ) -> Option<ChargeTime> {
        let (engine, context) = (self.engine, self.context);
        let (scope, [message]) = (engine.scope(context), &*messages.list) else {
            return None;
        };
        let needs_a_plan = scope.needs.readings
            || engine.may_hold_bans()
            || !context.origin.is_known()
            || head.extensions.get::<QuotaOverrides>().is_some();
        if needs_a_plan {
            return None;
        }
        let transport = scope.needs.sessions.then(|| Transport::of(&head.headers));
        // A session must list its calls first, and others may be waiting for the same room.
        if let Some(transport) = transport
            && (transport.has_session || !starts_work(message) || !engine.shared.queue.is_empty())
        {
            return None;
        }
        let traffic = BuiltIn::of_message(message, &head.headers)?;
        let fixed = scope.index.fixed_charges(traffic, message)?;
        let mut lease = Lease::default();
        let memory = &engine.memory;
        let paid_at = memory.pay_if_room(scope.id, context.caller, &fixed.charges, &mut lease)?;
        if HAS_METRICS {
            for of_rule in fixed.charges.chunk_by(|a, b| a.rule_index == b.rule_index) {
                scope.rules[of_rule[0].rule_index as usize]
                    .report
                    .admitted();
            }
        }
        if let Some(transport) = transport {
            self.follow_fixed_charges(permit, head, transport, fixed, lease, paid_at);
        }
        Some(paid_at)
    }

    #[inline(never)]
    fn follow_fixed_charges(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        transport: Transport,
        fixed: &FixedCharges,
        lease: Lease,
        paid_at: ChargeTime,
    ) {
        let subject = self.context.caller;
        let mut work = Work {
            is_started: true,
            transport,
            ..Work::default()
        };
        let rules = &self.engine.scope(self.context).rules;
        let reserve = |price: &Price| {
            let entry = &rules[price.rule_index as usize];
            Reservation::new(0, entry, TierPlace::default(), subject, price.units.into())
        };
        let paid = Paid {
            charges: fixed
                .charges
                .iter()
                .map(|&blank| Charge { subject, ..blank }),
            reservations: fixed.reserved.iter().map(reserve),
            lease,
            time: paid_at,
        };
        self.follow(permit, head, &mut work, paid);
    }
}

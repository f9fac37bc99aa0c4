//! Counts a caller's refusals, and bans it when they are too many.

use std::sync::Arc;

use super::{
    Engine,
    charges::{ChargeWriter, ban_charge},
    context::RequestContext,
    report::statuses,
};
use crate::{
    policy::{BuiltIn, Sharing},
    store::{Answer, Change, Charge, Charges, Meter, Reading, nanos},
    sync::spawn,
};

impl Engine {
    /// False only if no request can be from a banned caller.
    #[inline]
    pub(super) fn may_hold_bans(&self) -> bool {
        self.is_shared || self.memory.may_hold_bans()
    }

    /// Counts a refusal towards a ban, if the endpoint bans and the refusal is the caller's own
    /// fault. With `shadow`, it is one that shadow rules would have made.
    pub(super) fn count_refusal(
        self: &Arc<Self>,
        context: &RequestContext,
        head: &http::request::Parts,
        charges: &Charges,
        readings: &[Reading],
        shadow: bool,
    ) {
        let scope = self.scope(context);
        let Some(duration) = scope.ban_duration else {
            return;
        };
        let ban_is_shadow = scope.rules[BuiltIn::Ban as usize].rule.shadow;
        let mut lacking = statuses(scope, charges, readings)
            .filter(|status| status.reading.room.is_lacking() && status.charge.shadow == shadow)
            .map(|status| status.charge);
        let is_banned = lacking.clone().any(|charge| charge.meter == Meter::Ban);
        let is_own = |charge: &Charge| {
            charge.subject == context.caller
                || scope.rules[charge.rule_index as usize].sharing == Sharing::Nobody
        };
        if is_banned || (shadow && !ban_is_shadow) || !lacking.any(is_own) {
            return;
        }

        // The ban is checked with the count, so that a refusal during a ban is not counted.
        let mut count = charges.with([ban_charge(scope, context.caller, ban_is_shadow)]);
        let tier = self.tier(context, head);
        let writer = ChargeWriter::new(self, scope, head.extensions.get());
        let entry = &scope.rules[BuiltIn::Ban as usize];
        writer.windows(
            &mut count,
            entry,
            entry.tier_place(tier.as_deref()),
            context.caller,
            1,
        );
        count
            .list
            .iter_mut()
            .for_each(|charge| charge.shadow = false);

        let answer = self.store.acquire(&count);
        let (engine, context) = (Arc::clone(self), *context);
        let conclude = move |readings: &[Reading]| {
            let scope = engine.scope(&context);
            let mut counts = statuses(scope, &count, readings).skip(1);
            if !readings[0].room.is_lacking()
                && counts.any(|status| status.is_limit() && status.remaining() == 0)
            {
                let ((ban, refusals), now) = (count.list.split_at(1), engine.now());
                engine.store.adjust(
                    &count.with(ban.iter().copied()),
                    Change::Ban(nanos(duration)),
                    now,
                );
                engine.store.reset(&count.with(refusals.iter().copied()));
                scope
                    .report
                    .banned(ban_is_shadow, context.origin.address(), now);
            }
        };
        match answer {
            Answer::Now(receipt) => conclude(&receipt.readings),
            Answer::Later(pending) => spawn(async move {
                if let Ok(receipt) = pending.await {
                    conclude(&receipt.readings);
                }
            }),
        }
    }
}

//! From a settled bill to what happens to the request, reported on the way.

use bytes::Bytes;
use http::{Response, request::Parts};

use super::{Limiter, RateLimitInfo, Usage, Visit, scope::Scope};
use crate::{
    jsonrpc::Messages,
    refusal::{Denial, Fault, Fields, Standing},
    store::{Bill, Charge, Slots, UNLIMITED},
    telemetry::{Decision, Notice, Outcome},
};

/// Forward the request, or answer it.
pub(crate) type Verdict = Result<Pass, Box<Response<Bytes>>>;

/// What goes with a forwarded request until its response is done.
#[derive(Debug, Default)]
pub(crate) struct Pass {
    pub(crate) slots: Slots,
    pub(crate) fields: Option<Box<Fields>>,
}

impl Limiter {
    /// Admits the request, or says why not. Bad input has been charged too, and a rule's refusal
    /// comes before its own error.
    #[inline]
    pub(crate) fn judge(
        &self,
        visit: Visit,
        head: &mut Parts,
        bill: &mut Bill,
        fault: Option<Fault>,
    ) -> Result<Pass, Denial<'_>> {
        let scope = &self.scopes[visit.scope];
        let all_fit = bill.charges.iter().all(|charge| charge.reading.wait == 0);
        if !all_fit && let Some(charge) = exceeded(bill, false) {
            scope.rules[charge.index]
                .report
                .exceeded(false, visit.origin.address(), bill.time);
            let shares_bucket = !visit.origin.is_known() && charge.table == 0;
            return Err(Denial::Exceeded {
                standing: scope.standing(charge),
                hint: shares_bucket.then(|| Notice::NoAddress.text()),
            });
        }
        if let Some(fault) = fault {
            return Err(Denial::BadInput(fault));
        }
        if !all_fit || cfg!(feature = "metrics") {
            report_rules(scope, visit, bill);
        }
        if !self.policy.observers.is_empty() {
            let shadow = exceeded(bill, true).map(|charge| scope.standing(charge));
            self.report(
                visit,
                if shadow.is_some() {
                    Outcome::Shadowed
                } else {
                    Outcome::Admitted
                },
                shadow,
            );
        }
        if self.policy.expose_usage {
            let usage = enforced(&bill.charges)
                .map(|charge| Usage::new(scope, charge))
                .collect();
            head.extensions.insert(RateLimitInfo {
                address: visit.origin.address(),
                usage,
            });
        }
        let fields = if self.policy.rate_limit_headers {
            fields(scope, bill)
        } else {
            None
        };
        Ok(Pass {
            slots: std::mem::take(&mut bill.slots),
            fields,
        })
    }

    pub(crate) fn exempt(&self, visit: Visit, head: &mut Parts) -> Pass {
        self.report(visit, Outcome::Exempt, None);
        if self.policy.expose_usage {
            head.extensions.insert(RateLimitInfo {
                address: visit.origin.address(),
                usage: Vec::new(),
            });
        }
        Pass::default()
    }

    /// The answer to a request that is not forwarded. `messages` give the ids to answer under.
    pub(crate) fn deny(
        &self,
        visit: Visit,
        head: &Parts,
        denial: &Denial<'_>,
        messages: &Messages<'_>,
    ) -> Box<Response<Bytes>> {
        let (outcome, standing) = match denial {
            Denial::Exceeded { standing, .. } => (Outcome::Refused, Some(*standing)),
            Denial::BadInput(fault) => (Outcome::BadInput(fault.cause()), None),
            Denial::Blocked => (Outcome::Blocked, None),
            Denial::Unavailable => (Outcome::Unavailable, None),
        };
        let decision = self.report(visit, outcome, standing);
        Box::new(self.policy.responder.answer(
            denial,
            head,
            visit.is_mcp.then_some(messages),
            decision,
        ))
    }

    fn report<'a>(
        &'a self,
        visit: Visit,
        outcome: Outcome,
        standing: Option<Standing<'a>>,
    ) -> Decision<'a> {
        let scope = &self.scopes[visit.scope];
        scope.report.count(outcome);
        let decision = Decision {
            endpoint: &scope.name,
            outcome,
            rule: standing.map(|standing| standing.rule),
            retry_after: standing.and_then(|standing| standing.wait),
            address: visit.origin.address(),
        };
        self.policy
            .observers
            .iter()
            .for_each(|observer| observer(&decision));
        decision
    }
}

/// Tells each rule of an admitted request how it went. Only shadow rules can have lacked room.
fn report_rules(scope: &Scope, visit: Visit, bill: &Bill) {
    for charges in by_rule(bill) {
        let report = &scope.rules[charges[0].index].report;
        if charges.iter().any(|charge| charge.reading.wait > 0) {
            report.exceeded(true, visit.origin.address(), bill.time);
        } else {
            report.admitted();
        }
    }
}

/// The charge with the longest wait. Of equals it is the last, whose rule is the more particular.
#[inline]
fn exceeded(bill: &Bill, shadow: bool) -> Option<&Charge> {
    let without_room = bill
        .charges
        .iter()
        .filter(|charge| charge.reading.wait > 0 && charge.shadow == shadow);
    without_room.max_by_key(|charge| (charge.reading.wait, charge.index))
}

#[inline]
fn by_rule(bill: &Bill) -> impl Iterator<Item = &[Charge]> {
    bill.charges.chunk_by(|a, b| a.index == b.index)
}

fn enforced(charges: &[Charge]) -> impl Iterator<Item = &Charge> {
    charges
        .iter()
        .filter(|charge| !charge.shadow && charge.limit != UNLIMITED)
}

/// Each rule's tightest limit, so that a name stands in a field only once.
fn fields(scope: &Scope, bill: &Bill) -> Option<Box<Fields>> {
    let tightest = |charges| {
        enforced(charges)
            .map(|charge| scope.standing(charge))
            .min_by_key(Standing::remaining)
    };
    Fields::new(by_rule(bill).filter_map(tightest)).map(Box::new)
}

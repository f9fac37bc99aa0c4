//! Tells the log, the metrics, observers and the caller what was decided.

use std::{borrow::Cow, net::Ipv6Addr};

use http::{HeaderMap, request::Parts};
use smallvec::SmallVec;

use super::{
    Answer, Engine, RateLimitInfo, Usage, addressees::requests, body::Progress,
    context::RequestContext, plan::Plan,
};
use crate::{
    policy::{BuiltIn, Scope},
    refusal::{
        Addressee, Denial, Fields, Form, LimitStatus, Refusal, RefusalStyle, RequestError, Requests,
    },
    store::{Charges, Meter, Reading, TableId},
    telemetry::{Decision, HAS_METRICS, Notice, Outcome},
};

/// Each charge with its rule and its reading.
#[inline]
pub(super) fn statuses<'a>(
    scope: &'a Scope,
    charges: &'a Charges,
    readings: &'a [Reading],
) -> impl Iterator<Item = LimitStatus<'a>> + Clone {
    charges
        .list
        .iter()
        .zip(readings)
        .map(|(charge, reading)| LimitStatus {
            rule: &scope.rules[charge.rule_index as usize].label,
            charge,
            reading,
        })
}

/// A request, as far as reporting needs it.
pub(super) struct Reporter<'a> {
    pub(super) engine: &'a Engine,
    pub(super) context: &'a RequestContext,
    pub(super) head: &'a Parts,
    pub(super) plan: &'a Plan,
}

impl<'a> Reporter<'a> {
    #[inline]
    fn scope(&self) -> &'a Scope {
        self.engine.scope(self.context)
    }

    #[inline]
    fn statuses(
        &self,
        readings: &'a [Reading],
    ) -> impl Iterator<Item = LimitStatus<'a>> + Clone + use<'a> {
        statuses(self.scope(), &self.plan.charges, readings)
    }

    /// The enforced or the shadow limits that have no room.
    fn lacking(
        &self,
        readings: &'a [Reading],
        shadow: bool,
    ) -> impl Iterator<Item = LimitStatus<'a>> + Clone + use<'a> {
        self.statuses(readings).filter(move |status| {
            status.reading.room.is_lacking() && status.charge.shadow == shadow
        })
    }

    /// The limit with the longest wait. Of equals it is the last, whose rule is the more particular.
    #[inline]
    fn longest_wait(&self, readings: &'a [Reading], shadow: bool) -> Option<LimitStatus<'a>> {
        self.lacking(readings, shadow)
            .max_by_key(|status| (status.reading.room, status.charge.rule_index))
    }

    /// Why the rules refuse the request, if they do.
    pub(super) fn denial(&self, readings: &'a [Reading]) -> Option<Denial<'a>> {
        let status = self.longest_wait(readings, false)?;
        let shares_bucket =
            !self.context.origin.is_known() && status.charge.subject.table == TableId::ADDRESSES;
        Some(Denial::Limit {
            status,
            reach: self
                .lacking(readings, false)
                .map(|status| status.rule.reach)
                .max()?,
            hint: shares_bucket.then(|| Notice::NoAddress.text()),
        })
    }

    /// Reports a request that is forwarded. Only shadow rules can have lacked room.
    #[inline]
    pub(super) fn admitted(&self, readings: &'a [Reading], is_shadowed: bool, now: u64) {
        if is_shadowed || HAS_METRICS {
            self.count_rules(readings, now);
        }
        if self.engine.policy.settings.is_observed() {
            let shadow = self.longest_wait(readings, true);
            let outcome = shadow.map_or(Outcome::Admitted, |_| Outcome::Shadowed);
            self.with_decision(outcome, shadow, |decision| self.observe(decision));
        }
    }

    fn count_rules(&self, readings: &'a [Reading], now: u64) {
        let mut readings = readings;
        for charges in self
            .plan
            .charges
            .list
            .chunk_by(|a, b| a.rule_index == b.rule_index)
        {
            let own: &[Reading];
            (own, readings) = readings.split_at(charges.len());
            let report = &self.scope().rules[charges[0].rule_index as usize].report;
            if own.iter().any(|reading| reading.room.is_lacking()) {
                report.exceeded(true, self.context.origin.address(), now);
            } else if charges[0].meter != Meter::Ban {
                report.admitted();
            }
        }
    }

    pub(super) fn exempt(&self) {
        self.scope().report.count(Outcome::Exempt);
        if self.engine.policy.settings.is_observed() {
            self.with_decision(Outcome::Exempt, None, |decision| self.observe(decision));
        }
    }

    /// Reports a request that is not forwarded, and gives its answer. `body` gives the ids to
    /// answer under.
    pub(super) fn denied(&self, denial: Denial<'_>, body: &Progress, now: u64) -> Answer {
        let (scope, settings) = (self.scope(), &self.engine.policy.settings);
        scope.report.count(denial.outcome());
        match denial {
            Denial::Limit { status, .. } => {
                let report = &scope.rules[status.charge.rule_index as usize].report;
                report.exceeded(false, self.context.origin.address(), now);
            }
            Denial::Error(error) if error.outcome() == Outcome::Unavailable => {
                scope.report.log_unavailable(error, now)
            }
            Denial::Error(_) => {}
        }

        let responder = &settings.responder;
        let requests = requests(body, responder.style_for(denial, &self.head.headers));
        let form = match self.plan.traffic {
            _ if !scope.is_endpoint => Form::General,
            BuiltIn::Other => Form::OAuth,
            _ => Form::JsonRpc(&requests),
        };
        let response = responder.answer(denial, &self.head.headers, &form);
        let hook = responder.hook.as_ref().filter(|_| denial.limit().is_some());
        if hook.is_none() && !settings.is_observed() {
            return Box::new(response);
        }
        Box::new(
            self.with_decision(denial.outcome(), denial.limit(), |&decision| {
                self.observe(&decision);
                let Some(hook) = hook else { return response };
                let id = requests
                    .list
                    .first()
                    .filter(|_| !requests.is_batch)
                    .map(|request| request.id);
                hook(
                    &Refusal {
                        head: self.head,
                        decision,
                        id,
                    },
                    response,
                )
            }),
        )
    }

    fn observe(&self, decision: &Decision<'_>) {
        if let Some(top) = self.engine.top_tracker() {
            top.record(decision);
        }
        let observers = &self.engine.policy.settings.observers;
        observers.iter().for_each(|observer| observer(decision));
    }

    fn with_decision<T>(
        &self,
        outcome: Outcome,
        status: Option<LimitStatus<'_>>,
        take: impl FnOnce(&Decision<'_>) -> T,
    ) -> T {
        let (scope, origin, callers) = (
            self.scope(),
            self.context.origin,
            &self.engine.policy.settings.callers,
        );
        let key = scope.keys[0].key.text(self.head, origin, callers);
        let tier = self.engine.tier(self.context, self.head);
        let tier: Option<Cow<'_, str>> = tier.as_deref().map(String::from_utf8_lossy);
        let details = self.plan.details.as_deref();
        let windows = self
            .plan
            .charges
            .list
            .iter()
            .filter(|charge| charge.meter != Meter::Ban);
        let units = status
            .filter(|status| status.is_limit())
            .map(|status| status.charge.units);
        take(&Decision {
            endpoint: &scope.name,
            outcome,
            rule: status.map(|status| &*status.rule.name),
            retry_after: status.and_then(LimitStatus::wait),
            address: origin.address(),
            network: origin
                .is_known()
                .then(|| Ipv6Addr::from_bits(callers.subject(origin)).to_canonical()),
            key: key.as_deref(),
            tier: tier.as_deref(),
            traffic: self.plan.traffic,
            method: details.and_then(|details| details.method.as_deref()),
            tool: details.and_then(|details| details.tool.as_deref()),
            messages: self.plan.messages,
            units: units
                .or(windows.map(|charge| charge.units).max())
                .unwrap_or(0),
        })
    }

    /// What handlers are told, if anything.
    pub(super) fn info(&self, readings: &'a [Reading]) -> Option<RateLimitInfo> {
        let enforced = self
            .statuses(readings)
            .filter(|status| status.is_limit() && !status.charge.shadow);
        self.engine
            .policy
            .settings
            .expose_usage
            .then(|| RateLimitInfo {
                address: self.context.origin.address(),
                usage: enforced
                    .map(|status| Usage::new(self.scope(), status))
                    .collect(),
            })
    }

    /// Each rule's tightest limit, so that a name stands in a field only once.
    pub(super) fn fields(&self, readings: &'a [Reading]) -> Option<Fields> {
        let mut tightest: SmallVec<[LimitStatus<'_>; 4]> = SmallVec::new();
        for status in self
            .statuses(readings)
            .filter(|status| status.is_limit() && !status.charge.shadow)
        {
            match tightest
                .iter_mut()
                .find(|known| known.charge.rule_index == status.charge.rule_index)
            {
                Some(known) if status.remaining() < known.remaining() => *known = status,
                Some(_) => {}
                None => tightest.push(status),
            }
        }
        Fields::new(&tightest)
    }
}

/// The answer to a request that had been forwarded. `id` is the request's, as JSON.
pub(super) fn late_answer(engine: &Engine, error: &RequestError, id: Option<&str>) -> Answer {
    let addressee = id.map(|id| Addressee {
        id,
        is_call: false,
        expects_task: false,
    });
    let requests = Requests {
        list: addressee.into_iter().collect(),
        is_batch: false,
        style: RefusalStyle::Http429,
    };
    Box::new(engine.policy.settings.responder.answer(
        Denial::Error(error),
        &HeaderMap::new(),
        &Form::JsonRpc(&requests),
    ))
}

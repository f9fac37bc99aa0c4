//! Admits a request that has paid.

use std::sync::Arc;

use http::request::Parts;

use super::{
    Engine, Permit, body::Received, context::RequestContext, plan::Plan, report::Reporter,
};
use crate::store::Receipt;

/// A request with its plan, as it is listed under its session or admitted.
pub(super) struct Admission<'a> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) context: &'a RequestContext,
    pub(super) body: Option<&'a Received>,
}

impl Admission<'_> {
    /// Reports the request, and gives it a permit if it needs one. Unless `all_paid`, a shadow rule
    /// had no room or the store failed open.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        plan: &mut Plan,
        receipt: &mut Receipt,
        all_paid: bool,
    ) {
        let (engine, context, readings) = (self.engine, self.context, &receipt.readings);
        let settings = &engine.policy.settings;
        let reporter = Reporter {
            engine,
            context,
            head,
            plan,
        };
        reporter.admitted(readings, !all_paid, receipt.time.local);
        if settings.rate_limit_headers {
            permit.get_or_insert_default().extras().fields = reporter.fields(readings);
        }
        if settings.expose_usage
            && let Some(info) = reporter.info(readings)
        {
            head.extensions.insert(info);
        }
        if !all_paid {
            engine.count_refusal(context, head, &plan.charges, readings, true);
            plan.keep_paid_charges(readings);
        }
        if engine.scope(context).needs.sessions {
            if context.transport.session.is_some() {
                self.act_on_session(permit, head, plan);
            }
            let (charges, reservations) = (plan.charges.list.iter(), plan.reservations.iter());
            self.follow(
                permit,
                head,
                &mut plan.work,
                charges.copied(),
                reservations.copied(),
                receipt,
            );
        }
    }
}

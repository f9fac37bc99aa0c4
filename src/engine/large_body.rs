//! A large body that the inner service has been given, which counts against the bounds on memory
//! until that service has taken it.

use std::{
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, Waker, ready},
};

use smallvec::SmallVec;

use super::{
    Answer, Engine, body::Share, context::RequestContext, plan::PaidCharges, report::late_answer,
};
use crate::{refusal::RequestError, store::ChargeTime, sync::lock};

/// Only the request's body keeps this alive, so the share ends when the body is taken.
pub(crate) struct LargeBody {
    pub(super) engine: Arc<Engine>,
    pub(super) context: RequestContext,
    pub(super) len: usize,
    /// A body that has waited for nothing has none yet. Most are taken before they need one.
    pub(super) share: Mutex<Option<Box<Share>>>,
    /// What is refunded if the body must go to make room for others.
    pub(super) charges: PaidCharges,
    pub(super) paid_at: ChargeTime,
    /// The request's id as JSON, or nothing.
    pub(super) id: SmallVec<[u8; 16]>,
}

impl LargeBody {
    fn poll_refused(&self, cx: &Context<'_>) -> Poll<RequestError> {
        let (budget, limits) = (
            &self.engine.shared.budget,
            &self.engine.policy.settings.bodies,
        );
        let mut share = lock(&self.share);
        let share = share.get_or_insert_with(|| Box::new(Share::new(budget, self.context.caller)));
        share.poll_refused(cx, self.len, true, limits)
    }
}

/// The response future's hold on its request's large body.
pub(crate) struct BodyWatch(pub(super) Weak<LargeBody>);

impl BodyWatch {
    /// Counts the body while the inner service keeps it waiting. It is ready, with the answer to
    /// give, if the body may be held no longer.
    pub(crate) fn poll_abort(&self, cx: &Context<'_>) -> Poll<Answer> {
        let Some(body) = self.0.upgrade() else {
            return Poll::Pending;
        };
        let LargeBody {
            engine, context, ..
        } = &*body;
        let error = ready!(body.poll_refused(cx));
        if !error.is_callers_fault() {
            engine.refund_whole(context, &body.charges, body.paid_at);
            let report = &engine.scope(context).report;
            report.log_unavailable(&error, engine.now());
        }
        let id = str::from_utf8(&body.id).ok().filter(|id| !id.is_empty());
        Poll::Ready(late_answer(engine, &error, id))
    }
}

/// A service can answer at once and still keep the body, which must then count too.
impl Drop for BodyWatch {
    #[inline]
    fn drop(&mut self) {
        if let Some(body) = self.0.upgrade() {
            _ = body.poll_refused(&Context::from_waker(Waker::noop()));
        }
    }
}

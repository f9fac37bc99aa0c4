//! A large body that the inner service has been given, which counts against the bounds on memory
//! until that service has taken it.

use std::{
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, Waker, ready},
};

use arc_swap::Guard;

use super::{
    Answer, Engine,
    body::{KeptId, Share},
    context::RequestContext,
    plan::PaidCharges,
    report::late_answer,
};
use crate::{refusal::RequestError, store::ChargeTime, sync::lock};

/// Only the request's body keeps this alive, so the share ends when the body is taken.
pub(crate) struct LargeBody {
    pub(super) context: RequestContext,
    pub(super) len: usize,
    /// A body that has waited for nothing has none yet. Most are taken before they need one.
    pub(super) share: Mutex<Option<Box<Share>>>,
    /// What is refunded if the body must go to make room for others.
    pub(super) charges: PaidCharges,
    pub(super) paid_at: ChargeTime,
    pub(super) id: KeptId,
}

impl LargeBody {
    fn poll_refused(&self, cx: &Context<'_>, engine: &Engine) -> Poll<RequestError> {
        let (budget, limits) = (&engine.shared.budget, &engine.policy.settings.bodies);
        let mut share = lock(&self.share);
        let share = share.get_or_insert_with(|| Box::new(Share::new(budget, self.context.caller)));
        share.poll_refused(cx, self.len, true, limits)
    }
}

/// The response future's hold on its request's large body.
pub(crate) struct BodyWatch {
    body: Weak<LargeBody>,
    /// It starts as the guard that `call` loaded, which spares most requests a reference count.
    engine: Guard<Arc<Engine>>,
}

impl BodyWatch {
    #[inline]
    pub(crate) fn new(body: Weak<LargeBody>, engine: Guard<Arc<Engine>>) -> Self {
        Self { body, engine }
    }

    /// Counts the body while the inner service keeps it waiting, and ends the watch once it is taken.
    /// It is ready, with the answer to give, if the body may be held no longer.
    pub(crate) fn poll_abort(watch: &mut Option<Self>, cx: &Context<'_>) -> Poll<Answer> {
        let body = watch.as_ref().and_then(|watch| watch.body.upgrade());
        let (Some(body), Some(watch)) = (body, watch.as_mut()) else {
            *watch = None;
            return Poll::Pending;
        };
        // A thread has only a few cheap guards, so one that waits becomes an ordinary reference.
        watch.engine = Guard::from_inner(Arc::clone(&watch.engine));
        let engine = &**watch.engine;
        let error = ready!(body.poll_refused(cx, engine));
        if !error.is_callers_fault() {
            engine.refund_whole(&body.context, &body.charges, body.paid_at);
            let report = &engine.scope(&body.context).report;
            report.log_unavailable(&error, engine.now());
        }
        Poll::Ready(late_answer(engine, &error, body.id.get()))
    }
}

/// A service can answer at once and still keep the body, which must then count too.
impl Drop for BodyWatch {
    #[inline]
    fn drop(&mut self) {
        if let Some(body) = self.body.upgrade() {
            _ = body.poll_refused(&Context::from_waker(Waker::noop()), &self.engine);
        }
    }
}

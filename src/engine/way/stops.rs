//! The ways in which a request leaves the main way: for a while, or with the layer's own answer.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use http::request::Parts;

use super::{Answer, Flow, Step, Verdict, Way};
use crate::{
    engine::{
        Engine,
        plan::Planner,
        screen::{Refused, Screening},
    },
    policy::BuiltIn,
    refusal::{Denial, RequestError},
    store::Reading,
};

/// Go on with the same step, or stop.
type Check = ControlFlow<Poll<Verdict>>;

impl<B> Way<B> {
    /// Stops at `step` until the task is woken. Whatever a request waits for, its body counts against
    /// the bounds on memory, and an unfinished one has a deadline.
    pub(super) fn pause(
        &mut self,
        step: Step,
        task: Option<&Waker>,
        head: &Parts,
        engine: &Arc<Engine>,
    ) -> Flow {
        if let Some(task) = task {
            let is_complete = step != Step::Read;
            let mut stopped = self.poll_bounds(task, is_complete, engine);
            if stopped.is_pending() && !is_complete {
                let cx = &mut Context::from_waker(task);
                stopped = self.body.poll_deadline(cx, &engine.policy.settings.bodies);
            }
            if let Poll::Ready(error) = stopped {
                if !is_complete {
                    self.body.forget();
                }
                return self.fail(head, engine, error);
            }
        }
        self.step = step;
        Break(Poll::Pending)
    }

    pub(super) fn poll_bounds(
        &mut self,
        task: &Waker,
        is_complete: bool,
        engine: &Engine,
    ) -> Poll<RequestError> {
        let (budget, limits) = (&engine.shared.budget, &engine.policy.settings.bodies);
        let cx = Context::from_waker(task);
        self.body
            .poll_bounds(&cx, is_complete, self.context.caller, budget, limits)
    }

    /// Is ready, with an answer, if an admitted request may wait no longer for the inner service to
    /// be ready. It then gets its quota back.
    pub(crate) fn poll_until_forwarded(
        &mut self,
        task: &Waker,
        head: &Parts,
        engine: &Arc<Engine>,
    ) -> Poll<Answer> {
        let error = std::task::ready!(self.poll_bounds(task, true, engine));
        engine.refund_whole(&self.context, &self.plan.take_paid_charges(), self.paid_at);
        Poll::Ready(self.error_answer(head, engine, &error))
    }

    /// Forwards the request uncounted and unread.
    #[inline(never)]
    pub(super) fn exempt(&self, head: &mut Parts, engine: &Arc<Engine>) -> Flow {
        let reporter = self.reporter(head, engine);
        reporter.exempt();
        if let Some(info) = reporter.info(&[]) {
            head.extensions.insert(info);
        }
        Break(Poll::Ready(Ok(())))
    }

    #[inline]
    pub(super) fn stop_if_screened_out(&self, head: &Parts, engine: &Arc<Engine>) -> Check {
        let Some(Screening::Refused(refused)) = self.screening() else {
            return Continue(());
        };
        match &**refused {
            Refused::Limit(readings) => self.refuse(head, engine, readings, true, engine.now()),
            Refused::Error(error) => self.answer_error(head, engine, error),
        }
    }

    pub(super) fn stop_if_cancelled(
        &self,
        task: Option<&Waker>,
        head: &Parts,
        engine: &Engine,
    ) -> Check {
        match task.zip(self.plan.work.call.as_ref()) {
            Some((task, call)) if call.poll_cancelled(&Context::from_waker(task)).is_ready() => {
                self.answer_error(head, engine, &RequestError::Cancelled)
            }
            _ => Continue(()),
        }
    }

    /// Bad input is first charged as one request. Any other error costs nothing.
    #[cold]
    pub(super) fn fail(&mut self, head: &Parts, engine: &Arc<Engine>, error: RequestError) -> Flow {
        if !error.is_callers_fault() || self.detour().error.is_some() {
            return self.answer_error(head, engine, &error);
        }
        if !error.keeps_ids() {
            self.body.forget();
        }
        let detour = self.detour();
        (detour.error, detour.waiter) = (Some(error), None);
        (detour.trial, detour.store_answer) = (None, None);
        Planner::new(engine, &self.context, head).plan_one(&mut self.plan, BuiltIn::Requests);
        Continue(Step::Acquire)
    }

    #[cold]
    pub(super) fn refuse<T>(
        &self,
        head: &Parts,
        engine: &Arc<Engine>,
        readings: &[Reading],
        counts_towards_ban: bool,
        now: u64,
    ) -> ControlFlow<Poll<Verdict>, T> {
        if self.screening().is_some() && self.body.progress.held().is_some() {
            engine.record_waste(&self.context, self.body.progress.len());
        }
        if counts_towards_ban {
            engine.count_refusal(&self.context, head, &self.plan.charges, readings, false);
        }
        let reporter = self.reporter(head, engine);
        let denial = reporter
            .denial(readings)
            .expect("an enforced charge lacks room");
        Break(Poll::Ready(Err(reporter.denied(
            denial,
            &self.body.progress,
            now,
        ))))
    }

    pub(super) fn answer_error<T>(
        &self,
        head: &Parts,
        engine: &Engine,
        error: &RequestError,
    ) -> ControlFlow<Poll<Verdict>, T> {
        Break(Poll::Ready(Err(self.error_answer(head, engine, error))))
    }

    #[cold]
    fn error_answer(&self, head: &Parts, engine: &Engine, error: &RequestError) -> Answer {
        let reporter = self.reporter(head, engine);
        reporter.denied(Denial::Error(error), &self.body.progress, engine.now())
    }
}

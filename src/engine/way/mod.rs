//! The way of a request, from top to bottom:
//!
//! route → identify → screen → read → plan → acquire (or wait) → forward → settle
//!
//! [`Engine::route`] comes before it, and the [`Permit`] that it gives settles. Each step returns
//! the next one, or stops. The service's `call` takes as many steps as it can at once, and only a
//! request that must wait is boxed and polled for the rest.

mod large;
mod stops;

use std::{
    borrow::Cow,
    ops::ControlFlow::{self, Break, Continue},
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{Method, Response, header::EXPECT, request::Parts};
use http_body::Body;

use super::{
    BoxError, Engine, Forwarded, Permit,
    admission::Admission,
    body::BodyReader,
    context::{Access, RequestContext},
    large_body::LargeBody,
    plan::{Plan, Planner, read_messages},
    report::Reporter,
    screen::{LARGE, Screening},
    shortcut::Shortcut,
    waiter::{Trial, Waiter},
};
use crate::{
    headers::Transport,
    jsonrpc::{Depth, Messages, check_encoding},
    refusal::RequestError,
    route::RouteMatch,
    store::{self, ChargeTime, Pending, Receipt, Room},
};

/// The layer's own response.
pub(crate) type Answer = Box<Response<Bytes>>;

/// Forward the request, or answer it.
type Verdict = Result<(), Answer>;

/// Go on with a step, or stop: with a verdict, or until the task is woken.
type Flow = ControlFlow<Poll<Verdict>, Step>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Identify,
    Read,
    Plan,
    Acquire,
    AwaitStore,
    Wait,
}

/// A request that is in a scope. Its head is passed in, being costly to move.
pub(crate) struct Way<B> {
    step: Step,
    context: RequestContext,
    body: BodyReader<B>,
    plan: Plan,
    paid_at: ChargeTime,
    /// What the request holds once it has been admitted, if anything.
    pub(crate) permit: Option<Permit>,
    /// A large body that has been forwarded, unless the permit watches it.
    pub(crate) unwatched_body: Option<Weak<LargeBody>>,
    detour: Option<Box<Detour>>,
}

/// The state of a request that is large, is bad input, or waits. Other requests have none.
#[derive(Default)]
struct Detour {
    screening: Option<Screening>,
    /// Bad input, which is answered only once it has been charged.
    error: Option<RequestError>,
    /// What the store has been asked in place of the plan's charges.
    trial: Option<Box<Trial>>,
    store_answer: Option<Pending<Receipt>>,
    waiter: Option<Box<Waiter>>,
}

impl Detour {
    /// Whether all that has happened is that a large body passed the screening.
    fn has_only_passed(&self) -> bool {
        matches!(self.screening, Some(Screening::Passed))
            && self.error.is_none()
            && self.waiter.is_none()
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Way<B> {
    /// Takes steps until there is a verdict. Without a `task` to wake, it sets up no waiting. A
    /// request that waits for room moves to the `engine` of each reload.
    #[inline(always)]
    pub(crate) fn poll(
        &mut self,
        task: Option<&Waker>,
        head: &mut Parts,
        engine: &mut Cow<'_, Arc<Engine>>,
    ) -> Poll<Verdict> {
        loop {
            match self.advance(task, head, engine) {
                Continue(step) => self.step = step,
                Break(outcome) => return outcome,
            }
        }
    }

    #[inline(always)]
    fn advance(
        &mut self,
        task: Option<&Waker>,
        head: &mut Parts,
        current: &mut Cow<'_, Arc<Engine>>,
    ) -> Flow {
        let (mut step, engine) = (self.step, &**current);
        if step == Step::Identify {
            step = self.identify(head, engine)?;
        }
        if step == Step::Read {
            step = self.read(task, head, engine)?;
        }
        if step == Step::Plan {
            step = self.plan(head, engine)?;
        }
        if step == Step::Acquire {
            step = self.acquire(head, engine)?;
        }
        match step {
            Step::AwaitStore => self.await_store(task, head, engine),
            Step::Wait => self.wait(task, head, current),
            earlier => Continue(earlier),
        }
    }

    /// Finds out who is calling, and deals with all that the head alone decides.
    #[inline(always)]
    fn identify(&mut self, head: &mut Parts, engine: &Arc<Engine>) -> Flow {
        match engine.access(&self.context, head) {
            Access::Counted => engine.identify(&mut self.context, head),
            Access::Blocked => return self.fail(head, engine, RequestError::Blocked),
            Access::Exempt => return self.exempt(head, engine),
        }
        if self.context.route.ambiguous {
            return self.fail(head, engine, RequestError::AmbiguousPath);
        }
        // Some servers fold the case of a method.
        let is_post =
            head.method == Method::POST || head.method.as_str().eq_ignore_ascii_case("POST");
        let scope = engine.scope(&self.context);
        if !is_post || !scope.is_endpoint {
            if scope.needs.sessions {
                self.context.transport = Transport::of(&head.headers);
            }
            return Continue(Step::Plan);
        }
        let mut has_expect = false;
        // One pass over a request's few headers costs less than looking each up.
        for (name, line) in &head.headers {
            has_expect |= matches!(*name, EXPECT);
            if let Err(cause) = check_encoding(name, line) {
                return self.fail(head, engine, cause.into());
            }
            if scope.needs.sessions {
                self.context.transport.note(name, line);
            }
        }
        let size = self.body.declared_size(&head.headers);
        let max_size = engine.policy.settings.bodies.max_size;
        if size > max_size as u64 {
            return self.fail(head, engine, RequestError::TooLarge(max_size));
        }
        // A client that waits for `100 Continue` can be spared the upload.
        if size > LARGE as u64 && has_expect {
            self.screen(head, engine);
            self.stop_if_screened_out(head, engine)?;
            self.detour = None;
        }
        Continue(Step::Read)
    }

    /// Judges a large body by its start. After a refusal, only its ends are kept.
    fn screen(&mut self, head: &Parts, engine: &Engine) {
        let start = self.body.progress.start();
        let screening = engine.screen(&self.context, head, &start, &mut self.plan);
        if let Screening::Refused(_) = screening {
            self.body.discard();
        }
        self.detour().screening = Some(screening);
    }

    /// Receives the body. Even a refused one is received to its end, where its id may be, since an
    /// earlier answer would reach most clients as a reset.
    #[inline(always)]
    fn read(&mut self, task: Option<&Waker>, head: &mut Parts, engine: &Arc<Engine>) -> Flow {
        let mut cx = Context::from_waker(task.unwrap_or(Waker::noop()));
        match self
            .body
            .poll_frames(&mut cx, &engine.policy.settings.bodies)
        {
            Poll::Ready(Ok(())) => {
                self.stop_if_screened_out(head, engine)?;
                match self.must_meet_bounds(engine) {
                    true => self.meet_bounds(head, engine),
                    false => Continue(Step::Plan),
                }
            }
            Poll::Ready(Err(error)) => self.fail(head, engine, error),
            Poll::Pending => {
                if self.needs_screening() {
                    self.screen(head, engine);
                }
                self.pause(Step::Read, task, head, engine)
            }
        }
    }

    /// Reads the messages, and works out what they owe.
    #[inline(always)]
    fn plan(&mut self, head: &mut Parts, engine: &Arc<Engine>) -> Flow {
        let Some(body) = self.body.progress.held() else {
            let traffic = engine.traffic_of_head(&self.context, head);
            Planner::new(engine, &self.context, head).plan_one(&mut self.plan, traffic);
            return Continue(Step::Acquire);
        };
        let (scope, limits) = (engine.scope(&self.context), &engine.policy.settings.bodies);
        let (len, mut messages) = (body.len(), Messages::default());
        // In a session, a call that is followed may be read to its end for its id.
        let is_start_enough = !scope.needs.names && self.context.transport.session.is_none();
        let is_read = len > LARGE && is_start_enough && body.read_start(&mut messages, Depth::Call);
        if !is_read && self.needs_screening() {
            drop(messages);
            self.screen(head, engine);
            return self
                .stop_if_screened_out(head, engine)
                .map_continue(|()| Step::Plan);
        }
        let read = match is_read {
            true => Ok(()),
            false => read_messages(scope, body, limits.max_batch, &mut messages),
        };
        let admission = Admission {
            engine,
            context: &self.context,
            body: Some(body),
        };
        // Most requests owe charges that the policy already holds, and are decided here and now.
        if read.is_ok() && self.detour.as_deref().is_none_or(Detour::has_only_passed) {
            let mut receipt = Receipt::default();
            match admission.try_shortcut(
                &mut self.permit,
                head,
                &mut self.plan,
                &messages,
                &mut receipt,
            ) {
                Shortcut::Paid => {
                    self.paid_at.local = receipt.time.local;
                    return Break(Poll::Ready(Ok(())));
                }
                Shortcut::Refused => {
                    return self.refuse(head, engine, &receipt.readings, true, receipt.time.local);
                }
                Shortcut::NeedsAPlan => {}
            }
        }
        let planned = read.map_err(RequestError::from).and_then(|()| {
            Planner::new(engine, &self.context, head).plan_body(&mut self.plan, body, &messages)
        });
        drop(messages);
        if let Err(error) = planned {
            return self.fail(head, engine, error);
        }
        if let Some(waiter) = self
            .detour
            .as_mut()
            .and_then(|detour| detour.waiter.as_mut())
        {
            waiter.keep_lines_of(scope, &self.plan.charges);
        }
        if self.plan.work.is_started
            && self.context.transport.session.is_some()
            && let Err(error) = admission.register(&mut self.plan.work)
        {
            return self.fail(head, engine, error);
        }
        Continue(Step::Acquire)
    }

    /// Asks the store. While others wait for the same room, it asks only how long that would take.
    #[inline(never)]
    fn acquire(&mut self, head: &mut Parts, engine: &Arc<Engine>) -> Flow {
        let mut charges = &self.plan.charges;
        if !engine.shared.queue.is_empty() && self.may_wait(engine) {
            let waiter = self
                .detour
                .as_ref()
                .and_then(|detour| detour.waiter.as_deref());
            if let Some(trial) = Trial::new(engine, &self.context, charges, waiter) {
                charges = &self
                    .detour
                    .get_or_insert_default()
                    .trial
                    .insert(trial)
                    .charges;
            }
        }
        match engine.store.acquire(charges) {
            store::Answer::Now(ref mut receipt) => self.decide(head, engine, receipt),
            store::Answer::Later(pending) => {
                self.detour().store_answer = Some(pending);
                Continue(Step::AwaitStore)
            }
        }
    }

    #[inline(never)]
    fn await_store(
        &mut self,
        task: Option<&Waker>,
        head: &mut Parts,
        engine: &Arc<Engine>,
    ) -> Flow {
        self.stop_if_cancelled(task, head, engine)?;
        let pending = task.zip(self.detour().store_answer.as_mut());
        let answer =
            pending.map(|(task, pending)| pending.as_mut().poll(&mut Context::from_waker(task)));
        let Some(Poll::Ready(answer)) = answer else {
            return self.pause(Step::AwaitStore, task, head, engine);
        };
        self.detour().store_answer = None;
        match answer {
            Ok(mut receipt) => self.decide(head, engine, &mut receipt),
            Err(_) => self.fail(head, engine, RequestError::StoreFailed),
        }
    }

    /// Admits the request, has it wait, or refuses it.
    #[inline(always)]
    fn decide(&mut self, head: &mut Parts, engine: &Arc<Engine>, receipt: &mut Receipt) -> Flow {
        let trial = self.detour.as_mut().and_then(|detour| detour.trial.take());
        let is_only_behind = trial.is_some_and(|trial| trial.add_delays(&mut receipt.readings));
        let all_paid = receipt
            .readings
            .iter()
            .all(|reading| reading.room == Room::Fits);
        if !all_paid && self.plan.is_refused(&receipt.readings) {
            return self.wait_or_refuse(head, engine, receipt, is_only_behind);
        }
        if let Some(detour) = self.detour.take() {
            // A rule's refusal comes before the error of bad input.
            if let Some(error) = &detour.error {
                return self.answer_error(head, engine, error);
            }
            if let Some(Screening::PassedAsControl) = detour.screening {
                engine.record_waste(&self.context, self.body.progress.len());
            }
        }
        self.paid_at = receipt.time;
        let admission = Admission {
            engine,
            context: &self.context,
            body: self.body.progress.held(),
        };
        admission.admit(&mut self.permit, head, &mut self.plan, receipt, all_paid);
        Break(Poll::Ready(Ok(())))
    }

    #[inline(never)]
    fn wait_or_refuse(
        &mut self,
        head: &Parts,
        engine: &Arc<Engine>,
        receipt: &Receipt,
        is_only_behind: bool,
    ) -> Flow {
        if self.may_wait(engine) {
            let waiter = &mut self.detour.get_or_insert_default().waiter;
            if Waiter::wait(
                waiter,
                engine,
                &self.context,
                &self.plan.charges,
                &receipt.readings,
                is_only_behind,
            ) {
                return Continue(Step::Wait);
            }
        }
        self.refuse(
            head,
            engine,
            &receipt.readings,
            !is_only_behind,
            receipt.time.local,
        )
    }

    /// Waits for its turn, or for room.
    #[inline(never)]
    fn wait(
        &mut self,
        task: Option<&Waker>,
        head: &mut Parts,
        engine: &mut Cow<'_, Arc<Engine>>,
    ) -> Flow {
        self.stop_if_cancelled(task, head, engine)?;
        let waiter = task.zip(self.detour().waiter.as_mut());
        if waiter.is_none_or(|(task, waiter)| {
            waiter
                .poll_turn(&mut Context::from_waker(task))
                .is_pending()
        }) {
            return self.pause(Step::Wait, task, head, engine);
        }
        match engine.successor(&self.context, head) {
            Some((successor, context)) => {
                (*engine, self.context) = (Cow::Owned(successor), context);
                match engine.access(&self.context, head) {
                    Access::Blocked => self.fail(head, engine, RequestError::Blocked),
                    _ => Continue(Step::Plan),
                }
            }
            // A plan from before the first ban does not look for one.
            None if engine.may_hold_bans() && !self.plan.checks_bans() => Continue(Step::Plan),
            None => {
                engine.update_calendars(&mut self.plan.charges);
                Continue(Step::Acquire)
            }
        }
    }

    /// Gives the body for the inner service.
    #[inline(always)]
    pub(crate) fn forward(&mut self, engine: &Arc<Engine>) -> Forwarded<B> {
        let large = self.is_large(engine).then(|| self.watch_large_body(engine));
        self.body.forward(large)
    }
}

impl<B> Way<B> {
    #[inline(always)]
    pub(crate) fn new(engine: &Engine, route: RouteMatch, head: &Parts, body: B) -> Self {
        Self {
            step: Step::Identify,
            context: engine.locate(route, head),
            body: BodyReader::new(body),
            plan: Plan::empty(),
            paid_at: ChargeTime::default(),
            permit: None,
            unwatched_body: None,
            detour: None,
        }
    }

    fn detour(&mut self) -> &mut Detour {
        self.detour.get_or_insert_default()
    }

    #[inline]
    fn screening(&self) -> Option<&Screening> {
        self.detour.as_ref()?.screening.as_ref()
    }

    fn may_wait(&self, engine: &Engine) -> bool {
        let is_bad_input = self
            .detour
            .as_ref()
            .is_some_and(|detour| detour.error.is_some());
        engine.scope(&self.context).needs.waiting
            && !is_bad_input
            && !engine.shared.queue.is_closed()
    }

    fn reporter<'a>(&'a self, head: &'a Parts, engine: &'a Engine) -> Reporter<'a> {
        Reporter {
            engine,
            context: &self.context,
            head,
            plan: &self.plan,
        }
    }
}

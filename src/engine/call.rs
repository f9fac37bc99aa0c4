//! A request that the layer follows until it has been answered.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
};

use super::{
    Engine,
    context::RequestContext,
    settlement::{End, Reservation, Settlement},
    unanswered::Unanswered,
};
use crate::{
    headers::SessionId,
    jsonrpc::{Ending, EndingKind, EventId, id_key},
    policy::QuotaOverrides,
    store::ChargeTime,
    sync::{lock, remember_task},
};

/// The JSON-RPC code of an error in the server.
const INTERNAL_ERROR: i64 = -32603;

/// Unlike the standard `Arc`, this one can tell without an atomic write that it is the only one.
pub(super) type SharedCall = triomphe::Arc<Call>;

pub(super) struct Call {
    pub(super) engine: Arc<Engine>,
    pub(super) session: Option<SessionId>,
    /// A single request's id as JSON, if the layer may have to answer it after a cancellation.
    pub(super) id: Option<Box<str>>,
    state: Mutex<State>,
}

struct State {
    unanswered: Unanswered,
    settlement: Settlement,
    has_client_left: bool,
    /// Its session has asked to cancel it, or to end.
    is_cancelled: bool,
    /// The server has accepted that request.
    is_stopped: bool,
    /// The `Last-Event-ID` that its client came back with, for the rest of some stream.
    resumed_from: Option<EventId>,
    /// The task that has the request, or its permit.
    task: Option<Waker>,
}

impl Call {
    #[inline(always)]
    pub(super) fn new(
        engine: &Arc<Engine>,
        context: &RequestContext,
        unanswered: Unanswered,
    ) -> Self {
        Self {
            engine: Arc::clone(engine),
            session: None,
            id: None,
            state: Mutex::new(State {
                unanswered,
                settlement: Settlement::new(context),
                has_client_left: false,
                is_cancelled: false,
                is_stopped: false,
                resumed_from: None,
                task: None,
            }),
        }
    }

    #[inline]
    pub(super) fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// Whether it is the request with one of these ids. One message of a batch frees nothing.
    pub(super) fn is_named_in(&self, ids: &[u128]) -> bool {
        matches!(lock(&self.state).unanswered, Unanswered::Single(Some(id)) if ids.contains(&id))
    }

    /// Whether both are waiting for an answer under one id.
    pub(super) fn shares_an_id_with(&self, new: &Self) -> bool {
        let (state, new) = (lock(&self.state), lock(&new.state));
        let is_known = |id: Option<u128>| state.unanswered.ids().any(|own| own == id);
        new.unanswered.ids().any(is_known)
    }

    /// As [`Settlement::reserve`].
    #[inline(always)]
    pub(super) fn reserve(
        call: &mut SharedCall,
        overrides: Option<QuotaOverrides>,
        paid_at: ChargeTime,
        reservations: impl Iterator<Item = Reservation>,
    ) -> bool {
        let mut guard = None;
        let (_, state) = Self::open(call, &mut guard);
        state.settlement.reserve(overrides, paid_at, reservations)
    }

    /// Locks the state into `guard`, unless nobody else has the call. That is so for most calls
    /// without a session, both before the handler gets its `CallCost` and after it has dropped it.
    #[inline(always)]
    fn open<'call, 'guard>(
        call: &'call mut SharedCall,
        guard: &'guard mut Option<MutexGuard<'call, State>>,
    ) -> (&'call Engine, &'guard mut State) {
        if !call.is_unique() {
            return (&call.engine, guard.insert(lock(&call.state)));
        }
        let Self { engine, state, .. } = SharedCall::get_mut(call).expect("it is the only one");
        (
            engine,
            state.get_mut().unwrap_or_else(PoisonError::into_inner),
        )
    }

    pub(super) fn is_answered(&self) -> bool {
        lock(&self.state).unanswered.is_empty()
    }

    pub(super) fn client_left(&self) {
        lock(&self.state).has_client_left = true;
    }

    pub(super) fn cancel(&self) {
        self.tell(|state| state.is_cancelled = true);
    }

    pub(super) fn stop(&self) {
        self.tell(|state| state.is_stopped = true);
    }

    pub(super) fn resume(&self, last_event_id: EventId) {
        self.tell(|state| state.resumed_from = state.has_client_left.then_some(last_event_id));
    }

    pub(super) fn poll_cancelled(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |state| state.is_cancelled.then_some(()))
    }

    #[inline]
    pub(super) fn poll_stopped(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |state| state.is_stopped.then_some(()))
    }

    /// Gives each event id that its client comes back with.
    pub(super) fn poll_resumed(&self, cx: &Context<'_>) -> Poll<EventId> {
        self.poll(cx, |state| state.resumed_from.take())
    }

    pub(super) fn poll_answered(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |state| state.unanswered.is_empty().then_some(()))
    }

    /// Makes a change for another request of the session, and wakes the call's task.
    fn tell(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let task = state.task.take();
        drop(state);
        task.into_iter().for_each(Waker::wake);
    }

    /// Waits for what only another request of the session can bring. The task is woken by the next
    /// change in any case.
    #[inline]
    fn poll<T>(&self, cx: &Context<'_>, check: impl FnOnce(&mut State) -> Option<T>) -> Poll<T> {
        if !self.has_session() {
            return Poll::Pending;
        }
        let state = &mut *lock(&self.state);
        remember_task(&mut state.task, cx);
        check(state).map_or(Poll::Pending, Poll::Ready)
    }

    /// Takes a JSON-RPC response from the request's own stream, and says whether the call now has
    /// all its answers.
    #[inline(always)]
    pub(super) fn answer(call: &mut SharedCall, ending: &Ending<'_>) -> bool {
        let mut guard = None;
        let (engine, state) = Self::open(call, &mut guard);
        // Only its own response can come to a single request, so there the id does not matter.
        let single = state.unanswered.take_single();
        if let Some(message) = single.or_else(|| state.unanswered.take(ending.id.map(id_key))) {
            state.answer(engine, message, ending);
        }
        state.unanswered.is_empty()
    }

    /// Takes a JSON-RPC response from a resumed stream, which may be another call's.
    pub(super) fn answer_elsewhere(&self, ending: &Ending<'_>) {
        self.tell(|state| {
            if let Some(message) = state.unanswered.take(ending.id.map(id_key)) {
                state.answer(&self.engine, message, ending);
            }
        });
    }

    /// Ends all its messages that have had no answer.
    pub(super) fn finish(&self, end: End) {
        let state = &mut *lock(&self.state);
        state.unanswered = Unanswered::Nothing;
        state.end(&self.engine, None, end);
    }

    pub(super) fn ignore_reports(&self, cause: &str) {
        lock(&self.state).settlement.ignore(&self.engine, cause);
    }
}

impl State {
    #[inline(always)]
    fn answer(&mut self, engine: &Engine, message: usize, ending: &Ending<'_>) {
        for &(rule, units) in ending.costs {
            self.settlement.report(engine, Some(message), rule, units);
        }
        let end = match ending.kind {
            EndingKind::Success => End::Success,
            EndingKind::Error {
                code: Some(INTERNAL_ERROR),
            } => End::ServerFailure,
            EndingKind::Error { .. } | EndingKind::ToolError => End::Error,
        };
        self.end(engine, Some(message), end);
    }

    #[inline(always)]
    fn end(&mut self, engine: &Engine, message: Option<usize>, mut end: End) {
        // Servers answer a cancelled call with an error, which is no failure of the call's.
        if self.is_cancelled && end != End::Success {
            end = End::Unknown;
        }
        self.settlement
            .end(engine, message, end, self.has_client_left);
    }
}

/// A request extension through which a tool reports what a call really cost.
///
/// The layer inserts it where a rule that [settles](crate::Rule::settle) covers the request. An
/// rmcp tool finds it in the extensions of `Extension<http::request::Parts>`.
///
/// ```
/// use mcp_rate_limit::CallCost;
///
/// fn report_tokens(head: &http::request::Parts, tokens: u64) {
///     if let Some(cost) = head.extensions.get::<CallCost>() {
///         cost.report("tokens", tokens);
///     }
/// }
/// ```
#[derive(Clone)]
pub struct CallCost(pub(super) SharedCall);

impl CallCost {
    /// Replaces what was reserved under the rule with this name.
    ///
    /// It takes effect when the call ends, or at once if it has. Only a call's first report for a
    /// rule counts.
    pub fn report(&self, rule: &str, units: u64) {
        let Call { engine, state, .. } = &*self.0;
        let settlement = &mut lock(state).settlement;
        settlement.report(engine, None, rule.as_bytes(), Some(units));
    }
}

impl fmt::Debug for CallCost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallCost").finish_non_exhaustive()
    }
}

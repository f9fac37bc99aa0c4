//! A request that the layer follows until it has been answered.

use std::{
    fmt,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use smallvec::SmallVec;

use super::{
    Engine,
    sessions::SessionId,
    settlement::{End, Settlement},
};
use crate::{
    jsonrpc::{Ending, EndingKind, id_key},
    sync::{lock, remember_task},
};

/// The JSON-RPC code of an error in the server.
const INTERNAL_ERROR: i64 = -32603;

/// The place in its request, and the id, of each message that is owed an answer.
pub(super) type Ids = SmallVec<[(usize, Option<u128>); 1]>;

pub(super) struct Call {
    pub(super) engine: Arc<Engine>,
    pub(super) session: Option<SessionId>,
    /// Under a session, a single request's id as JSON, for an answer of the layer's own.
    pub(super) id: Option<Box<str>>,
    is_batch: bool,
    state: Mutex<State>,
}

struct State {
    unanswered: Ids,
    settlement: Settlement,
    has_client_left: bool,
    /// Its session has asked to cancel it, or to end.
    is_cancelled: bool,
    /// The server has accepted that request.
    is_stopped: bool,
    /// The `Last-Event-ID` that its client came back with, for the rest of some stream.
    resumed_from: Option<Box<[u8]>>,
    /// The task that has the request, or its permit.
    task: Option<Waker>,
}

impl Call {
    #[inline(always)]
    pub(super) fn new(
        engine: &Arc<Engine>,
        ids: Ids,
        is_batch: bool,
        settlement: Settlement,
    ) -> Self {
        Self {
            engine: Arc::clone(engine),
            session: None,
            id: None,
            is_batch,
            state: Mutex::new(State {
                unanswered: ids,
                settlement,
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
        let state = lock(&self.state);
        !self.is_batch && ids.iter().any(|&id| state.find(Some(id)).is_some())
    }

    /// Whether both are waiting for an answer under one id.
    pub(super) fn shares_an_id_with(&self, new: &Self) -> bool {
        let (state, new) = (lock(&self.state), lock(&new.state));
        new.unanswered
            .iter()
            .any(|&(_, id)| state.find(id).is_some())
    }

    pub(super) fn settle_by(&self, settlement: Settlement) {
        lock(&self.state).settlement = settlement;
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

    pub(super) fn resume(&self, last_event_id: &[u8]) {
        self.tell(|state| state.resumed_from = state.has_client_left.then(|| last_event_id.into()));
    }

    pub(super) fn poll_cancelled(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |state| state.is_cancelled.then_some(()))
    }

    #[inline]
    pub(super) fn poll_stopped(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |state| state.is_stopped.then_some(()))
    }

    /// Gives each event id that its client comes back with.
    pub(super) fn poll_resumed(&self, cx: &Context<'_>) -> Poll<Box<[u8]>> {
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
    #[inline]
    pub(super) fn answer(&self, ending: &Ending<'_>) -> bool {
        let state = &mut *lock(&self.state);
        let at = match self.is_batch {
            true => state.find(ending.id.map(id_key)),
            // Only its own response can come here, so the id does not matter.
            false => (!state.unanswered.is_empty()).then_some(0),
        };
        if let Some(at) = at {
            state.answer(&self.engine, at, ending);
        }
        state.unanswered.is_empty()
    }

    /// Takes a JSON-RPC response from a resumed stream, which may be another call's.
    pub(super) fn answer_elsewhere(&self, ending: &Ending<'_>) {
        self.tell(|state| {
            if let Some(at) = state.find(ending.id.map(id_key)) {
                state.answer(&self.engine, at, ending);
            }
        });
    }

    /// Ends all its messages that have had no answer.
    pub(super) fn finish(&self, end: End) {
        let state = &mut *lock(&self.state);
        state.unanswered.clear();
        state.end(&self.engine, None, end);
    }

    pub(super) fn ignore_reports(&self, cause: &str) {
        lock(&self.state).settlement.ignore(&self.engine, cause);
    }
}

impl State {
    fn find(&self, id: Option<u128>) -> Option<usize> {
        self.unanswered.iter().position(|&(_, own)| own == id)
    }

    /// `at` is the message's place in `unanswered`.
    fn answer(&mut self, engine: &Engine, at: usize, ending: &Ending<'_>) {
        let (message, _) = self.unanswered.swap_remove(at);
        for (rule, units) in ending.costs() {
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

    #[inline]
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
pub struct CallCost(pub(super) Arc<Call>);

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

//! The work that a request starts, and how a permit comes to follow it.

use http::{Method, request::Parts};

use super::{
    CallCost, Permit,
    admission::Admission,
    call::Call,
    context::LAST_EVENT_ID,
    permit::Slots,
    plan::Plan,
    sessions::Registration,
    settlement::Reservation,
    unanswered::{BatchIds, Unanswered},
};
use crate::{
    headers::SessionId,
    jsonrpc::{Depth, EventId, Message, id_key, only_id, read_single},
    policy::{BuiltIn, QuotaOverrides},
    refusal::RequestError,
    store::{Charge, Receipt},
};

/// What a permit needs of a plan, besides its charges.
#[derive(Default)]
pub(super) struct Work {
    /// Whether the server will work on the request, rather than only note it or open a stream.
    pub(super) is_started: bool,
    /// For a batch of several messages, those that are owed an answer.
    pub(super) batch_ids: Option<BatchIds>,
    /// The caller's own quotas, if it has reserved anything.
    pub(super) overrides: Option<QuotaOverrides>,
    /// Through this, later requests in its session can cancel or resume it.
    pub(super) call: Option<Registration>,
}

/// Whether the server works on this message, rather than only noting it or opening a stream.
#[inline]
pub(super) fn starts_work(message: &Message<'_>) -> bool {
    message.is_call()
        || !(matches!(
            message.method(),
            None | Some(b"notifications/cancelled" | b"subscriptions/listen")
        ) || message.is_control())
}

impl<'a> Admission<'a> {
    /// Lists a request that starts work under its session, if it has one. That must come before it
    /// waits for anything.
    ///
    /// A server sends a result to whichever request has its id. So where results decide what is owed,
    /// each request needs an id of its own, and one that is short enough to compare.
    pub(super) fn register(&self, work: &mut Work) -> Result<(), RequestError> {
        let Some(session) = self.session() else {
            return Ok(());
        };
        let needs_own_id = self.engine.scope(self.context).needs.results;
        let mut id_to_echo = None;
        let messages = match work.batch_ids.take() {
            Some(ids) => Unanswered::Batch(ids),
            None if needs_own_id => {
                let id = self.body.and_then(|body| only_id(body.whole()));
                Unanswered::Single(id.map(id_key))
            }
            None => {
                id_to_echo = self.id();
                Unanswered::Single(id_to_echo.map(|id| id_key(id.as_bytes())))
            }
        };
        if needs_own_id && messages.ids().any(|id| id.is_none()) {
            return Err(RequestError::IdInUse);
        }
        let call = Call::new(self.engine, self.context, messages);
        let call = Registration::in_session(call, session, id_to_echo, needs_own_id);
        work.call = Some(call.ok_or(RequestError::IdInUse)?);
        Ok(())
    }

    /// Has a permit follow the work to its end, if anything depends on that. The charges and the
    /// reservations are those that the request has paid.
    #[inline(always)]
    pub(super) fn follow(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        work: &mut Work,
        charges: impl Iterator<Item = Charge>,
        reservations: impl ExactSizeIterator<Item = Reservation>,
        receipt: &mut Receipt,
    ) {
        let (engine, scope) = (self.engine, self.engine.scope(self.context));
        let has_session = work.call.is_some();
        // Its id stays in use for as long as the server works on it.
        let guards_id = has_session && scope.needs.results;
        if receipt.lease.is_empty() && reservations.len() == 0 && !guards_id {
            work.call = None;
            return;
        }

        let permit = permit.get_or_insert_default();
        if !receipt.lease.is_empty() {
            let lease = std::mem::take(&mut receipt.lease);
            permit.slots = Some(Slots::new(engine, scope.id, charges, lease));
        }
        permit.needs_result = guards_id;
        permit.call = work.call.take();
        if reservations.len() > 0 {
            let mut call = match permit.call.take() {
                Some(call) => call,
                None => {
                    let ids = work.batch_ids.take();
                    let messages = ids.map_or(Unanswered::Single(None), Unanswered::Batch);
                    Registration::without_session(Call::new(engine, self.context, messages))
                }
            };
            let overrides = work.overrides.take();
            let takes_reports = Call::reserve(&mut call.0, overrides, receipt.time, reservations);
            let call = permit.call.insert(call);
            if takes_reports {
                permit.needs_result = true;
                head.extensions.insert(CallCost(call.0.clone()));
            }
        }
        if work.is_started {
            // A session exists only before 2026-07-28, whatever a header claims.
            let hang_up_cancels = !has_session && self.context.transport.is_modern;
            permit.outlasts_client =
                (permit.needs_result || permit.slots.is_some()) && !hang_up_cancels;
            if permit.call.is_some() {
                permit.read_response(&mut head.headers, self.context.transport);
            }
        }
    }

    /// A GET follows the session's calls, whose stream it may resume. A DELETE cancels them all, and
    /// a cancellation those that it names.
    #[inline(never)]
    pub(super) fn act_on_session(
        &self,
        permit: &mut Option<Permit>,
        head: &mut Parts,
        plan: &Plan,
    ) {
        let named_ids = plan
            .details
            .as_ref()
            .map_or(&[][..], |it| &it.cancelled_ids);
        let resumes = head.method == Method::GET && plan.traffic == BuiltIn::Polls;
        let cancels = head.method == Method::DELETE || !named_ids.is_empty();
        let Some(session) = self.session().filter(|_| resumes || cancels) else {
            return;
        };
        let mut calls = self.engine.shared.sessions.calls(session);
        let permit = permit.get_or_insert_default();
        if cancels {
            calls.retain(|call| head.method == Method::DELETE || call.is_named_in(named_ids));
            calls.iter().for_each(|call| call.cancel());
            permit.extras().cancelled_calls = calls;
        } else if let Some(last_event_id) = head.headers.get(LAST_EVENT_ID)
            && !calls.is_empty()
        {
            let last_event_id = EventId::new(last_event_id.as_bytes());
            calls.iter().for_each(|call| call.resume(last_event_id));
            permit.extras().resumed_calls = calls;
            permit.read_response(&mut head.headers, self.context.transport);
        }
    }

    #[inline]
    fn session(&self) -> Option<SessionId> {
        let session = self.context.transport.session?;
        Some(session.in_scope(self.engine.scope(self.context).id))
    }

    /// The id of a single request, as JSON.
    fn id(&self) -> Option<&'a str> {
        let body = self.body?;
        body.id()
            .or_else(|| read_single(body.whole(), Depth::Id)?.id())
    }
}

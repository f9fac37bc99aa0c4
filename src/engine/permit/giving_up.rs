//! Decides when a response is waited for no longer.

use std::{
    future::poll_fn,
    task::{Context, Poll, ready},
    time::Duration,
};

use super::Permit;
use crate::{
    engine::{Answer, BodyWatch, report::late_answer, settlement::End},
    refusal::RequestError,
    sync::{Timer, spawn},
};

/// How long a server has to end a cancelled call's response, before the layer does. TypeScript's
/// servers never do, and the slot would be held for as long as the client stays.
const CANCELLING_TIME: Duration = Duration::from_secs(1);

impl Permit {
    /// Is ready, with the answer to give, if the inner service's response must be waited for no longer.
    pub(crate) fn poll_abort(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        if let Some(extras) = &mut self.extras
            && let Poll::Ready(answer) = BodyWatch::poll_abort(&mut extras.large_body, cx)
        {
            return Poll::Ready(answer);
        }
        ready!(self.poll_given_up(cx));
        Poll::Ready(match &self.call {
            Some(call) => late_answer(&call.engine, &RequestError::Cancelled, call.id.as_deref()),
            // Only a client that has left is given up without a call, and it reads no answer.
            None => Answer::default(),
        })
    }

    /// Is ready if the rest of the response's body must be waited for no longer. Nothing but dropping
    /// the permit follows.
    #[inline]
    pub(crate) fn poll_cut_off(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Only a hang-up or the call's session can cut a response off.
        match self.extras.is_some() || self.call.as_ref().is_some_and(|call| call.has_session()) {
            true => self.poll_resumed_or_given_up(cx),
            false => Poll::Pending,
        }
    }

    fn poll_resumed_or_given_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let has_client_left = self.extras.as_ref().is_some_and(|it| it.hang_up.is_some());
        // A server resumes a stream only once the old connection is gone.
        if let Some(call) = self.call.as_ref().filter(|_| has_client_left)
            && let Poll::Ready(event_id) = call.poll_resumed(cx)
            && self.response.event_ids().contains(&event_id)
        {
            self.await_resumption(End::Unknown);
            return Poll::Ready(());
        }
        self.poll_given_up(cx)
    }

    /// Starts the time for which the response is seen out.
    pub(crate) fn start_seeing_out(&mut self) {
        let of_call = self.call.as_ref().map(|call| &call.engine);
        if let Some(engine) = of_call.or(self.slots.as_ref().map(|slots| &slots.engine)) {
            let timeout = engine.policy.settings.hang_up_timeout;
            let timer = &mut self.extras().hang_up;
            timer.get_or_insert_with(|| Timer::after(timeout));
        }
    }

    /// Is ready when the call was cancelled a while ago, or its client left too long ago.
    fn poll_given_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(call) = &self.call
            && call.poll_stopped(cx).is_ready()
        {
            let timer = &mut self.extras().cancelling;
            let timer = timer.get_or_insert_with(|| Timer::after(CANCELLING_TIME));
            ready!(timer.poll(cx));
            if !self.needs_result {
                return Poll::Ready(());
            }
            self.slots = None;
        }
        let timer = self.extras.as_mut().and_then(|it| it.hang_up.as_mut());
        timer.map_or(Poll::Pending, |timer| timer.poll(cx))
    }

    /// Hands all that the permit holds to a task, until a resumed stream brings the call's answer.
    /// If none does, the call ends as `otherwise`.
    #[cold]
    pub(super) fn await_resumption(&mut self, otherwise: End) {
        let mut permit = std::mem::take(self);
        spawn(async move {
            permit.start_seeing_out();
            poll_fn(|cx| match &permit.call {
                Some(call) if call.poll_answered(cx).is_pending() => permit.poll_given_up(cx),
                _ => Poll::Ready(()),
            })
            .await;
            permit.finish(otherwise);
        });
    }
}

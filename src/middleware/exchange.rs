//! The way of a request: identify the caller, read the messages, charge the rules, and decide.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Method, request::Parts};
use http_body::Body;
use tower::BoxError;

use super::{RequestBody, intake::Intake, uploads::Uploads};
use crate::{
    jsonrpc::{Depth, Message, Messages, check_encoding},
    limiter::{Access, Limiter, Verdict, Visit},
    policy::Found,
    refusal::{Denial, Fault},
    store::Bill,
};

/// A bill on its way to Redis. It comes back, unless the store has failed closed.
#[cfg(feature = "redis")]
type Charging = std::pin::Pin<Box<dyn Future<Output = Option<Bill>> + Send>>;

/// A request that the layer has yet to decide on. Its head is passed in, being costly to move.
pub(super) struct Exchange<B> {
    body: Intake<B>,
    visit: Visit,
    fault: Option<Fault>,
    #[cfg(feature = "redis")]
    charging: Option<Charging>,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Exchange<B> {
    #[inline]
    pub(super) fn new(limiter: &Limiter, found: Found, head: &Parts, body: B) -> Self {
        Self {
            visit: limiter.visit(found, head),
            body: Intake::new(body),
            fault: found.ambiguous.then_some(Fault::AmbiguousPath),
            #[cfg(feature = "redis")]
            charging: None,
        }
    }

    /// Decides, if there is nothing to wait for. If there is, [`poll_verdict`](Self::poll_verdict) goes on.
    #[inline]
    pub(super) fn decide_now(
        &mut self,
        head: &mut Parts,
        limiter: &Arc<Limiter>,
    ) -> Option<Verdict> {
        match limiter.access(self.visit, head) {
            Access::Counted => {}
            Access::Exempt => return Some(Ok(limiter.exempt(self.visit, head))),
            Access::Blocked => {
                return Some(Err(limiter.deny(
                    self.visit,
                    head,
                    &Denial::Blocked,
                    &Messages::default(),
                )));
            }
        }
        // Some servers fold the case of a method.
        let is_post =
            head.method == Method::POST || head.method.as_str().eq_ignore_ascii_case("POST");
        if self.visit.is_mcp && is_post && self.fault.is_none() {
            let encoding = check_encoding(&head.headers).map_err(Fault::from);
            match encoding.and_then(|()| self.body.start(&head.headers, &limiter.policy.bodies)) {
                Ok(Poll::Pending) => return None,
                outcome => self.fault = outcome.err(),
            }
        }
        self.charge(head, limiter)
    }

    pub(super) fn poll_verdict(
        &mut self,
        cx: &mut Context<'_>,
        head: &mut Parts,
        limiter: &Arc<Limiter>,
        uploads: &Arc<Uploads>,
    ) -> Poll<Verdict> {
        loop {
            #[cfg(feature = "redis")]
            if let Some(charging) = &mut self.charging {
                let mut bill = ready!(charging.as_mut().poll(cx));
                let judged = match &mut bill {
                    Some(bill) => limiter.judge(self.visit, head, bill, self.fault),
                    None => Err(Denial::Unavailable),
                };
                return Poll::Ready(judged.map_err(|denial| {
                    limiter.deny(
                        self.visit,
                        head,
                        &denial,
                        &ids(&self.body, self.fault, Messages::default()),
                    )
                }));
            }
            let address = limiter.policy.callers.subject(self.visit.origin);
            self.fault = ready!(
                self.body
                    .poll_rest(cx, &limiter.policy.bodies, uploads, address)
            )
            .err();
            if let Some(verdict) = self.charge(head, limiter) {
                return Poll::Ready(verdict);
            }
        }
    }

    /// Charges the request once its body is in. `None` means that the bill has gone to Redis.
    #[inline]
    fn charge(&mut self, head: &mut Parts, limiter: &Arc<Limiter>) -> Option<Verdict> {
        let mut messages = Messages::default();
        if let Some(received) = self.body.received().filter(|_| self.fault.is_none()) {
            let max_batch = limiter.policy.bodies.max_batch;
            if let Err(cause) = limiter.read_body(self.visit, |depth| {
                received.read(&mut messages, depth, max_batch)
            }) {
                self.fault = Some(cause.into());
                messages = Messages::default();
            }
        }
        // A request without a body to read, or with a bad one, counts as one message.
        if messages.list.is_empty() {
            let is_control =
                self.visit.is_mcp && matches!(head.method, Method::DELETE | Method::OPTIONS);
            messages.list.push(if is_control {
                Message::CONTROL
            } else {
                Message::REQUEST
            });
        }
        let mut bill = Bill::default();
        limiter.write_bill(&mut bill, self.visit, head, &messages.list);

        #[cfg(feature = "redis")]
        if limiter.shared.is_some() {
            let limiter = Arc::clone(limiter);
            self.charging = Some(Box::pin(async move {
                limiter
                    .shared
                    .as_ref()?
                    .charge(&mut bill, &limiter.memory)
                    .await
                    .ok()?;
                Some(bill)
            }));
            return None;
        }
        limiter.memory.charge(&mut bill);
        Some(
            match limiter.judge(self.visit, head, &mut bill, self.fault) {
                Ok(pass) => Ok(pass),
                Err(denial) => Err(limiter.deny(
                    self.visit,
                    head,
                    &denial,
                    &ids(&self.body, self.fault, messages),
                )),
            },
        )
    }

    #[inline]
    pub(super) fn into_body(self) -> RequestBody<B> {
        self.body.into_body()
    }
}

/// The messages with their ids, which reading for the charge may have stopped short of.
fn ids<'a, B>(
    body: &'a Intake<B>,
    fault: Option<Fault>,
    mut messages: Messages<'a>,
) -> Messages<'a> {
    let has_ids = messages.is_batch || messages.list.iter().any(|message| message.id().is_some());
    if let Some(received) = body.received().filter(|_| fault.is_none() && !has_ids) {
        // The part that was not read before may be malformed, and then the id is null.
        _ = received.read(&mut messages, Depth::Id, usize::MAX);
    }
    messages
}

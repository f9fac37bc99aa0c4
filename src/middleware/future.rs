//! The future of one request.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::{RequestBody, ResponseBody, exchange::Exchange, uploads::Uploads};
use crate::limiter::{Limiter, Pass};

pin_project! {
    /// The response future of [`McpRateLimit`](crate::McpRateLimit).
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<RequestBody<B>>>,
    {
        #[pin]
        state: State<S, B, S::Future>,
    }
}

pin_project! {
    #[project = StateProjection]
    #[project_replace = OwnedState]
    enum State<S, B, F> {
        Running { #[pin] future: F, pass: Pass },
        // Boxed, or every request would pay to move a future with room for a whole request in it.
        Waiting { waiting: Box<Waiting<S, B>> },
        Answered { answer: Option<Box<Response<Bytes>>> },
    }
}

/// A request that waits for its body or the store, and then for the inner service to be ready.
pub(super) struct Waiting<S, B> {
    pub(super) inner: S,
    pub(super) head: Parts,
    pub(super) exchange: Exchange<B>,
    pub(super) limiter: Arc<Limiter>,
    pub(super) uploads: Arc<Uploads>,
    pub(super) pass: Option<Pass>,
}

impl<S: Service<Request<RequestBody<B>>>, B> ResponseFuture<S, B> {
    #[inline]
    pub(super) fn waiting(waiting: Waiting<S, B>) -> Self {
        Self {
            state: State::Waiting {
                waiting: Box::new(waiting),
            },
        }
    }

    #[inline]
    pub(super) fn running(future: S::Future, pass: Pass) -> Self {
        Self {
            state: State::Running { future, pass },
        }
    }

    #[inline]
    pub(super) fn answered(answer: Box<Response<Bytes>>) -> Self {
        Self {
            state: State::Answered {
                answer: Some(answer),
            },
        }
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if matches!(self.state, State::Waiting { .. }) {
            ready!(self.as_mut().poll_waiting(cx))?;
        }
        match self.project().state.project() {
            StateProjection::Running { future, pass } => {
                let result = ready!(future.poll(cx));
                let Pass { slots, fields } = std::mem::take(pass);
                let (mut head, body) = result?.into_parts();
                if let Some(fields) = fields {
                    head.headers = fields.added_to(head.headers);
                }
                Poll::Ready(Ok(Response::from_parts(
                    head,
                    ResponseBody::forwarded(body, slots),
                )))
            }
            StateProjection::Answered { answer } if answer.is_some() => {
                Poll::Ready(Ok(answer.take().unwrap_or_default().map(ResponseBody::own)))
            }
            _ => panic!("a future must not be polled after it is ready"),
        }
    }
}

impl<S, B> ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    /// Moves on from waiting, to running or answered.
    #[inline(never)]
    fn poll_waiting(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let mut state = self.project().state;
        if let StateProjection::Waiting { waiting } = state.as_mut().project() {
            let Waiting {
                inner,
                head,
                exchange,
                limiter,
                uploads,
                pass,
            } = &mut **waiting;
            if pass.is_none() {
                match ready!(exchange.poll_verdict(cx, head, limiter, uploads)) {
                    Ok(given) => *pass = Some(given),
                    Err(answer) => {
                        state.set(State::Answered {
                            answer: Some(answer),
                        });
                        return Poll::Ready(Ok(()));
                    }
                }
            }
            ready!(inner.poll_ready(cx))?;
        }
        if let OwnedState::Waiting { waiting } = state
            .as_mut()
            .project_replace(State::Answered { answer: None })
        {
            let Waiting {
                mut inner,
                head,
                exchange,
                pass,
                ..
            } = *waiting;
            let future = inner.call(Request::from_parts(head, exchange.into_body()));
            state.set(State::Running {
                future,
                pass: pass.unwrap_or_default(),
            });
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Service<Request<RequestBody<B>>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

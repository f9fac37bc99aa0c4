//! The future of one request.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response};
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
        // For the body or the store, and once there is a pass, for the inner service to be ready.
        Waiting { inner: S, exchange: Exchange<B>, limiter: Arc<Limiter>, uploads: Arc<Uploads>, pass: Option<Pass> },
        Running { #[pin] future: F, pass: Pass },
        Answered { answer: Option<Box<Response<Bytes>>> },
    }
}

impl<S: Service<Request<RequestBody<B>>>, B> ResponseFuture<S, B> {
    #[inline]
    pub(super) fn waiting(
        inner: S,
        exchange: Exchange<B>,
        limiter: Arc<Limiter>,
        uploads: Arc<Uploads>,
    ) -> Self {
        Self {
            state: State::Waiting {
                inner,
                exchange,
                limiter,
                uploads,
                pass: None,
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
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                StateProjection::Running { future, pass } => {
                    let result = ready!(future.poll(cx));
                    let Pass { slots, fields } = std::mem::take(pass);
                    let mut response = result?;
                    if let Some(fields) = fields {
                        fields.append_to(response.headers_mut());
                    }
                    return Poll::Ready(Ok(
                        response.map(|body| ResponseBody::forwarded(body, slots))
                    ));
                }
                StateProjection::Answered { answer } => {
                    let answer = answer
                        .take()
                        .expect("a future must not be polled after it is ready");
                    return Poll::Ready(Ok(answer.map(ResponseBody::own)));
                }
                StateProjection::Waiting {
                    exchange,
                    limiter,
                    uploads,
                    pass: pass @ None,
                    ..
                } => match ready!(exchange.poll_verdict(cx, limiter, uploads)) {
                    Ok(given) => *pass = Some(given),
                    Err(answer) => state.set(State::Answered {
                        answer: Some(answer),
                    }),
                },
                StateProjection::Waiting { inner, .. } => {
                    let readiness = ready!(inner.poll_ready(cx));
                    let waiting = state
                        .as_mut()
                        .project_replace(State::Answered { answer: None });
                    readiness?;
                    if let OwnedState::Waiting {
                        mut inner,
                        exchange,
                        pass: Some(pass),
                        ..
                    } = waiting
                    {
                        state.set(State::Running {
                            future: inner.call(exchange.into_request()),
                            pass,
                        });
                    }
                }
            }
        }
    }
}

impl<S: Service<Request<RequestBody<B>>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

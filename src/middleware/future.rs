//! The future of one request.

use std::{
    borrow::Cow,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use arc_swap::Guard;
use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::{RequestBody, ResponseBody, followed::FollowedFuture};
use crate::engine::{Answer, BodyWatch, Engine, Permit, Way};

/// Names a response's body type, so that [`ResponseFuture`] needs no parameter for it. It is not
/// exported.
pub trait HasBody {
    type Body;
}

impl<R> HasBody for Response<R> {
    type Body = R;
}

pin_project! {
    /// The response future of [`McpRateLimit`](crate::McpRateLimit).
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<RequestBody<B>>>,
        S::Response: HasBody,
    {
        #[pin]
        state: State<S, B, S::Future, <S::Response as HasBody>::Body>,
    }
}

pin_project! {
    #[project = StateProjection]
    #[project_replace = OwnedState]
    enum State<S, B, F, R> {
        Running { #[pin] future: F, watch: Option<BodyWatch> },
        Followed { followed: FollowedFuture<R, F> },
        // Boxed, or every request would pay to move a future with room for a whole request in it.
        Waiting { waiting: Box<Waiting<S, B>> },
        Answered { answer: Option<Answer> },
    }
}

/// A request that waits for its verdict, and then for the inner service to be ready.
pub(super) struct Waiting<S, B> {
    pub(super) inner: S,
    pub(super) head: Parts,
    pub(super) way: Way<B>,
    pub(super) engine: Cow<'static, Arc<Engine>>,
    pub(super) is_admitted: bool,
}

impl<S, B, R> ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Future: Send + 'static>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Send + 'static,
{
    #[inline]
    pub(super) fn waiting(waiting: Waiting<S, B>) -> Self {
        let waiting = Box::new(waiting);
        Self {
            state: State::Waiting { waiting },
        }
    }

    /// For a request that the layer has nothing to do with.
    #[inline(always)]
    pub(super) fn untouched(future: S::Future) -> Self {
        Self {
            state: State::Running {
                future,
                watch: None,
            },
        }
    }

    /// For a request that has been forwarded. It takes over what the way holds for it.
    #[inline(always)]
    pub(super) fn running(future: S::Future, way: &mut Way<B>, engine: Guard<Arc<Engine>>) -> Self {
        let state = match way.permit {
            Some(_) => State::Followed {
                followed: FollowedFuture::new(future, &mut way.permit),
            },
            None => {
                let body = way.unwatched_body.take();
                let watch = body.map(|body| BodyWatch::new(body, engine));
                State::Running { future, watch }
            }
        };
        Self { state }
    }

    #[inline]
    pub(super) fn answered(answer: Answer) -> Self {
        let answer = Some(answer);
        Self {
            state: State::Answered { answer },
        }
    }

    /// Moves on from waiting, to running or answered.
    #[inline(never)]
    fn poll_waiting(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let StateProjection::Waiting { waiting } = self.as_mut().project().state.project() else {
            return Poll::Ready(Ok(()));
        };
        let Waiting {
            inner,
            head,
            way,
            engine,
            is_admitted,
        } = &mut **waiting;
        if !*is_admitted && let Err(answer) = ready!(way.poll(Some(cx.waker()), head, engine)) {
            self.set(Self::answered(answer));
            return Poll::Ready(Ok(()));
        }
        *is_admitted = true;
        match inner.poll_ready(cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(error)) => {
                way.permit.take().into_iter().for_each(Permit::fail);
                return Poll::Ready(Err(error));
            }
            Poll::Pending => {
                let answer = ready!(way.poll_until_forwarded(cx.waker(), head, engine));
                self.set(Self::answered(answer));
                return Poll::Ready(Ok(()));
            }
        }
        let state = self.as_mut().project().state;
        if let OwnedState::Waiting { waiting } =
            state.project_replace(State::Answered { answer: None })
        {
            let Waiting {
                mut inner,
                head,
                mut way,
                engine,
                ..
            } = *waiting;
            let body = RequestBody(way.forward(&engine));
            let future = inner.call(Request::from_parts(head, body));
            self.set(Self::running(
                future,
                &mut way,
                Guard::from_inner(engine.into_owned()),
            ));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Future: Send + 'static>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Send + 'static,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if matches!(self.state, State::Waiting { .. }) {
            ready!(self.as_mut().poll_waiting(cx))?;
        }
        let answer = match self.as_mut().project().state.project() {
            StateProjection::Running { future, watch } => match future.poll(cx) {
                Poll::Ready(result) => {
                    return Poll::Ready(result.map(|response| response.map(ResponseBody::forward)));
                }
                Poll::Pending => ready!(BodyWatch::poll_abort(watch, cx)),
            },
            StateProjection::Followed { followed } => match followed.exchange().poll_future(cx) {
                Poll::Ready(Ok(response)) => {
                    let (mut head, body) = response.into_parts();
                    let body = match followed.exchange().see_head(&mut head, &body) {
                        true => ResponseBody::follow(followed.follow_body(body)),
                        false => ResponseBody::forward(body),
                    };
                    return Poll::Ready(Ok(Response::from_parts(head, body)));
                }
                Poll::Ready(Err(error)) => {
                    followed.exchange().fail();
                    return Poll::Ready(Err(error));
                }
                Poll::Pending => ready!(followed.exchange().poll_abort(cx)),
            },
            StateProjection::Answered { answer } if answer.is_some() => {
                return Poll::Ready(Ok(answer.take().unwrap_or_default().map(ResponseBody::own)));
            }
            _ => panic!("a future must not be polled after it is ready"),
        };
        // This drops the inner future, and with it the request's body.
        self.set(Self {
            state: State::Answered { answer: None },
        });
        Poll::Ready(Ok(answer.map(ResponseBody::own)))
    }
}

impl<S: Service<Request<RequestBody<B>>, Response: HasBody>, B> fmt::Debug
    for ResponseFuture<S, B>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

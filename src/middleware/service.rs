//! The service that the layer makes.

use std::{
    borrow::Cow,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, Service};

use super::{Handle, RequestBody, ResponseBody, ResponseFuture, future::Waiting};
use crate::engine::{Forwarded, Way};

/// A service behind a [`McpRateLimitLayer`](crate::McpRateLimitLayer).
///
/// The inner service receives a [`RequestBody`]. A refusal is an `Ok` response, so the error type
/// stays the inner service's.
#[derive(Clone, Debug)]
pub struct McpRateLimit<S> {
    pub(super) inner: S,
    pub(super) handle: Handle,
}

impl<S, B, R> Service<Request<B>> for McpRateLimit<S>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Future: Send + 'static> + Clone,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> ResponseFuture<S, B> {
        let engine = self.handle.engine();
        let Some(route) = engine.route(&request) else {
            let request = request.map(|body| RequestBody(Forwarded::Untouched(body)));
            return ResponseFuture::untouched(self.inner.call(request));
        };
        let (mut head, body) = request.into_parts();
        let mut way = Way::new(&engine, route, &head, body);
        let answer = match way.poll(None, &mut head, &mut Cow::Borrowed(&engine)) {
            Poll::Ready(Ok(())) => {
                let body = RequestBody(way.forward(&engine));
                let future = self.inner.call(Request::from_parts(head, body));
                return ResponseFuture::running(future, &mut way, engine);
            }
            Poll::Ready(Err(answer)) => Some(answer),
            Poll::Pending => None,
        };
        // The ready instance may hold capacity, such as a `ConcurrencyLimit` permit. A clone holds
        // none.
        self.inner = self.inner.clone();
        match answer {
            Some(answer) => ResponseFuture::answered(answer),
            None => ResponseFuture::waiting(Waiting {
                inner: self.inner.clone(),
                head,
                way,
                engine: Cow::Owned(arc_swap::Guard::into_inner(engine)),
                is_admitted: false,
            }),
        }
    }
}

//! The service that the layer makes.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use arc_swap::Guard;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, Service};

use super::{
    Handle, RequestBody, ResponseBody, ResponseFuture, exchange::Exchange, future::Waiting,
};
use crate::limiter::Pass;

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
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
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
        let limiter = self.handle.limiter();
        let Some(found) = limiter.route(&request) else {
            let request = request.map(RequestBody::untouched);
            return ResponseFuture::running(self.inner.call(request), Pass::default());
        };
        let (mut head, body) = request.into_parts();
        let mut exchange = Exchange::new(&limiter, found, &head, body);
        let answer = match exchange.decide_now(&mut head, &limiter) {
            Some(Ok(pass)) => {
                let request = Request::from_parts(head, exchange.into_body());
                return ResponseFuture::running(self.inner.call(request), pass);
            }
            Some(Err(answer)) => Some(answer),
            None => None,
        };
        // The ready instance may hold capacity, such as a `ConcurrencyLimit` permit. A clone holds
        // none.
        self.inner = self.inner.clone();
        match answer {
            Some(answer) => ResponseFuture::answered(answer),
            None => ResponseFuture::waiting(Waiting {
                inner: self.inner.clone(),
                head,
                exchange,
                limiter: Guard::into_inner(limiter),
                uploads: Arc::clone(self.handle.uploads()),
                pass: None,
            }),
        }
    }
}

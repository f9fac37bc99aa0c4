//! The body that the inner service receives.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::received::Received;

/// The request body that the inner service receives: the same bytes and trailers as the original.
///
/// axum's routers and rmcp take it as it is. For `axum::middleware::from_fn`, see the
/// [guide](crate::guide::placement).
pub struct RequestBody<B>(Source<B>);

enum Source<B> {
    Untouched(B),
    Replayed(Received),
}

impl<B> RequestBody<B> {
    #[inline]
    pub(super) fn untouched(body: B) -> Self {
        Self(Source::Untouched(body))
    }

    #[inline]
    pub(super) fn replayed(mut received: Received) -> Self {
        received.compact();
        Self(Source::Replayed(received))
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match &mut self.get_mut().0 {
            Source::Untouched(body) => Pin::new(body).poll_frame(cx),
            Source::Replayed(received) => Poll::Ready(received.pop().map(Ok)),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Untouched(body) => body.is_end_stream(),
            Source::Replayed(received) => received.len() == 0 && !received.has_trailers(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Untouched(body) => body.size_hint(),
            Source::Replayed(received) => SizeHint::with_exact(received.len() as u64),
        }
    }
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}

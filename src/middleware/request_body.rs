//! The body that the inner service receives.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::engine::Forwarded;

/// The request body that the inner service receives: the same bytes and trailers as the original.
///
/// axum's routers and rmcp take it as it is. For `axum::middleware::from_fn`, see the
/// [guide](crate::guide::placement).
///
/// A large one counts against the layer's bounds on memory until it is dropped, or has been read
/// past its end.
pub struct RequestBody<B>(pub(super) Forwarded<B>);

impl<B> RequestBody<B> {
    /// The JSON-RPC request's id, as JSON, for an error response of your own. Ask before you read
    /// the body.
    ///
    /// It is `None` for a batch, a notification, a body that the layer did not read, an id of more
    /// than 256 bytes, and one that stands in the middle of a large body.
    pub fn id(&self) -> Option<&str> {
        match &self.0 {
            Forwarded::Held(received, _) => received.id(),
            Forwarded::Untouched(_) => None,
        }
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
            Forwarded::Untouched(body) => Pin::new(body).poll_frame(cx),
            Forwarded::Held(received, large) => {
                if let Some(data) = received.pop_data() {
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                if received.has_trailers() {
                    return Poll::Ready(received.take_trailers().map(Frame::trailers).map(Ok));
                }
                *large = None;
                Poll::Ready(None)
            }
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Forwarded::Untouched(body) => body.is_end_stream(),
            Forwarded::Held(received, _) => received.len() == 0 && !received.has_trailers(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Forwarded::Untouched(body) => body.size_hint(),
            Forwarded::Held(received, _) => SizeHint::with_exact(received.len() as u64),
        }
    }
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}

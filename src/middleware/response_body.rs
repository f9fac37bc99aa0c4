//! The body that the caller receives.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use pin_project_lite::pin_project;

use super::followed::FollowedBody;

pin_project! {
    /// The response body of [`McpRateLimit`](crate::McpRateLimit): the inner service's, streamed
    /// through unbuffered, or the layer's own answer.
    pub struct ResponseBody<B> {
        #[pin]
        source: Source<B>,
    }
}

pin_project! {
    #[project = SourceProjection]
    enum Source<B> {
        Forwarded { #[pin] body: B },
        Followed { followed: FollowedBody<B> },
        Own { #[pin] body: Full<Bytes> },
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn forward(body: B) -> Self {
        Self {
            source: Source::Forwarded { body },
        }
    }

    #[inline]
    pub(super) fn follow(followed: FollowedBody<B>) -> Self {
        Self {
            source: Source::Followed { followed },
        }
    }

    pub(super) fn own(bytes: Bytes) -> Self {
        Self {
            source: Source::Own {
                body: Full::new(bytes),
            },
        }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project().source.project() {
            SourceProjection::Forwarded { body } => body.poll_frame(cx),
            SourceProjection::Followed { followed } => followed.exchange().poll_frame(cx),
            SourceProjection::Own { body } => body.poll_frame(cx).map_err(|never| match never {}),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Forwarded { body } => body.is_end_stream(),
            Source::Followed { followed } => followed.body().is_none_or(B::is_end_stream),
            Source::Own { body } => body.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Forwarded { body } => body.size_hint(),
            Source::Followed { followed } => followed
                .body()
                .map_or(SizeHint::with_exact(0), B::size_hint),
            Source::Own { body } => body.size_hint(),
        }
    }
}

/// An empty body, which layers such as tower-http's CORS need for answers of their own.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::own(Bytes::new())
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}

//! The body that the caller receives.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use pin_project_lite::pin_project;

use super::followed::{self, Followed};
use crate::engine::Permit;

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
        Followed { followed: Followed<B> },
        Own { #[pin] body: Full<Bytes> },
    }
}

impl<B: Body<Data = Bytes> + Send + 'static> ResponseBody<B> {
    /// The inner service's response, which takes over the permit until its body ends.
    #[inline]
    pub(super) fn follow(response: Response<B>, permit: &mut Option<Permit>) -> Response<Self> {
        let (mut head, body) = response.into_parts();
        if let Some(held) = permit {
            if !held.see_head(&mut head) {
                *permit = None;
            } else if body.is_end_stream() {
                held.see_end(false);
                *permit = None;
            }
        }
        let source = match permit {
            None => Source::Forwarded { body },
            Some(_) => Source::Followed {
                followed: followed::body(body, permit.take()),
            },
        };
        Response::from_parts(head, Self { source })
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn forward(body: B) -> Self {
        Self {
            source: Source::Forwarded { body },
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
        let mut source = self.project().source;
        let (body, permit) = match source.as_mut().project() {
            SourceProjection::Own { body } => {
                return body.poll_frame(cx).map_err(|never| match never {});
            }
            SourceProjection::Forwarded { body } => return body.poll_frame(cx),
            SourceProjection::Followed { followed } => followed.parts(),
        };
        if permit
            .as_mut()
            .is_none_or(|it| it.poll_cut_off(cx).is_pending())
        {
            return poll_frame_under(permit, body, cx);
        }
        *permit = None;
        source.set(Source::Own {
            body: Full::default(),
        });
        Poll::Ready(None)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Forwarded { body } => body.is_end_stream(),
            Source::Followed { followed } => followed.get().is_end_stream(),
            Source::Own { body } => body.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Forwarded { body } => body.size_hint(),
            Source::Followed { followed } => followed.get().size_hint(),
            Source::Own { body } => body.size_hint(),
        }
    }
}

/// Polls a response's body, and shows the permit what comes.
#[inline(always)]
pub(super) fn poll_frame_under<B: Body<Data = Bytes>>(
    permit: &mut Option<Permit>,
    mut body: Pin<&mut B>,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
    let polled = body.as_mut().poll_frame(cx);
    if let (Some(held), Poll::Ready(frame)) = (&mut *permit, &polled) {
        if let Some(Ok(frame)) = frame
            && let Some(data) = frame.data_ref()
        {
            held.see_data(data);
        }
        if !matches!(frame, Some(Ok(_))) || body.is_end_stream() {
            held.see_end(matches!(frame, Some(Err(_))));
            *permit = None;
        }
    }
    polled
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

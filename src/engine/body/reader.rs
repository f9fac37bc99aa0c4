//! Receives a request body, within the limits on its size, its time and memory.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_LENGTH};
use http_body::Body;
use http_body_util::LengthLimitError;

use super::{Budget, Ends, Forwarded, LargeBody, Received, Share, ends::first_bytes};
use crate::{
    engine::BoxError, jsonrpc::ENDS, policy::BodyLimits, refusal::RequestError, store::Subject,
    sync::Timer,
};

/// Frames taken in one poll, so that a body which is always ready cannot keep its thread.
const FRAMES_PER_POLL: usize = 8192;

/// Clients say what a request is, and most of them which tool it calls, within this many bytes.
const SCREENED_BYTES: usize = 384;

pub(crate) struct BodyReader<B> {
    /// `None` once it has been forwarded.
    source: Option<B>,
    pub(crate) progress: Progress,
    /// Only a body that has to wait pays for these.
    bounds: Option<Box<Bounds>>,
}

struct Bounds {
    share: Share,
    deadline: Option<Timer>,
}

/// What the layer has of a body.
pub(crate) enum Progress {
    Untouched,
    Held(Received),
    /// Only its ends are kept, and its length.
    Discarded(Box<Ends>, usize),
}

impl Progress {
    #[inline]
    pub(crate) fn held(&self) -> Option<&Received> {
        match self {
            Self::Held(received) => Some(received),
            _ => None,
        }
    }

    /// The bytes received so far.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Untouched => 0,
            Self::Held(received) => received.len(),
            Self::Discarded(_, len) => *len,
        }
    }

    /// A copy of the first bytes, of a body that may be incomplete.
    pub(crate) fn start(&self) -> Vec<u8> {
        let frames = self.held().into_iter().flat_map(Received::frames);
        first_bytes(frames, SCREENED_BYTES)
    }
}

impl<B> BodyReader<B> {
    #[inline]
    pub(crate) fn new(source: B) -> Self {
        Self {
            source: Some(source),
            progress: Progress::Untouched,
            bounds: None,
        }
    }

    /// From here on, keeps only the body's ends.
    pub(crate) fn discard(&mut self) {
        let frames = self.progress.held().into_iter().flat_map(Received::frames);
        self.progress = Progress::Discarded(Box::new(Ends::of(frames)), self.progress.len());
    }

    /// Lets go of a body that will not be forwarded, and of its share.
    pub(crate) fn forget(&mut self) {
        (self.progress, self.bounds) = (Progress::Untouched, None);
    }

    /// Counts what is held against the bounds on memory, and is ready if it may be held no longer.
    pub(crate) fn poll_bounds(
        &mut self,
        cx: &Context<'_>,
        is_complete: bool,
        caller: Subject,
        budget: &Arc<Budget>,
        limits: &BodyLimits,
    ) -> Poll<RequestError> {
        let bytes = match &self.progress {
            Progress::Untouched => return Poll::Pending,
            Progress::Held(received) => received.len(),
            Progress::Discarded(..) => 2 * ENDS,
        };
        let new = || {
            Box::new(Bounds {
                share: Share::new(budget, caller),
                deadline: None,
            })
        };
        let Bounds { share, deadline } = &mut **self.bounds.get_or_insert_with(new);
        if is_complete {
            *deadline = None;
        }
        share.poll_refused(cx, bytes, is_complete, limits)
    }

    /// Is ready when the rest of the body has been waited for long enough. It follows
    /// [`poll_bounds`](Self::poll_bounds).
    pub(crate) fn poll_deadline(
        &mut self,
        cx: &mut Context<'_>,
        limits: &BodyLimits,
    ) -> Poll<RequestError> {
        let Some(bounds) = &mut self.bounds else {
            return Poll::Pending;
        };
        let deadline = bounds
            .deadline
            .get_or_insert_with(|| Timer::after(limits.timeout));
        deadline
            .poll(cx)
            .map(|()| RequestError::TooSlow(limits.timeout))
    }

    #[inline]
    pub(crate) fn has_share(&self) -> bool {
        self.bounds.is_some()
    }

    #[inline]
    pub(crate) fn take_share(&mut self) -> Option<Box<Share>> {
        self.bounds.take().map(|bounds| Box::new(bounds.share))
    }

    #[inline(always)]
    pub(crate) fn forward(&mut self, large: Option<Arc<LargeBody>>) -> Forwarded<B> {
        let Progress::Held(received) = &mut self.progress else {
            return Forwarded::Untouched(self.source.take().expect("a body is forwarded once"));
        };
        received.compact();
        Forwarded::Held(std::mem::take(received), large)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> BodyReader<B> {
    /// The least size that the body is known to have, without polling it. The first poll is what
    /// makes hyper send `100 Continue`.
    #[inline]
    pub(crate) fn declared_size(&self, headers: &HeaderMap) -> u64 {
        let hint = self.source.as_ref().map(B::size_hint).unwrap_or_default();
        let declared = || headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        hint.exact().or_else(declared).unwrap_or(hint.lower())
    }

    /// Takes what has arrived, and is ready at the end of the body.
    #[inline(always)]
    pub(crate) fn poll_frames(
        &mut self,
        cx: &mut Context<'_>,
        limits: &BodyLimits,
    ) -> Poll<Result<(), RequestError>> {
        if let Progress::Untouched = self.progress {
            self.progress = Progress::Held(Received::default());
        }
        for _ in 0..FRAMES_PER_POLL {
            let frame = match self
                .source
                .as_mut()
                .filter(|source| !source.is_end_stream())
            {
                Some(source) => ready!(Pin::new(source).poll_frame(cx)),
                None => None,
            };
            let Some(frame) = frame else {
                return Poll::Ready(Ok(()));
            };
            let frame = frame.map_err(|error| broken(&*error.into()))?.into_data();
            let room = limits.max_size - self.progress.len();
            match (frame, &mut self.progress) {
                (Ok(data), _) if data.len() > room => {
                    return Poll::Ready(Err(RequestError::TooLarge(limits.max_size)));
                }
                (Ok(data), Progress::Held(received)) => received.push(data),
                (Ok(data), Progress::Discarded(ends, len)) => {
                    ends.push(&data);
                    *len += data.len();
                }
                (Err(frame), Progress::Held(received)) => {
                    if let Ok(trailers) = frame.into_trailers() {
                        received.push_trailers(trailers);
                    }
                }
                _ => {}
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// A body limit outside the layer shows itself as an error of the body.
#[cold]
fn broken(error: &(dyn std::error::Error + 'static)) -> RequestError {
    let mut chain = std::iter::successors(Some(error), |error| error.source());
    if chain.any(|error| error.is::<LengthLimitError>()) {
        RequestError::TooLargeOutside
    } else {
        RequestError::BrokenBody
    }
}

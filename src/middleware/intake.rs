//! Receives a request body, within the limits on its size and time.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_LENGTH};
use http_body::Body;
use http_body_util::LengthLimitError;
use tokio::time::Sleep;
use tower::BoxError;

use super::{
    RequestBody,
    received::Received,
    uploads::{Upload, Uploads},
};
use crate::{policy::BodyLimits, refusal::Fault};

/// Frames taken in one poll, so that a body which is always ready cannot keep its thread.
const FRAMES_PER_POLL: usize = 8192;

pub(super) struct Intake<B> {
    source: B,
    /// `None` for a body that the layer does not read.
    received: Option<Received>,
    /// Only a body that has to be waited for pays for a timer and a place among the uploads.
    stall: Option<Box<Stall>>,
}

struct Stall {
    upload: Upload,
    /// `None` outside a tokio runtime.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<B> Intake<B> {
    #[inline]
    pub(super) fn new(source: B) -> Self {
        Self {
            source,
            received: None,
            stall: None,
        }
    }

    #[inline]
    pub(super) fn received(&self) -> Option<&Received> {
        self.received.as_ref()
    }

    #[inline]
    pub(super) fn into_body(self) -> RequestBody<B> {
        match self.received {
            Some(received) => RequestBody::replayed(received),
            None => RequestBody::untouched(self.source),
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Intake<B> {
    /// Takes what has arrived. No task is woken for the rest until [`poll_rest`](Self::poll_rest).
    #[inline]
    pub(super) fn start(
        &mut self,
        headers: &HeaderMap,
        limits: &BodyLimits,
    ) -> Result<Poll<()>, Fault> {
        // Before any poll, since that is what makes hyper send `100 Continue`.
        let hint = self.source.size_hint();
        let declared = hint
            .exact()
            .or_else(|| headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok());
        if declared.unwrap_or(hint.lower()) > limits.max_size as u64 {
            return Err(Fault::TooLarge(limits.max_size));
        }
        Ok(self.poll_frames(&mut Context::from_waker(Waker::noop()), limits)?)
    }

    /// Takes the rest of a body that [`start`](Self::start) did not see the end of.
    pub(super) fn poll_rest(
        &mut self,
        cx: &mut Context<'_>,
        limits: &BodyLimits,
        uploads: &Arc<Uploads>,
        address: u128,
    ) -> Poll<Result<(), Fault>> {
        let outcome = match self.poll_frames(cx, limits) {
            Poll::Pending => Err(ready!(self.poll_patience(cx, limits, uploads, address))),
            Poll::Ready(outcome) => outcome,
        };
        self.stall = None;
        Poll::Ready(outcome)
    }

    #[inline]
    fn poll_frames(
        &mut self,
        cx: &mut Context<'_>,
        limits: &BodyLimits,
    ) -> Poll<Result<(), Fault>> {
        let received = self.received.get_or_insert_default();
        for _ in 0..FRAMES_PER_POLL {
            if self.source.is_end_stream() {
                return Poll::Ready(Ok(()));
            }
            let Some(frame) = ready!(Pin::new(&mut self.source).poll_frame(cx)) else {
                return Poll::Ready(Ok(()));
            };
            match frame.map_err(|error| broken(&*error.into()))?.into_data() {
                Ok(data) if data.len() > limits.max_size - received.len() => {
                    return Poll::Ready(Err(Fault::TooLarge(limits.max_size)));
                }
                Ok(data) => received.push(data),
                Err(frame) => frame
                    .into_trailers()
                    .into_iter()
                    .for_each(|trailers| received.push_trailers(trailers)),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Is ready when the body may be waited for no longer.
    fn poll_patience(
        &mut self,
        cx: &mut Context<'_>,
        limits: &BodyLimits,
        uploads: &Arc<Uploads>,
        address: u128,
    ) -> Poll<Fault> {
        let stall = self.stall.get_or_insert_with(|| {
            let deadline = tokio::runtime::Handle::try_current()
                .ok()
                .map(|_| Box::pin(tokio::time::sleep(limits.timeout)));
            Box::new(Stall {
                upload: Upload::new(uploads, address),
                deadline,
            })
        });
        if let Err(fault) = stall
            .upload
            .hold(self.received.as_ref().map_or(0, Received::len), limits)
        {
            return Poll::Ready(fault);
        }
        let deadline = stall
            .deadline
            .as_mut()
            .map_or(Poll::Pending, |deadline| deadline.as_mut().poll(cx));
        deadline.map(|()| Fault::TooSlow(limits.timeout))
    }
}

/// A body limit outside the layer shows itself as an error of the body.
#[cold]
fn broken(error: &(dyn std::error::Error + 'static)) -> Fault {
    let mut chain = std::iter::successors(Some(error), |error| error.source());
    if chain.any(|error| error.is::<LengthLimitError>()) {
        Fault::TooLargeOutside
    } else {
        Fault::BrokenBody
    }
}

//! Request bodies in frames.

use std::{
    collections::VecDeque,
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use axum::body::Body;
use bytes::Bytes;
use http_body::Frame;

/// Cuts `bytes` into frames whose sizes take turns. A size of 0 is an empty frame after a pause.
pub(crate) fn in_frames(bytes: impl Into<Bytes>, sizes: &[usize]) -> Body {
    let mut sizes = VecDeque::from(sizes.to_vec());
    if sizes.iter().all(|&size| size == 0) {
        sizes.push_back(usize::MAX);
    }
    Body::new(Frames {
        rest: bytes.into(),
        sizes,
        paused: false,
    })
}

struct Frames {
    rest: Bytes,
    sizes: VecDeque<usize>,
    paused: bool,
}

impl http_body::Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.rest.is_empty() {
            return Poll::Ready(None);
        }
        let size = self.sizes[0].min(self.rest.len());
        self.paused = size == 0 && !self.paused;
        if self.paused {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.sizes.rotate_left(1);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(size)))))
    }
}

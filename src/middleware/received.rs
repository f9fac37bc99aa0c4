//! The frames of a body, held until it is forwarded.

use std::{collections::VecDeque, mem::take, sync::OnceLock};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;

use crate::jsonrpc::{Depth, Messages, Unreadable};

/// A smaller frame is copied: it could keep a much larger read buffer alive, and needs a slot too.
const WORTH_KEEPING: usize = 4096;

#[derive(Default)]
pub(super) struct Received {
    first: Bytes,
    /// Most bodies are one frame, and allocate nothing.
    more: Option<Box<More>>,
}

#[derive(Default)]
struct More {
    frames: VecDeque<Bytes>,
    /// Small frames, which come after `frames`.
    tail: Vec<u8>,
    len: usize,
    /// The whole body in one piece, if it had to be read past its first frame.
    joined: OnceLock<Vec<u8>>,
    trailers: Option<HeaderMap>,
}

impl Received {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.first.len() + self.more.as_ref().map_or(0, |more| more.len)
    }

    pub(super) fn has_trailers(&self) -> bool {
        self.more
            .as_ref()
            .is_some_and(|more| more.trailers.is_some())
    }

    #[inline]
    pub(super) fn push(&mut self, data: Bytes) {
        if self.first.is_empty() {
            self.first = data;
            return;
        }
        let more = self.more.get_or_insert_default();
        more.len += data.len();
        if data.len() < WORTH_KEEPING {
            return more.tail.extend_from_slice(&data);
        }
        if !more.tail.is_empty() {
            more.frames.push_back(take(&mut more.tail).into());
        }
        more.frames.push_back(data);
    }

    pub(super) fn push_trailers(&mut self, trailers: HeaderMap) {
        self.more
            .get_or_insert_default()
            .trailers
            .get_or_insert_default()
            .extend(trailers);
    }

    /// Reads the first frame and, failing that, the whole.
    #[inline]
    pub(super) fn read<'a>(
        &'a self,
        messages: &mut Messages<'a>,
        depth: Depth<'_>,
        max_batch: usize,
    ) -> Result<(), Unreadable> {
        let whole: &[u8] = match self.more.as_deref().filter(|more| more.len > 0) {
            None => &self.first,
            Some(_) if messages.read_start(&self.first, depth) => return Ok(()),
            Some(more) => more.joined.get_or_init(|| {
                let mut whole = Vec::with_capacity(self.len());
                whole.extend_from_slice(&self.first);
                more.frames
                    .iter()
                    .for_each(|frame| whole.extend_from_slice(frame));
                whole.extend_from_slice(&more.tail);
                whole
            }),
        };
        messages.read(whole, depth, max_batch)
    }

    /// Keeps one copy of a body that was joined.
    #[inline]
    pub(super) fn compact(&mut self) {
        if let Some(more) = &mut self.more
            && let Some(whole) = more.joined.take()
        {
            self.first = whole.into();
            **more = More {
                trailers: more.trailers.take(),
                ..More::default()
            };
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Frame<Bytes>> {
        if !self.first.is_empty() {
            return Some(Frame::data(take(&mut self.first)));
        }
        let more = self.more.as_mut()?;
        if more.len == 0 {
            return more.trailers.take().map(Frame::trailers);
        }
        let data = more
            .frames
            .pop_front()
            .unwrap_or_else(|| take(&mut more.tail).into());
        more.len -= data.len();
        Some(Frame::data(data))
    }
}

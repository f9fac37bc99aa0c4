//! The frames of a body, held until it is forwarded.

use std::{collections::VecDeque, mem::take, sync::OnceLock};

use bytes::Bytes;
use http::HeaderMap;

use super::Ends;
use crate::jsonrpc::{Depth, ENDS, Message, Messages};

/// A smaller frame is copied: it could keep a much larger read buffer alive, and needs a slot too.
const WORTH_KEEPING: usize = 4096;

#[derive(Default)]
pub(crate) struct Received {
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
    ends: OnceLock<Ends>,
    trailers: Option<HeaderMap>,
}

/// A body's id, kept for after the body has been forwarded.
pub(crate) enum KeptId {
    /// The body's only frame, which is cheaper to share than to read.
    InFrame(Received),
    Read(Option<Box<str>>),
}

impl KeptId {
    pub(crate) fn get(&self) -> Option<&str> {
        match self {
            Self::InFrame(body) => body.id(),
            Self::Read(id) => id.as_deref(),
        }
    }
}

impl Received {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.first.len() + self.more.as_ref().map_or(0, |more| more.len)
    }

    #[inline]
    pub(crate) fn has_trailers(&self) -> bool {
        self.more
            .as_ref()
            .is_some_and(|more| more.trailers.is_some())
    }

    #[inline]
    pub(crate) fn push(&mut self, data: Bytes) {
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

    pub(crate) fn push_trailers(&mut self, trailers: HeaderMap) {
        self.more
            .get_or_insert_default()
            .trailers
            .get_or_insert_default()
            .extend(trailers);
    }

    /// The frames of data, in their order.
    pub(super) fn frames(&self) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        let more = self.more.iter().flat_map(|more| {
            let frames = more.frames.iter().map(|frame| &**frame);
            frames.chain([&*more.tail])
        });
        [&*self.first].into_iter().chain(more)
    }

    /// Reads the first bytes, and says whether the rest has nothing to add.
    #[inline]
    pub(crate) fn read_start<'a>(&'a self, messages: &mut Messages<'a>, depth: Depth<'_>) -> bool {
        messages.read_start(&self.first[..self.first.len().min(ENDS)], depth)
    }

    /// The body in one piece. It must be complete.
    #[inline]
    pub(crate) fn whole(&self) -> &[u8] {
        let join = || {
            let mut whole = Vec::with_capacity(self.len());
            self.frames()
                .for_each(|frame| whole.extend_from_slice(frame));
            whole
        };
        match self.more.as_deref() {
            Some(more) if more.len > 0 => more.joined.get_or_init(join),
            _ => &self.first,
        }
    }

    /// The first and the last bytes. The body must be complete.
    #[inline]
    pub(crate) fn ends(&self) -> (&[u8], &[u8]) {
        match self.more.as_deref() {
            Some(more) if more.len > 0 => more.ends.get_or_init(|| Ends::of(self.frames())).both(),
            _ => {
                let kept = self.first.len().min(ENDS);
                (&self.first[..kept], &self.first[self.first.len() - kept..])
            }
        }
    }

    /// The id of a single message, as JSON, if the body's ends show it.
    pub(crate) fn id(&self) -> Option<&str> {
        let mut messages = Messages::default();
        if self.read_start(&mut messages, Depth::Id) {
            return messages.list.first()?.id();
        }
        let (start, end) = self.ends();
        Message::from_ends(start, end).id()
    }

    #[inline]
    pub(crate) fn keep_id(&self) -> KeptId {
        match self.more {
            Some(_) => KeptId::Read(self.id().map(Box::from)),
            None => KeptId::InFrame(Self {
                first: self.first.clone(),
                more: None,
            }),
        }
    }

    /// Keeps one copy of a body that was joined.
    #[inline]
    pub(crate) fn compact(&mut self) {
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
    pub(crate) fn pop_data(&mut self) -> Option<Bytes> {
        if !self.first.is_empty() {
            return Some(take(&mut self.first));
        }
        let more = self.more.as_mut().filter(|more| more.len > 0)?;
        let data = more
            .frames
            .pop_front()
            .unwrap_or_else(|| take(&mut more.tail).into());
        more.len -= data.len();
        Some(data)
    }

    pub(crate) fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.more.as_mut()?.trailers.take()
    }
}

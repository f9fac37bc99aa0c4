//! Watches the response go by, to see how the permit's call ends.

use std::ops::ControlFlow::{self, Break, Continue};

use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE},
    response::Parts,
};

use super::Permit;
use crate::{
    engine::{call::Call, context::EVENT_STREAM, settlement::End},
    headers::Transport,
    jsonrpc::{Ending, EventId, ResponseReader},
};

#[derive(Default)]
pub(super) struct ResponseWatch {
    /// Whether the body is needed, to see how the call or resumed ones end.
    is_wanted: bool,
    /// `None` while the body is not read, or once nothing in it matters any more.
    format: Option<Format>,
    /// Whether the body has brought all the call's answers, so that nothing is left to settle.
    pub(super) is_answered: bool,
    /// `None` until bytes have come that leave more to be read.
    reader: Option<Box<ResponseReader>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Json,
    Events,
}

impl Format {
    /// `None` if the body is compressed.
    #[inline]
    fn of(headers: &HeaderMap) -> Option<Self> {
        let mut format = None;
        for (name, line) in headers {
            match *name {
                CONTENT_ENCODING if !matches!(line.as_bytes(), b"" | b"identity") => return None,
                CONTENT_TYPE if format.is_none() => {
                    let media = line.as_bytes().get(..EVENT_STREAM.len());
                    let is_events = media.is_some_and(|it| it.eq_ignore_ascii_case(EVENT_STREAM));
                    format = Some(if is_events { Self::Events } else { Self::Json });
                }
                _ => {}
            }
        }
        format.or(Some(Self::Json))
    }
}

impl ResponseWatch {
    /// The latest events' ids, by which a client can resume the stream.
    pub(super) fn event_ids(&self) -> &[EventId] {
        self.reader
            .as_deref()
            .map_or(&[], ResponseReader::event_ids)
    }
}

impl Permit {
    /// Has the response's body read. A compressed one would hide its cost.
    #[inline]
    pub(in crate::engine) fn read_response(
        &mut self,
        request: &mut HeaderMap,
        transport: Transport,
    ) {
        self.response.is_wanted = true;
        if transport.has_accept_encoding {
            request.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
    }

    /// Says whether the permit must be kept until the response's body ends.
    #[inline]
    pub(crate) fn see_head(&mut self, response: &mut Parts) -> bool {
        if let Some(extras) = &mut self.extras {
            if let Some(fields) = extras.fields.take() {
                fields.add_to(&mut response.headers);
            }
            if response.status.is_success() {
                extras.cancelled_calls.iter().for_each(|call| call.stop());
            }
        }
        if response.status.is_server_error() {
            self.finish(End::ServerFailure);
        } else if response.status.is_client_error() {
            self.finish(End::Error);
        } else if self.response.is_wanted && response.status == StatusCode::OK {
            self.response.format = Format::of(&response.headers);
            if let (None, Some(call)) = (self.response.format, &self.call) {
                call.ignore_reports(
                    "the response is compressed although `Accept-Encoding` did not allow that",
                );
            }
        }
        self.slots.is_some() || self.call.is_some() || self.response.format.is_some()
    }

    /// Settles each call that these bytes end, before the client can see them.
    pub(crate) fn see_data(&mut self, data: &[u8]) {
        let Some(format) = self.response.format.filter(|_| !data.is_empty()) else {
            return;
        };
        // Most responses are one frame, and their reader is never boxed.
        let (mut kept, mut new) = (self.response.reader.take(), None);
        let reader = match kept.as_deref_mut() {
            Some(reader) => reader,
            None => new.insert(ResponseReader::new(format == Format::Events)),
        };
        let flow = reader.feed(
            data,
            #[inline(always)]
            |ending| self.see_ending(&ending),
        );
        match flow {
            Break(()) => self.response.format = None,
            Continue(()) => self.response.reader = kept.or_else(|| new.map(Box::new)),
        }
    }

    /// Breaks once nothing in the rest of the body matters.
    #[inline(always)]
    fn see_ending(&mut self, ending: &Ending<'_>) -> ControlFlow<()> {
        if let Some(call) = &mut self.call {
            self.response.is_answered |= Call::answer(&mut call.0, ending);
        }
        let resumed = self.extras.as_ref().map_or(&[][..], |it| &it.resumed_calls);
        for call in resumed {
            call.answer_elsewhere(ending);
        }
        match self.response.is_answered && resumed.is_empty() {
            true => Break(()),
            false => Continue(()),
        }
    }

    /// The response's body has ended, or has broken off. Nothing but dropping the permit follows.
    #[inline]
    pub(crate) fn see_end(&mut self, is_broken: bool) {
        if let (Some(call), Some(format)) = (&self.call, self.response.format)
            && !call.is_answered()
        {
            self.end_unanswered(format, call.has_session(), is_broken);
        }
    }

    #[cold]
    fn end_unanswered(&mut self, format: Format, has_session: bool, is_broken: bool) {
        let is_resumable = !self.response.event_ids().is_empty();
        let is_empty = self.response.reader.is_none();
        match (is_resumable, has_session) {
            // The server has most likely died, and its slots must not stay taken.
            (true, true) if is_broken => {
                self.slots = None;
                self.await_resumption(End::ServerFailure);
            }
            // The server may close a stream while the tool runs, for the client to resume it.
            (true, true) => self.await_resumption(End::Unknown),
            (true, false) if !is_broken => {}
            _ if is_broken || is_empty || format == Format::Events => {
                self.finish(End::ServerFailure)
            }
            _ => {}
        }
    }
}

//! Reads how a response ended as it streams past, in bounded memory.

mod events;
mod scanner;
mod short;
mod tokens;

use std::{
    mem::{replace, take},
    ops::ControlFlow::{self, Continue},
};

pub(crate) use self::events::EventId;
use self::{
    events::{EventStream, Part},
    scanner::Scanner,
    short::ShortResponse,
};

/// Reads the body of one HTTP response, in pieces that may be cut anywhere.
#[derive(Debug)]
pub(crate) struct ResponseReader {
    /// `None` if the body is plain JSON.
    events: Option<EventStream>,
    document: Document,
    /// `None` until a document cannot be read in one go.
    scanner: Option<Box<Scanner>>,
}

/// How far the reader is with the body's JSON, or with that of the current event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Document {
    Unread,
    BeingScanned,
    ReadInOneGo,
}

impl ResponseReader {
    #[inline]
    pub(crate) fn new(is_event_stream: bool) -> Self {
        Self {
            events: is_event_stream.then(EventStream::default),
            document: Document::Unread,
            scanner: None,
        }
    }

    /// The latest events' ids, by which a client can resume the stream.
    pub(crate) fn event_ids(&self) -> &[EventId] {
        self.events.as_ref().map_or(&[], |events| &events.ids)
    }

    /// Calls `on_ending` for each JSON-RPC response whose last byte is in `bytes`. Once that breaks,
    /// the reader must not be fed again.
    #[inline(always)]
    pub(crate) fn feed(
        &mut self,
        mut bytes: &[u8],
        mut on_ending: impl FnMut(Ending<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        while !bytes.is_empty() {
            let is_in_data = self
                .events
                .as_mut()
                .is_none_or(|events| events.enter_data(&mut bytes));
            if is_in_data
                && self.document == Document::Unread
                && let Some(ending) =
                    ShortResponse::default().take(&mut bytes, self.events.is_some())
            {
                self.document = Document::ReadInOneGo;
                on_ending(ending)?;
            } else {
                bytes = self.scan(bytes, &mut on_ending)?;
            }
        }
        Continue(())
    }

    /// Reads all the bytes, or in an event stream up to the next line of data, and gives the rest.
    #[inline(never)]
    fn scan<'a>(
        &mut self,
        mut bytes: &'a [u8],
        on_ending: &mut dyn FnMut(Ending<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<(), &'a [u8]> {
        loop {
            let part = match &mut self.events {
                Some(events) => events.take_part(&mut bytes),
                None => Part::Data(take(&mut bytes)),
            };
            match (part, self.document) {
                (Part::EndOfEvent, _) => self.document = Document::Unread,
                (Part::Other, _) | (_, Document::ReadInOneGo) => {}
                // A stream that can be resumed begins with an event of no data, which needs no scanner.
                (Part::Data(b"\n" | b"\r"), Document::Unread) => {}
                (Part::Data(json), _) => self.scan_data(json, on_ending)?,
            }
            if matches!(bytes, [] | [b'd', ..]) {
                return Continue(bytes);
            }
        }
    }

    #[inline(never)]
    fn scan_data(
        &mut self,
        json: &[u8],
        on_ending: &mut dyn FnMut(Ending<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let scanner = self.scanner.get_or_insert_default();
        if replace(&mut self.document, Document::BeingScanned) == Document::Unread {
            scanner.restart();
        }
        let mut flow = Continue(());
        scanner.feed(json, &mut |ending| flow = on_ending(ending));
        flow
    }
}

/// A complete JSON-RPC response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending<'a> {
    /// The id as it was written. `None` if it is missing, too long, or no string or number.
    pub(crate) id: Option<&'a [u8]>,
    pub(crate) kind: EndingKind,
    /// The members of `result._meta["mcp-rate-limit/cost"]`. A report that is no object gives one
    /// `("", None)`.
    pub(crate) costs: &'a [Cost<'a>],
}

/// The name of a rule, and its units rounded up. Those are `None` if they are negative or no number.
type Cost<'a> = (&'a [u8], Option<u64>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndingKind {
    Success,
    /// A result with `"isError": true`.
    ToolError,
    Error {
        code: Option<i64>,
    },
}

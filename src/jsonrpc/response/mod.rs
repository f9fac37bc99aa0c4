//! Reads how a response ended as it streams past, in bounded memory.

mod events;
mod scanner;
mod tokens;
mod usual;

pub(crate) use self::usual::UsualResult;
use self::{events::EventStream, scanner::Scanner};

/// Reads the body of one HTTP response, in pieces that may be cut anywhere.
#[derive(Debug)]
pub(crate) struct ResponseReader {
    /// `None` if the body is plain JSON.
    events: Option<EventStream>,
    scanner: Scanner,
}

impl ResponseReader {
    pub(crate) fn new(is_event_stream: bool) -> Self {
        Self {
            events: is_event_stream.then(EventStream::default),
            scanner: Scanner::default(),
        }
    }

    /// The latest events' ids, by which a client can resume the stream.
    pub(crate) fn event_ids(&self) -> impl Iterator<Item = &[u8]> {
        self.events
            .iter()
            .flat_map(|events| &events.ids)
            .map(Vec::as_slice)
    }

    /// Calls `on_ending` for each JSON-RPC response whose last byte is in `bytes`.
    pub(crate) fn feed(&mut self, bytes: &[u8], on_ending: &mut dyn FnMut(Ending<'_>)) {
        match &mut self.events {
            Some(events) => events.feed(bytes, &mut self.scanner, on_ending),
            None => self.scanner.feed(bytes, on_ending),
        }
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

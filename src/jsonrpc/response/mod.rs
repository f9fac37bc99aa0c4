//! Reads how a response ended as it streams past, in bounded memory.

mod events;
mod scanner;
mod tokens;

use smallvec::SmallVec;

use self::{events::EventStream, scanner::Scanner};

/// Reads the body of one HTTP response, in pieces that may be cut anywhere.
#[derive(Debug)]
pub(crate) struct ResponseReader {
    /// `None` if the body is plain JSON.
    events: Option<EventStream>,
    scanner: Scanner,
}

impl ResponseReader {
    #[inline]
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
    report: &'a CostReport,
}

impl Ending<'_> {
    /// The members of `result._meta["mcp-rate-limit/cost"]`: the name of a rule, and its units
    /// rounded up. The units are `None` if they are negative or no number. A report that is no
    /// object gives one `("", None)`.
    #[inline]
    pub(crate) fn costs(&self) -> impl Iterator<Item = (&[u8], Option<u64>)> {
        self.report.0.iter().map(|(name, units)| (&**name, *units))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndingKind {
    Success,
    /// A result with `"isError": true`.
    ToolError,
    Error {
        code: Option<i64>,
    },
}

/// The rules' names and the units that one result reports. The usual report needs no allocation.
#[derive(Debug, Default)]
struct CostReport(SmallVec<[(RuleName, Option<u64>); 2]>);

type RuleName = SmallVec<[u8; 24]>;

impl CostReport {
    /// Members beyond these are ignored.
    const MOST_COSTS: usize = 256;

    /// Adds a rule whose units are yet to be read, and says whether there was room for it.
    #[inline]
    fn add_rule(&mut self, name: &[u8]) -> bool {
        let has_room = self.0.len() < Self::MOST_COSTS;
        if has_room {
            // No rule has so long a name.
            let name = if name.len() > 256 { &[] } else { name };
            self.0.push(Default::default());
            if let Some((own, _)) = self.0.last_mut() {
                own.extend(name.iter().copied());
            }
        }
        has_room
    }

    #[inline]
    fn set_last_units(&mut self, units: Option<u64>) {
        if let Some((_, last)) = self.0.last_mut() {
            *last = units;
        }
    }
}

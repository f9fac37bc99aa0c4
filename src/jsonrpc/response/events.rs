//! Takes the data out of server-sent events, without holding a line or an event.
//!
//! The parsers on crates.io hold each event whole, and a result can be hundreds of megabytes.

use std::mem::take;

use ahash::RandomState;
use smallvec::SmallVec;
use thin_vec::ThinVec;

use crate::jsonrpc::{
    cursor::{BYTE_ORDER_MARK, Cursor},
    lanes::{LANES, is_byte},
};

const DATA: &[u8] = b"data:";
/// How much is kept of a line that a piece ends in. It has room for an id of 256 bytes.
const LINE_START: usize = "id: ".len() + 256;
/// A client resumes from the last event that it received, which is seldom far behind.
const IDS_KEPT: usize = 32;

/// A hash of an event's id. A client that could forge one knows the real ids anyway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EventId(u64);

impl EventId {
    #[inline]
    pub(crate) fn new(id: &[u8]) -> Self {
        Self(RandomState::with_seeds(0, 0, 0, 0).hash_one(id))
    }
}

#[derive(Debug, Default)]
pub(super) struct EventStream {
    line: Line,
    /// What earlier pieces held of a line that is [`Line::Unknown`].
    line_start: ThinVec<u8>,
    /// Whether the last piece ended in CR, so that an LF which follows ends no further line.
    is_after_cr: bool,
    /// Whether the event has a type other than `message`. Clients ignore such events.
    is_other_event: bool,
    /// The latest events' ids, oldest first.
    pub(super) ids: SmallVec<[EventId; 2]>,
}

/// The current line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Unknown,
    Data,
    Ignored,
}

/// What a line holds, or as much of one as a piece has.
pub(super) enum Part<'a> {
    /// It includes the line's end, which in JSON is white space.
    Data(&'a [u8]),
    EndOfEvent,
    Other,
}

impl EventStream {
    /// Takes the usual start of an event, if that comes next. Says whether `bytes` now start with data.
    #[inline(always)]
    pub(super) fn enter_data(&mut self, bytes: &mut &[u8]) -> bool {
        if self.is_at_line_start() && !self.is_other_event {
            let mut cursor = Cursor::new(bytes);
            _ = cursor.eat(b"event: message\n") || cursor.eat(b"event: message\r\n");
            if cursor.eat(b"data: ") {
                (*bytes, self.line, self.is_after_cr) = (cursor.rest(), Line::Data, false);
            }
        }
        self.line == Line::Data
    }

    #[inline(always)]
    fn is_at_line_start(&self) -> bool {
        self.line == Line::Unknown && self.line_start.is_empty()
    }

    /// Takes at most one line, and at least one byte if there is one.
    #[inline(always)]
    pub(super) fn take_part<'a>(&mut self, bytes: &mut &'a [u8]) -> Part<'a> {
        if take(&mut self.is_after_cr)
            && let [b'\n', rest @ ..] = *bytes
        {
            *bytes = rest;
            return Part::Other;
        }
        let end = find_line_end(bytes);
        let text;
        (text, *bytes) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
        let part = match self.line {
            _ if self.is_at_line_start() && end.is_some() => self.read_line(text),
            Line::Unknown => self.read_cut_line(text, end.is_some()),
            Line::Data => Part::Data(text),
            Line::Ignored => Part::Other,
        };
        if let Some(end) = end {
            (self.line, self.is_after_cr) = (Line::Unknown, text[end] == b'\r');
        }
        part
    }

    /// Reads a line, or enough of its start.
    #[inline(always)]
    fn read_line<'a>(&mut self, line: &'a [u8]) -> Part<'a> {
        self.line = Line::Ignored;
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        if let Some(data) = line.strip_prefix(DATA).filter(|_| !self.is_other_event) {
            self.line = Line::Data;
            return Part::Data(data);
        }
        let ([line @ .., b'\r' | b'\n'] | line) = line;
        if line.is_empty() {
            self.is_other_event = false;
            return Part::EndOfEvent;
        }
        if let Some(kind) = line.strip_prefix(b"event:") {
            let kind = kind.strip_prefix(b" ").unwrap_or(kind);
            self.is_other_event = !(kind == b"message" || kind.is_empty());
        } else if let Some(id @ [_, ..]) = line.strip_prefix(b"id:").map(<[u8]>::trim_ascii_start) {
            if self.ids.len() == IDS_KEPT {
                self.ids.remove(0);
            }
            self.ids.push(EventId::new(id));
        }
        Part::Other
    }

    /// Collects the start of a line that comes in several pieces, and reads it once it has enough.
    #[cold]
    fn read_cut_line<'a>(&mut self, mut text: &'a [u8], has_ended: bool) -> Part<'a> {
        let has_enough = |start: &[u8]| {
            start.len() == LINE_START
                || start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start) == DATA
        };
        while !has_enough(&self.line_start) {
            match text.split_off_first() {
                Some(&byte) => self.line_start.push(byte),
                None if has_ended => break,
                None => return Part::Other,
            }
        }
        let start = take(&mut self.line_start);
        match self.read_line(&start) {
            Part::Data(_) => Part::Data(text),
            Part::EndOfEvent => Part::EndOfEvent,
            Part::Other => Part::Other,
        }
    }
}

/// Most lines but those of data are over before `memchr` has started.
#[inline(always)]
fn find_line_end(bytes: &[u8]) -> Option<usize> {
    let mark_ends = |start: &[u8; LANES]| is_byte(start, 0, b'\r') | is_byte(start, 0, b'\n');
    match bytes
        .first_chunk()
        .map(|start| mark_ends(start).move_mask())
    {
        None | Some(0) => memchr::memchr2(b'\r', b'\n', bytes),
        Some(marks) => Some(marks.trailing_zeros() as usize),
    }
}

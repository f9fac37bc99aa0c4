//! What the two ends of a body show, when its middle is not kept.

use super::{Depth, Message, cursor::Cursor};

/// How many bytes are kept at each end of a body.
pub(crate) const ENDS: usize = 2048;

impl<'a> Message<'a> {
    /// Reads the members that lie within the first or the last bytes of a body. Of a batch, it
    /// reads the start of the first message, and gives no id.
    pub(crate) fn from_ends(start: &'a [u8], end: &'a [u8]) -> Self {
        let mut message = Self::REQUEST;
        let mut cursor = Cursor::at_start_of_body(start);
        cursor.peek();
        let is_batch = cursor.eat(b"[");
        let is_object = cursor.peek() == Some(b'{');
        // An error is expected where `start` breaks off, and what was read until then stays.
        let is_whole = message.read(&mut cursor, Depth::Names(None), false).is_ok();
        if is_batch {
            message.hide_id();
        } else if is_object && !is_whole {
            message.merge(Self::from_end(end));
        }
        message
    }

    /// Reads what the first bytes of a body show of its method and its tool.
    pub(crate) fn from_start(start: &'a [u8]) -> Self {
        let mut cursor = Cursor::new(start);
        // Most clients name the tool before its arguments, which then need no reading.
        if let Some(mut call) = Self::from_usual_opening(&mut cursor)
            && cursor.eat(br#""params":{"name":"#)
            && call.read_name(&mut cursor).is_ok()
        {
            return call;
        }
        Self::from_ends(start, &[])
    }

    fn from_end(end: &'a [u8]) -> Self {
        let mut message = Self::REQUEST;
        let (own, nested) = last_members(end);
        if let Some(members) = own {
            _ = message.read_members(&mut Cursor::new(members), Depth::Names(None), false);
        }
        // The only large member of a request is `params`.
        if let Some(members) = nested {
            _ = message.read_named_params(&mut Cursor::new(members), None);
        }
        message
    }
}

/// Whether the ends of a body show a `params.task`.
pub(crate) fn ends_show_task(start: &[u8], end: &[u8]) -> bool {
    Message::from_ends(start, end).has_task
}

/// Walks back from the end of an object. Gives the text from the first of its own members that is
/// whole, and from the first whole member of the value that is cut off before that.
fn last_members(end: &[u8]) -> (Option<&[u8]>, Option<&[u8]>) {
    let (mut own, mut nested) = (None, None);
    if !end.trim_ascii_end().ends_with(b"}") {
        return (own, nested);
    }
    let (mut before, mut depth) = (end, 0_usize);
    while let [rest @ .., byte] = before {
        let after = &end[before.len()..];
        before = rest;
        match (byte, depth) {
            (b'"', _) => match before_string(before) {
                Some(rest) => before = rest,
                None => break,
            },
            (b'{' | b'[', ..=1) => return (Some(after), None),
            (b'{' | b'[', _) => depth -= 1,
            (b'}' | b']', _) => depth += 1,
            (b',', 1) => (own, nested) = (Some(after), None),
            (b',', 2) => nested = Some(after),
            _ => {}
        }
    }
    (own, nested)
}

/// Given JSON up to the closing quote of a string, gives what precedes its opening quote.
fn before_string(json: &[u8]) -> Option<&[u8]> {
    // A quote inside a string always follows a backslash, and an opening quote never does.
    memchr::memrchr_iter(b'"', json)
        .map(|quote| &json[..quote])
        .find(|before| before.last().is_some_and(|&byte| byte != b'\\'))
}

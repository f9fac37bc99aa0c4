//! Reads a short response in one go, if it has come whole and is written as servers write it: on one
//! line, with at most a space after each colon and comma.
//!
//! That needs no state and no copy. Anything else is left to the [`Scanner`](super::scanner::Scanner).

use super::{
    Cost, Ending, EndingKind,
    tokens::{LONGEST_TOKEN, Tokenizer},
};
use crate::jsonrpc::{cursor::Cursor, number, strings::skip_short_string, syntax::skip_value};

#[derive(Default)]
pub(super) struct ShortResponse<'a> {
    id: Option<&'a [u8]>,
    /// `None` until the message has a result or an error.
    kind: Option<EndingKind>,
    costs: [Cost<'a>; 2],
    cost_count: usize,
    /// Whether a member was skipped unread. Only such a member can hold a line break.
    has_skipped: bool,
}

impl<'a> ShortResponse<'a> {
    /// Takes such a response off the start of `bytes`, if there is one.
    #[inline(always)]
    pub(super) fn take(&mut self, bytes: &mut &'a [u8], is_event: bool) -> Option<Ending<'_>> {
        // A longer one could take long to turn out unusual, and would then be read twice.
        if bytes.len() > LONGEST_TOKEN {
            return None;
        }
        let mut cursor = Cursor::new(bytes);
        read_object(&mut cursor, |cursor| self.read_message_member(cursor))?;
        let kind = self.kind?;
        // In an event, a later line need not be data.
        let json = &bytes[..bytes.len() - cursor.rest().len()];
        if is_event && self.has_skipped && memchr::memchr2(b'\r', b'\n', json).is_some() {
            return None;
        }
        *bytes = cursor.rest();
        Some(Ending {
            id: self.id,
            kind,
            costs: &self.costs[..self.cost_count],
        })
    }

    #[inline(always)]
    fn read_message_member(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        cursor.eat(br#""jsonrpc":"2.0","#);
        if eat_spaced(cursor, br#""id":"#) {
            self.id = Some(cursor.digits().or_else(|| take_string(cursor))?);
            Some(())
        } else if self.kind.is_none() && eat_spaced(cursor, br#""result":"#) {
            self.kind = Some(EndingKind::Success);
            read_object(cursor, |cursor| self.read_result_member(cursor))
        } else if self.kind.is_none() && eat_spaced(cursor, br#""error":"#) {
            self.kind = Some(EndingKind::Error { code: None });
            read_object(cursor, |cursor| self.read_error_member(cursor))
        } else {
            take_spaced(cursor, br#""jsonrpc":"#)?;
            cursor.take(br#""2.0""#)
        }
    }

    #[inline(always)]
    fn read_error_member(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        if !eat_spaced(cursor, br#""code":"#) {
            return self.skip_member(cursor);
        }
        let code = number::parse(cursor.number()?);
        self.kind = Some(EndingKind::Error { code });
        Some(())
    }

    #[inline(always)]
    fn read_result_member(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        if let Some(rest) = skip_text_content(cursor.rest()) {
            *cursor = Cursor::new(rest);
            Some(())
        } else if eat_spaced(cursor, br#""_meta":"#) {
            read_object(cursor, |cursor| {
                match eat_spaced(cursor, br#""mcp-rate-limit/cost":"#) {
                    true => self.read_costs(cursor),
                    false => self.skip_member(cursor),
                }
            })
        } else if eat_spaced(cursor, br#""isError":"#) {
            if cursor.eat(b"false") {
                return Some(());
            }
            self.kind = Some(EndingKind::ToolError);
            cursor.take(b"true")
        } else if cursor.eat(br#""resultType":"complete""#) {
            Some(())
        } else {
            self.skip_member(cursor)
        }
    }

    #[inline(always)]
    fn read_costs(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        read_object(cursor, |cursor| {
            let rule = take_key(cursor)?;
            *self.costs.get_mut(self.cost_count)? = (rule, number::units(cursor.digits()?));
            self.cost_count += 1;
            Some(())
        })
    }

    #[inline(always)]
    fn skip_member(&mut self, cursor: &mut Cursor<'_>) -> Option<()> {
        self.has_skipped = true;
        after_member(cursor.rest()).map(|rest| *cursor = Cursor::new(rest))
    }
}

/// Takes these bytes if they come next, and a space after them if there is one.
#[inline(always)]
fn eat_spaced<const N: usize>(cursor: &mut Cursor<'_>, bytes: &[u8; N]) -> bool {
    let is_next = cursor.eat(bytes);
    if is_next && let [b' ', rest @ ..] = cursor.rest() {
        *cursor = Cursor::new(rest);
    }
    is_next
}

/// As [`eat_spaced`], for use with `?`.
#[inline(always)]
fn take_spaced<const N: usize>(cursor: &mut Cursor<'_>, bytes: &[u8; N]) -> Option<()> {
    eat_spaced(cursor, bytes).then_some(())
}

/// Reads an object that is not empty. `read_member` must take a whole member.
#[inline(always)]
fn read_object<'a>(
    cursor: &mut Cursor<'a>,
    mut read_member: impl FnMut(&mut Cursor<'a>) -> Option<()>,
) -> Option<()> {
    cursor.take(b"{")?;
    loop {
        read_member(cursor)?;
        if !eat_spaced(cursor, b",") {
            return cursor.take(b"}");
        }
    }
}

/// Takes a key and its colon. `None` if it has an escape, which could spell any key.
#[inline(always)]
fn take_key<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    cursor.take(b"\"")?;
    let key = cursor.plain_text();
    eat_spaced(cursor, br#"":"#).then_some(key)
}

#[inline(always)]
fn take_string<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    cursor.rest().starts_with(b"\"").then_some(())?;
    cursor.value().ok()
}

#[inline(never)]
fn after_member(json: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor::new(json);
    if !eat_spaced(&mut cursor, br#""structuredContent":"#) {
        take_key(&mut cursor)?;
    }
    match cursor.rest() {
        [b'{' | b'[', items @ ..] => Tokenizer::default().skip_containers(items, &mut 1),
        scalar => skip_value(scalar),
    }
}

/// Skips the member `content`, if it is one block of text, as most are.
#[inline(always)]
fn skip_text_content(json: &[u8]) -> Option<&[u8]> {
    let cursor = &mut Cursor::new(json);
    // The SDKs put a block's type first, and a sorted map puts its text first.
    let has_type = cursor.eat(br#""content":[{"type":"text","text""#) || {
        take_spaced(cursor, br#""content":"#)?;
        cursor.take(b"[{")?;
        let has_type = eat_spaced(cursor, br#""type":"#);
        if has_type {
            take_spaced(cursor, br#""text","#)?;
        }
        cursor.take(br#""text""#)?;
        has_type
    };
    let rest = skip_short_string(cursor.rest())?;
    match has_type {
        true => rest.strip_prefix(b"}]"),
        false => rest.strip_prefix(br#","type":"text"}]"#),
    }
}

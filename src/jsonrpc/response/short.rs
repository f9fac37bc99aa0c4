//! Reads a short response in one go, if it has come whole and has no white space, as servers write it.
//!
//! That needs no state and no copy. Anything else is left to the [`Scanner`](super::scanner::Scanner).

use super::{Cost, Ending, EndingKind, tokens::LONGEST_TOKEN};
use crate::jsonrpc::{cursor::Cursor, number, strings::skip_short_string, syntax::skip_value};

#[derive(Default)]
pub(super) struct ShortResponse<'a> {
    id: Option<&'a [u8]>,
    /// `None` until the message has a result or an error.
    kind: Option<EndingKind>,
    costs: [Cost<'a>; 2],
    cost_count: usize,
}

impl<'a> ShortResponse<'a> {
    /// Takes such a response off the start of `bytes`, if there is one.
    #[inline(always)]
    pub(super) fn take(&mut self, bytes: &mut &'a [u8]) -> Option<Ending<'_>> {
        // A longer one could take long to turn out unusual, and would then be read twice.
        if bytes.len() > LONGEST_TOKEN {
            return None;
        }
        let mut cursor = Cursor::new(bytes);
        cursor.take(b"{")?;
        read_members(&mut cursor, |cursor| self.read_message_member(cursor))?;
        let kind = self.kind?;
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
        if cursor.eat(br#""id":"#) {
            self.id = Some(cursor.digits().or_else(|| take_string(cursor))?);
            Some(())
        } else if self.kind.is_some() {
            cursor.take(br#""jsonrpc":"2.0""#)
        } else if cursor.eat(br#""result":{"#) {
            self.kind = Some(EndingKind::Success);
            read_members(cursor, |cursor| self.read_result_member(cursor))
        } else {
            cursor.take(br#""error":{"code":"#)?;
            let code = number::parse(cursor.number()?);
            self.kind = Some(EndingKind::Error { code });
            cursor.take(b",")?;
            // A second code would replace the first.
            read_members(cursor, |cursor| {
                (!cursor.rest().starts_with(br#""code""#)).then_some(())?;
                skip_member(cursor)
            })
        }
    }

    #[inline(always)]
    fn read_result_member(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        if let Some(rest) = skip_text_content(cursor.rest()) {
            *cursor = Cursor::new(rest);
            Some(())
        } else if cursor.eat(br#""_meta":{"#) {
            read_members(cursor, |cursor| {
                match cursor.eat(br#""mcp-rate-limit/cost":"#) {
                    true => self.read_costs(cursor),
                    false => skip_member(cursor),
                }
            })
        } else if cursor.eat(br#""isError":"#) {
            if cursor.eat(b"false") {
                return Some(());
            }
            self.kind = Some(EndingKind::ToolError);
            cursor.take(b"true")
        } else if cursor.eat(br#""resultType":"complete""#) {
            Some(())
        } else {
            skip_member(cursor)
        }
    }

    #[inline(always)]
    fn read_costs(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        cursor.take(b"{")?;
        read_members(cursor, |cursor| {
            let rule = take_key(cursor)?;
            *self.costs.get_mut(self.cost_count)? = (rule, number::units(cursor.digits()?));
            self.cost_count += 1;
            Some(())
        })
    }
}

/// Reads from an object's first key to its closing brace. `read_member` must take a whole member.
#[inline(always)]
fn read_members<'a>(
    cursor: &mut Cursor<'a>,
    mut read_member: impl FnMut(&mut Cursor<'a>) -> Option<()>,
) -> Option<()> {
    loop {
        read_member(cursor)?;
        if !cursor.eat(b",") {
            return cursor.take(b"}");
        }
    }
}

/// Takes a key and its colon. `None` if it has an escape, which could spell any key.
#[inline(always)]
fn take_key<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    cursor.take(b"\"")?;
    let key = cursor.plain_text();
    cursor.take(br#"":"#).map(|()| key)
}

#[inline(always)]
fn take_string<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    cursor.rest().starts_with(b"\"").then_some(())?;
    cursor.value().ok()
}

#[inline(always)]
fn skip_member(cursor: &mut Cursor<'_>) -> Option<()> {
    after_member(cursor.rest()).map(|rest| *cursor = Cursor::new(rest))
}

/// `None` also if the member spans lines, since in an event a later line need not be data.
#[inline(never)]
fn after_member(json: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor::new(json);
    // A `_meta` comes here if it is written unusually, and it may still hold a report.
    (take_key(&mut cursor)? != b"_meta").then_some(())?;
    let value = cursor.rest();
    let rest = skip_value(value)?;
    memchr::memchr2(b'\r', b'\n', &value[..value.len() - rest.len()])
        .is_none()
        .then_some(rest)
}

/// Skips the member `content`, if it is one block of text, as most are.
#[inline(always)]
fn skip_text_content(json: &[u8]) -> Option<&[u8]> {
    let block = json.strip_prefix(br#""content":[{"#)?;
    // The SDKs put a block's type first, and a sorted map puts its text first.
    match block.strip_prefix(br#""type":"text","text""#) {
        Some(text) => skip_short_string(text)?.strip_prefix(b"}]"),
        None => skip_short_string(block.strip_prefix(br#""text""#)?)?
            .strip_prefix(br#","type":"text"}]"#),
    }
}

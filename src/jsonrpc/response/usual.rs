//! Reads a short, whole result in one go, if it is written as the official servers write it.
//!
//! That needs no state and no copy. Anything else is left to the [`Scanner`](super::Scanner).

use super::{
    Cost, Ending, EndingKind,
    tokens::{LONGEST_TOKEN, Tokenizer},
};
use crate::jsonrpc::{cursor::Cursor, number, strings::skip_short_string};

pub(crate) struct UsualResult<'a> {
    id: Option<&'a [u8]>,
    kind: EndingKind,
    cost: Option<Cost<'a>>,
}

impl<'a> UsualResult<'a> {
    /// `bytes` must hold one message, or one event, and nothing else.
    #[inline(always)]
    pub(crate) fn read(bytes: &'a [u8], is_event: bool) -> Option<Self> {
        // A longer one could take long to turn out unusual, and would then be read twice.
        if bytes.len() > LONGEST_TOKEN {
            return None;
        }
        let mut cursor = Cursor::new(bytes);
        if is_event {
            _ = cursor.eat(b"event: message\n") || cursor.eat(b"event: message\r\n");
            cursor.take(b"data: ")?;
        }
        let mut result = Self {
            id: None,
            kind: EndingKind::Success,
            cost: None,
        };
        if cursor.eat(br#"{"jsonrpc":"2.0","id":"#) {
            result.id = Some(cursor.digits()?);
            cursor.take(br#","result":{"#)?;
        } else {
            cursor.take(br#"{"result":{"#)?;
        }
        result.read_members(&mut cursor)?;
        // TypeScript's servers put the result first.
        if result.id.is_none() {
            cursor.take(br#","jsonrpc":"2.0","id":"#)?;
            result.id = Some(cursor.digits()?);
        }
        cursor.take(b"}")?;
        let is_whole = match is_event {
            true => matches!(cursor.rest(), b"\n\n" | b"\r\n\r\n"),
            false => cursor.peek().is_none(),
        };
        is_whole.then_some(result)
    }

    #[inline]
    pub(crate) fn ending(&self) -> Ending<'_> {
        Ending {
            id: self.id,
            kind: self.kind,
            costs: self.cost.as_slice(),
        }
    }

    /// Reads from the result's first key to its closing brace.
    #[inline(always)]
    fn read_members(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        loop {
            if cursor.eat(br#""content":["#) {
                *cursor = Cursor::new(match skip_one_text(cursor.rest()) {
                    Some(rest) => rest,
                    None => skip_container(cursor.rest())?,
                });
            } else if cursor.eat(br#""structuredContent":{"#) {
                *cursor = Cursor::new(skip_container(cursor.rest())?);
            } else if self.cost.is_none() && cursor.eat(br#""_meta":{"#) {
                cursor.take(br#""mcp-rate-limit/cost":{""#)?;
                let rule = cursor.plain_text();
                cursor.take(br#"":"#)?;
                self.cost = Some((rule, number::units(cursor.digits()?)));
                cursor.take(b"}}")?;
            } else if cursor.eat(br#""isError":true"#) {
                self.kind = EndingKind::ToolError;
            } else if !cursor.eat(br#""isError":false"#) {
                cursor.take(br#""resultType":"complete""#)?;
            }
            if !cursor.eat(b",") {
                return cursor.take(b"}");
            }
        }
    }
}

/// Skips the rest of a list of content, if that is one block of text.
#[inline(always)]
fn skip_one_text(json: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor::new(json);
    // The SDKs put a block's type first, and a sorted map puts its text first.
    let is_type_first = cursor.eat(br#"{"type":"text","text""#);
    if !is_type_first {
        cursor.take(br#"{"text""#)?;
    }
    cursor.rest().starts_with(b":\"").then_some(())?;
    let rest = skip_short_string(cursor.rest())?;
    match is_type_first {
        true => rest.strip_prefix(b"}]"),
        false => rest.strip_prefix(br#","type":"text"}]"#),
    }
}

/// Skips the rest of a list or an object. `None` also if it spans lines, since in an event a later
/// line need not be data.
#[inline(never)]
fn skip_container(json: &[u8]) -> Option<&[u8]> {
    let rest = Tokenizer::default().skip_containers(json, &mut 1)?;
    let skipped = &json[..json.len() - rest.len()];
    memchr::memchr2(b'\r', b'\n', skipped)
        .is_none()
        .then_some(rest)
}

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
                // The SDKs put a block's type first, and a sorted map puts its text first.
                let is_text =
                    cursor.eat(br#"{"type":"text","text":""#) || cursor.eat(br#"{"text":""#);
                if is_text {
                    *cursor = Cursor::new(skip_short_string(cursor.rest())?);
                    cursor.eat(br#","type":"text""#);
                }
                if !(is_text && cursor.eat(b"}]")) {
                    skip_containers(cursor, 1 + u64::from(is_text))?;
                }
            } else if cursor.eat(br#""structuredContent":{"#) {
                skip_containers(cursor, 1)?;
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

/// `None` also if they span lines, since in an event a later line need not be data.
fn skip_containers(cursor: &mut Cursor<'_>, mut depth: u64) -> Option<()> {
    let bytes = cursor.rest();
    let rest = Tokenizer::default().skip_containers(bytes, &mut depth)?;
    *cursor = Cursor::new(rest);
    let skipped = &bytes[..bytes.len() - rest.len()];
    memchr::memchr2(b'\r', b'\n', skipped)
        .is_none()
        .then_some(())
}

//! Steps through JSON one value at a time.
//!
//! `serde_json` checks and decodes the values. The cursor exists because a serde visitor can neither
//! stop early without building an error, nor hand out a value as it was written.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::{Stop, Unreadable};

const MALFORMED: Stop = Stop::Failed(Unreadable::Malformed);

/// One value as it was written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Raw<'a> {
    pub(super) json: &'a [u8],
    /// A string without escapes.
    plain: bool,
}

impl<'a> Raw<'a> {
    /// The text of a string, or `None` for any other value and for a string with a broken escape.
    #[inline]
    pub(super) fn text(self) -> Option<Cow<'a, [u8]>> {
        if self.plain {
            return Some(Cow::Borrowed(&self.json[1..self.json.len() - 1]));
        }
        let text: String = serde_json::from_slice(self.json).ok()?;
        Some(Cow::Owned(text.into_bytes()))
    }
}

pub(super) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(super) fn new(json: &'a [u8]) -> Self {
        Self { rest: json }
    }

    /// The next byte that is not white space.
    #[inline]
    pub(super) fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.eat(byte) {
            Ok(())
        } else {
            Err(MALFORMED)
        }
    }

    /// Takes the next value, of any type and depth.
    #[inline]
    pub(super) fn value(&mut self) -> Result<Raw<'a>, Stop> {
        self.peek();
        let (len, plain) = match plain_string_len(self.rest) {
            Some(len) => (len, true),
            None => (value_len(self.rest).ok_or(MALFORMED)?, false),
        };
        let (json, rest) = self.rest.split_at(len);
        self.rest = rest;
        Ok(Raw { json, plain })
    }

    /// Walks an object. `member` gets each key, and must take the value.
    #[inline]
    pub(super) fn members(
        &mut self,
        mut member: impl FnMut(&[u8], &mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.list(b'{', b'}', |cursor| {
            if cursor.peek() != Some(b'"') {
                return Err(MALFORMED);
            }
            let key = cursor.value()?.text().unwrap_or_default();
            cursor.expect(b':')?;
            member(&key, cursor)
        })
    }

    /// Walks an array. `element` must take one value each time.
    pub(super) fn elements(
        &mut self,
        element: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.list(b'[', b']', element)
    }

    #[inline]
    fn list(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.expect(open)?;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(b',') {
                return self.expect(close);
            }
        }
    }
}

/// Keys and method names are short and plain, and starting a parser costs more than they do.
#[inline]
fn plain_string_len(json: &[u8]) -> Option<usize> {
    const SHORT: usize = 64;
    let text = json.strip_prefix(b"\"")?;
    let end = text
        .iter()
        .take(SHORT)
        .position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (text[end] == b'"').then_some(end + 2)
}

/// Skipping with `IgnoredAny` has no depth limit and accepts any number, as the servers do.
fn value_len(json: &[u8]) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(values.byte_offset())
}

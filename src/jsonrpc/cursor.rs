//! Steps through JSON one value at a time.
//!
//! `serde_json` checks and decodes the values. The cursor exists because a serde visitor can
//! neither stop early without building an error, nor hand out a value as it was written.
//!
//! Its steps are forced inline, which keeps the position in registers.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::Stop;

pub(super) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(super) fn new(json: &'a [u8]) -> Self {
        Self { rest: json }
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    /// Takes exactly these bytes, if they come next.
    #[inline(always)]
    pub(super) fn eat<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        self.rest
            .strip_prefix(bytes)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    #[inline(always)]
    pub(super) fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        self.peek();
        if self.eat(&[byte]) {
            Ok(())
        } else {
            Err(Stop::Malformed)
        }
    }

    /// Enters an object or an array, and says whether it has a first item.
    #[inline(always)]
    pub(super) fn open(&mut self, open: u8, close: u8) -> Result<bool, Stop> {
        self.expect(open)?;
        Ok(self.expect(close).is_err())
    }

    /// After an item, says whether there is another.
    #[inline(always)]
    pub(super) fn next(&mut self, close: u8) -> Result<bool, Stop> {
        if self.eat(b",") || self.expect(b',').is_ok() {
            Ok(true)
        } else {
            self.expect(close).map(|()| false)
        }
    }

    /// Takes a value of any type and depth, as it was written.
    #[inline(always)]
    pub(super) fn value(&mut self) -> Result<&'a [u8], Stop> {
        self.peek();
        let len = plain_string_len(self.rest)
            .or_else(|| integer_len(self.rest))
            .or_else(|| value_len(self.rest));
        Ok(self.take(len.ok_or(Stop::Malformed)?))
    }

    /// Takes a value, and gives its text. That is empty unless it is a string that can be decoded.
    #[inline(always)]
    pub(super) fn text(&mut self) -> Result<Cow<'a, [u8]>, Stop> {
        self.peek();
        Ok(match plain_string_len(self.rest) {
            Some(len) => Cow::Borrowed(&self.take(len)[1..len - 1]),
            None => Cow::Owned(decode(
                self.take(value_len(self.rest).ok_or(Stop::Malformed)?),
            )),
        })
    }

    /// Takes a key and its colon.
    #[inline(always)]
    pub(super) fn key(&mut self) -> Result<Cow<'a, [u8]>, Stop> {
        if self.peek() != Some(b'"') {
            return Err(Stop::Malformed);
        }
        let key = self.text()?;
        self.expect(b':')?;
        Ok(key)
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }
}

/// Keys, names and ids are short and plain, and starting a parser costs more than they do.
#[inline(always)]
fn plain_string_len(json: &[u8]) -> Option<usize> {
    const SHORT: usize = 64;
    let text = json.strip_prefix(b"\"")?;
    let end = text[..text.len().min(SHORT)]
        .iter()
        .position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (text[end] == b'"').then_some(end + 2)
}

#[inline(always)]
fn integer_len(json: &[u8]) -> Option<usize> {
    let len = json.iter().position(|byte| !byte.is_ascii_digit())?;
    (matches!(json[..len], [_] | [b'1'..=b'9', ..]) && matches!(json[len], b',' | b'}'))
        .then_some(len)
}

/// Skipping with `IgnoredAny` has no depth limit and accepts any number, as the servers do.
#[inline(never)]
fn value_len(json: &[u8]) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(values.byte_offset())
}

#[cold]
fn decode(json: &[u8]) -> Vec<u8> {
    serde_json::from_slice::<String>(json)
        .unwrap_or_default()
        .into_bytes()
}

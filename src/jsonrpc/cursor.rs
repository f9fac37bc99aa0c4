//! Steps through JSON one value at a time.
//!
//! The cursor exists because a serde visitor can neither stop early without building an error, nor
//! hand out a value as it was written. Its steps are forced inline, which keeps the position in
//! registers.

use super::{
    Stop,
    strings::{skip_escaped_string, skip_plain_text},
    syntax::{skip_byte, skip_digits, skip_number, skip_space, skip_value},
    text::Text,
};

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(super) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(super) fn new(json: &'a [u8]) -> Self {
        Self { rest: json }
    }

    /// Starts after the byte order mark, if the body has one.
    #[inline(always)]
    pub(super) fn at_start_of_body(body: &'a [u8]) -> Self {
        Self::new(body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body))
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<u8> {
        if self.rest.first().is_some_and(|&byte| byte <= b' ') {
            self.rest = skip_space(self.rest);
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

    /// As [`eat`](Self::eat), for use with `?`.
    #[inline(always)]
    pub(super) fn take<const N: usize>(&mut self, bytes: &[u8; N]) -> Option<()> {
        self.eat(bytes).then_some(())
    }

    /// Within a string, takes the text up to the next quote or escape.
    #[inline(always)]
    pub(super) fn plain_text(&mut self) -> &'a [u8] {
        self.take_until(Some(skip_plain_text(self.rest)))
            .unwrap_or_default()
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        self.rest = skip_byte(self.rest, byte).ok_or(Stop::Malformed)?;
        Ok(())
    }

    /// Enters an object or an array, and says whether it has a first item.
    #[inline(always)]
    pub(super) fn open(&mut self, open: u8, close: u8) -> Result<bool, Stop> {
        self.expect(open)?;
        self.peek();
        Ok(!self.eat(&[close]))
    }

    /// After an item, says whether there is another.
    #[inline(always)]
    pub(super) fn next(&mut self, close: u8) -> Result<bool, Stop> {
        self.peek();
        if self.eat(b",") {
            Ok(true)
        } else {
            self.expect(close).map(|()| false)
        }
    }

    /// Takes a value of any type and depth, as it was written.
    #[inline(always)]
    pub(super) fn value(&mut self) -> Result<&'a [u8], Stop> {
        let rest = match self.peek() {
            Some(b'0'..=b'9') => skip_number(self.rest),
            _ => skip_value(self.rest),
        };
        self.take_until(rest)
    }

    /// Takes a number, if one comes next.
    #[inline(always)]
    pub(super) fn number(&mut self) -> Option<&'a [u8]> {
        self.take_until(skip_number(self.rest)).ok()
    }

    /// Takes one or more digits.
    #[inline(always)]
    pub(super) fn digits(&mut self) -> Option<&'a [u8]> {
        self.take_until(skip_digits(self.rest)).ok()
    }

    /// Takes a value, and gives its text. That is empty unless the value is a string.
    #[inline(always)]
    pub(super) fn text(&mut self) -> Result<Text<'a>, Stop> {
        self.peek();
        if !self.eat(b"\"") {
            return self.value().map(|_| Text::default());
        }
        let (rest, has_escapes) = match skip_plain_text(self.rest) {
            [b'"', rest @ ..] => (Some(rest), false),
            rest => (skip_escaped_string(rest), true),
        };
        let with_quote = self.take_until(rest)?;
        Ok(Text {
            written: &with_quote[..with_quote.len() - 1],
            has_escapes,
        })
    }

    /// Takes a key and its colon.
    #[inline(always)]
    pub(super) fn key(&mut self) -> Result<Text<'a>, Stop> {
        if self.peek() != Some(b'"') {
            return Err(Stop::Malformed);
        }
        let key = self.text()?;
        self.expect(b':')?;
        Ok(key)
    }

    /// Takes a value. If it is an object, `take_value` is given each key and must take its value.
    #[inline(always)]
    pub(super) fn for_each_member<E: From<Stop>>(
        &mut self,
        mut take_value: impl FnMut(Text<'a>, &mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.peek() != Some(b'{') {
            return Ok(self.value().map(drop)?);
        }
        let mut has_more = self.open(b'{', b'}')?;
        while has_more {
            take_value(self.key()?, self)?;
            has_more = self.next(b'}')?;
        }
        Ok(())
    }

    /// Takes an array. `take_item` is called at each item, and must take it.
    #[inline(always)]
    pub(super) fn for_each_item<E: From<Stop>>(
        &mut self,
        mut take_item: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut has_more = self.open(b'[', b']')?;
        while has_more {
            take_item(self)?;
            has_more = self.next(b']')?;
        }
        Ok(())
    }

    #[inline(always)]
    fn take_until(&mut self, rest: Option<&'a [u8]>) -> Result<&'a [u8], Stop> {
        let rest = rest.ok_or(Stop::Malformed)?;
        let taken = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        Ok(taken)
    }
}

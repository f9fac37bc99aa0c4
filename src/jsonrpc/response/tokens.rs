//! Splits JSON that arrives in pieces into tokens. It does not check the syntax.

use crate::jsonrpc::strings::{BLOCK, ends_in_escape, has_only_escaped_quotes, skip_plain_text};

/// Room for an id of 256 bytes in which the server has escaped every character.
pub(super) const LONGEST_TOKEN: usize = 2048;

#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Open {
        is_object: bool,
    },
    Close,
    /// A string with its quotes, a number or a literal. It is empty if it is too long to keep.
    Scalar(&'a [u8]),
}

/// The token that the last piece ended in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Unfinished {
    #[default]
    Nothing,
    String,
    /// A string whose next byte is escaped.
    Escape,
    /// A number or a literal.
    Word,
}

#[derive(Debug, Default)]
pub(super) struct Tokenizer {
    unfinished: Unfinished,
    /// The start of the unfinished token. It is longer than `LONGEST_TOKEN` if any was left out.
    start: Vec<u8>,
}

impl Tokenizer {
    pub(super) fn restart(&mut self) {
        self.unfinished = Unfinished::Nothing;
        self.start.clear();
    }

    pub(super) fn is_between_tokens(&self) -> bool {
        self.unfinished == Unfinished::Nothing
    }

    /// Reads on in the token that the last piece ended in. If that ends here, it gives the token and
    /// what follows it, and [`restart`](Self::restart) must come next.
    pub(super) fn finish<'a>(&mut self, bytes: &'a [u8]) -> Option<(Token<'_>, &'a [u8])> {
        let rest = match self.unfinished {
            Unfinished::Word => skip_word(bytes),
            Unfinished::Escape => skip_string(bytes.get(1..)?),
            _ => skip_string(bytes),
        };
        let rest = self.keep_unless_ended(bytes, rest)?;
        self.keep(&bytes[..bytes.len() - rest.len()]);
        Some((scalar(&self.start), rest))
    }

    /// Gives the first token and what follows it, if one ends in `bytes`. Any byte that starts no
    /// token, such as a comma, a colon or a byte order mark, is left out.
    #[inline(always)]
    pub(super) fn next<'a>(&mut self, mut bytes: &'a [u8]) -> Option<(Token<'a>, &'a [u8])> {
        let rest = loop {
            let (&byte, after) = bytes.split_first()?;
            match byte {
                b'"' => break skip_string(after),
                _ if is_opening(byte) => {
                    let is_object = byte == b'{';
                    return Some((Token::Open { is_object }, after));
                }
                _ if is_closing(byte) => return Some((Token::Close, skip_separator(after))),
                _ if byte.is_ascii_alphanumeric() || byte == b'-' => break skip_word(after),
                _ => bytes = after,
            }
        };
        let rest = self.keep_unless_ended(bytes, rest)?;
        let token = scalar(&bytes[..bytes.len() - rest.len()]);
        Some((token, skip_separator(rest)))
    }

    /// Skips to the end of `depth` open containers, and gives what follows if that is in `bytes`.
    #[inline(always)]
    pub(super) fn skip_containers<'a>(
        &mut self,
        mut bytes: &'a [u8],
        depth: &mut u64,
    ) -> Option<&'a [u8]> {
        loop {
            let (&byte, after) = bytes.split_first()?;
            bytes = after;
            if byte == b'"' {
                bytes = skip_separator(self.keep_unless_ended(&[], skip_string(after))?);
            } else if is_opening(byte) {
                *depth += 1;
            } else if is_closing(byte) {
                *depth -= 1;
                if *depth == 0 {
                    return Some(bytes);
                }
            }
        }
    }

    /// Gives what follows the token at the start of `bytes`, or keeps that token if it goes on.
    #[inline(always)]
    fn keep_unless_ended<'a>(
        &mut self,
        bytes: &[u8],
        rest: Result<&'a [u8], Unfinished>,
    ) -> Option<&'a [u8]> {
        if let Err(unfinished) = rest {
            self.unfinished = unfinished;
            self.keep(bytes);
        }
        rest.ok()
    }

    #[cold]
    fn keep(&mut self, bytes: &[u8]) {
        let room = LONGEST_TOKEN + 1 - self.start.len();
        self.start
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

/// Setting bit 5 turns a square bracket into a brace.
#[inline(always)]
fn is_opening(byte: u8) -> bool {
    byte | 0x20 == b'{'
}

#[inline(always)]
fn is_closing(byte: u8) -> bool {
    byte | 0x20 == b'}'
}

#[inline(always)]
fn skip_separator(bytes: &[u8]) -> &[u8] {
    match bytes.split_first() {
        Some((b',' | b':', rest)) => rest,
        _ => bytes,
    }
}

#[inline(always)]
fn scalar(token: &[u8]) -> Token<'_> {
    Token::Scalar(if token.len() > LONGEST_TOKEN {
        &[]
    } else {
        token
    })
}

#[inline(always)]
fn skip_word(bytes: &[u8]) -> Result<&[u8], Unfinished> {
    let ends_word = |byte: &u8| matches!(byte, b',' | b'}' | b']' | ..=b' ');
    let len = bytes.iter().position(ends_word).ok_or(Unfinished::Word)?;
    Ok(&bytes[len..])
}

/// Skips to the end of a string. The first byte of `text` is not escaped.
#[inline(always)]
fn skip_string(text: &[u8]) -> Result<&[u8], Unfinished> {
    match skip_plain_text(text) {
        [b'"', rest @ ..] => Ok(rest),
        rest => skip_escaped_string(rest),
    }
}

/// Looks only at quotes, and at the backslashes just before them.
#[inline(never)]
fn skip_escaped_string(text: &[u8]) -> Result<&[u8], Unfinished> {
    let mut from = 0;
    while let Some(quote) = memchr::memchr(b'"', &text[from..]).map(|at| from + at) {
        if !ends_in_escape(&text[..quote]) {
            return Ok(&text[quote + 1..]);
        }
        // Results often hold JSON as text, in which quotes are too close together for `memchr`.
        from = quote + 1;
        while text[from - 2..]
            .first_chunk()
            .is_some_and(has_only_escaped_quotes)
        {
            from += BLOCK;
        }
    }
    Err(if ends_in_escape(text) {
        Unfinished::Escape
    } else {
        Unfinished::String
    })
}

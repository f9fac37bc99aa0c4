//! Finds headers. Among a message's few, comparing each name costs less than hashing one.

use std::{
    hash::{BuildHasher, Hasher},
    sync::LazyLock,
};

use ahash::RandomState;
use http::{HeaderMap, HeaderName, HeaderValue, header::ACCEPT_ENCODING};

pub(crate) const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");

/// A header's lines.
#[inline]
pub(crate) fn lines<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(move |(other, _)| *other == name);
    named.map(|(_, line)| line.as_bytes())
}

/// A keyed hash of a session's id. The id is a secret between client and server, so whoever has it may
/// act on the session's calls, and nobody else can aim at its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SessionId(u64);

impl SessionId {
    fn new(line: &HeaderValue) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let mut hasher = KEY.build_hasher();
        hasher.write(line.as_bytes());
        Self(hasher.finish())
    }

    /// Endpoints share no sessions.
    #[inline]
    pub(crate) fn in_scope(self, scope: u64) -> Self {
        Self(self.0 ^ scope)
    }
}

/// What a request's headers say about the way its client talks to the server.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Transport {
    pub(crate) session: Option<SessionId>,
    /// Whether it speaks MCP 2026-07-28 or later, which retires the error code -32000, and in which
    /// hanging up cancels a call.
    pub(crate) is_modern: bool,
    pub(crate) has_accept_encoding: bool,
    has_version: bool,
}

impl Transport {
    pub(crate) fn of(request: &HeaderMap) -> Self {
        let mut transport = Self::default();
        for (name, line) in request {
            transport.note(name, line);
        }
        transport
    }

    /// Takes one line of a request's headers into account.
    #[inline(always)]
    pub(crate) fn note(&mut self, name: &HeaderName, line: &HeaderValue) {
        if matches!(*name, ACCEPT_ENCODING) {
            self.has_accept_encoding = true;
        } else if *name == SESSION_ID {
            self.session = self.session.or_else(|| Some(SessionId::new(line)));
        } else if *name == PROTOCOL_VERSION {
            // Servers disagree on which of two wins.
            self.is_modern = !self.has_version && is_modern(line.as_bytes());
            self.has_version = true;
        }
    }
}

/// Revisions are dates, so they sort as text.
#[inline]
fn is_modern(version: &[u8]) -> bool {
    let date = version.trim_ascii_start().first_chunk::<10>();
    // As one number, a date is compared in one step.
    let number = |date: &[u8; 10]| {
        let mut padded = [0; 16];
        padded[..date.len()].copy_from_slice(date);
        u128::from_be_bytes(padded)
    };
    date.is_some_and(|date| date[0].is_ascii_digit() && number(date) >= number(b"2026-07-28"))
}

//! One message, as far as limits care.

use std::borrow::Cow;

use super::{Depth, Stop, Unreadable, cursor::Cursor};

pub(crate) const TOOLS_CALL: &str = "tools/call";

/// The default value is a plain request, which is what anything unrecognised counts as.
#[derive(Debug, Default)]
pub(crate) struct Message<'a> {
    method: Option<Cow<'a, [u8]>>,
    name: Option<Cow<'a, [u8]>>,
    id: Option<&'a [u8]>,
    /// How many `params.name` members there were.
    names: u32,
    /// A response, or a request whose HTTP method says that it is control traffic.
    answers: bool,
}

impl<'a> Message<'a> {
    pub(crate) fn control() -> Self {
        Self {
            answers: true,
            ..Self::default()
        }
    }

    pub(crate) fn method(&self) -> Option<&[u8]> {
        self.method.as_deref()
    }

    #[inline]
    pub(crate) fn is_call(&self) -> bool {
        self.method() == Some(TOOLS_CALL.as_bytes())
    }

    /// The tool that a `tools/call` names.
    pub(crate) fn tool(&self) -> Option<&[u8]> {
        self.name.as_deref().filter(|_| self.is_call())
    }

    /// Whether this is what a spent client still needs, to cancel, answer and close.
    #[inline]
    pub(crate) fn is_control(&self) -> bool {
        match self.method() {
            Some(method) => self.id.is_none() && method.starts_with(b"notifications/"),
            None => self.answers,
        }
    }

    /// The id to answer under, as JSON. A response has none: its id belongs to the server.
    pub(crate) fn id(&self) -> Option<&'a str> {
        let id = self
            .id
            .filter(|id| matches!(id, [b'"' | b'-' | b'0'..=b'9', ..]) && !self.is_control())?;
        str::from_utf8(id).ok()
    }

    /// Reads the value at the cursor. With `may_stop`, it ends as soon as `depth` is satisfied.
    #[inline]
    pub(super) fn read(
        &mut self,
        cursor: &mut Cursor<'a>,
        depth: Depth,
        may_stop: bool,
    ) -> Result<(), Stop> {
        if cursor.peek() != Some(b'{') {
            return cursor.value().map(drop);
        }
        cursor.members(|key, cursor| {
            self.read_member(key, cursor, depth)?;
            // A number at the very end of a frame may go on in the next one.
            if may_stop && self.satisfies(depth) && cursor.peek().is_some() {
                return Err(Stop::Enough);
            }
            Ok(())
        })?;
        match self.tool() {
            Some(_) if self.names > 1 => Err(Stop::Failed(Unreadable::Repeated("params.name"))),
            // Each server would decode it in its own way.
            Some(tool) if str::from_utf8(tool).is_err() => Err(Stop::Failed(Unreadable::Malformed)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn satisfies(&self, depth: Depth) -> bool {
        match depth {
            Depth::Call => self.is_call(),
            Depth::Id => self.id.is_some() && self.method.is_some(),
            Depth::Names => false,
        }
    }

    #[inline]
    fn read_member(
        &mut self,
        key: &[u8],
        cursor: &mut Cursor<'a>,
        depth: Depth,
    ) -> Result<(), Stop> {
        if depth == Depth::Names && is_params(key) {
            return self.read_params(cursor);
        }
        let value = cursor.value()?;
        if key.eq_ignore_ascii_case(b"method") {
            // Servers disagree on which of two wins.
            if self
                .method
                .replace(value.text().unwrap_or_default())
                .is_some()
            {
                return Err(Stop::Failed(Unreadable::Repeated("method")));
            }
        } else if key.eq_ignore_ascii_case(b"id") {
            self.id = Some(value.json);
        } else if matches!(key, b"result" | b"error") {
            self.answers = true;
        }
        Ok(())
    }

    fn read_params(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Stop> {
        let mut take = |is_name: bool, cursor: &mut Cursor<'a>| {
            let value = cursor.value()?;
            if is_name {
                self.names += 1;
                self.name = Some(value.text().unwrap_or_default());
            }
            Ok(())
        };
        match cursor.peek() {
            Some(b'{') => {
                cursor.members(|key, cursor| take(key.eq_ignore_ascii_case(b"name"), cursor))
            }
            // A server that derives `Deserialize` takes its fields by position too.
            Some(b'[') => cursor.elements(|cursor| take(cursor.peek() == Some(b'"'), cursor)),
            _ => take(false, cursor),
        }
    }
}

/// Go's decoder folds the case of keys, and in Unicode `ſ` folds to `s`.
fn is_params(key: &[u8]) -> bool {
    key.eq_ignore_ascii_case(b"params") || key.eq_ignore_ascii_case("paramſ".as_bytes())
}

//! One message, as far as limits care.

use std::borrow::Cow;

use super::{Depth, Stop, ToolNamePrefilter, cursor::Cursor, text::keyword};

pub(crate) const TOOLS_CALL: &str = "tools/call";

/// A longer id is not echoed, so that a caller cannot choose the size of a refusal.
pub(super) const LONGEST_ID: usize = 256;

pub(super) const METHOD: u64 = keyword("method");
const ID: u64 = keyword("id");
pub(super) const PARAMS: u64 = keyword("params");
const RESULT: u64 = keyword("result");
const ERROR: u64 = keyword("error");
const NAME: u64 = keyword("name");
pub(super) const TASK: u64 = keyword("task");

#[derive(Debug)]
pub(crate) struct Message<'a> {
    method: Option<Cow<'a, [u8]>>,
    name: Option<Cow<'a, [u8]>>,
    id: Option<&'a [u8]>,
    has_second_name: bool,
    has_second_id: bool,
    /// Whether `params.task` was among what was read.
    pub(super) has_task: bool,
    is_call: bool,
    /// Whether it has a `result` or an `error`.
    answers: bool,
}

impl<'a> Message<'a> {
    /// A plain request, which is what anything unrecognised counts as.
    pub(crate) const REQUEST: Self = Self {
        method: None,
        name: None,
        id: None,
        has_second_name: false,
        has_second_id: false,
        has_task: false,
        is_call: false,
        answers: false,
    };

    #[inline]
    pub(crate) fn method(&self) -> Option<&[u8]> {
        self.method.as_deref()
    }

    #[inline]
    pub(crate) fn is_call(&self) -> bool {
        self.is_call
    }

    /// The tool that a `tools/call` names.
    #[inline]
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
            .filter(|id| id.len() <= LONGEST_ID)
            .filter(|id| matches!(id, [b'"' | b'-' | b'0'..=b'9', ..]) && !self.is_control())?;
        str::from_utf8(id).ok()
    }

    /// As [`id`](Self::id), but `None` if it has two, since servers disagree on which one wins.
    pub(crate) fn only_id(&self) -> Option<&'a str> {
        self.id().filter(|_| !self.has_second_id)
    }

    /// Makes [`Self::id`] give `None`, without turning a request into a notification.
    pub(super) fn hide_id(&mut self) {
        self.id = self.id.and(Some(b"null"));
    }

    /// Adds what another part of the same message shows.
    pub(super) fn merge(&mut self, other: Self) {
        if self.method.is_none() {
            (self.method, self.is_call) = (other.method, other.is_call);
        }
        self.name = self.name.take().or(other.name);
        self.id = other.id.or(self.id);
        self.has_task |= other.has_task;
        self.answers |= other.answers;
    }

    /// Reads the value at the cursor. With `may_stop`, it ends as soon as `depth` is satisfied.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        cursor: &mut Cursor<'a>,
        depth: Depth<'_>,
        may_stop: bool,
    ) -> Result<(), Stop> {
        if let Some(call) = Self::from_usual_opening(cursor) {
            *self = call;
            if may_stop && self.satisfies(depth) {
                return Err(Stop::Enough);
            }
        } else if cursor.peek() != Some(b'{') {
            return cursor.value().map(drop);
        } else if !cursor.open(b'{', b'}')? {
            return Ok(());
        }
        self.read_members(cursor, depth, may_stop)
    }

    /// Takes the first members of a tool call, if they are written as the official clients do.
    #[inline(always)]
    pub(super) fn from_usual_opening(cursor: &mut Cursor<'a>) -> Option<Self> {
        let (mut ahead, mut id) = (Cursor::new(cursor.rest()), None);
        let is_call = if ahead.eat(br#"{"jsonrpc":"2.0","id":"#) {
            id = Some(ahead.number()?);
            ahead.eat(br#","method":"tools/call","#)
        } else {
            ahead.eat(br#"{"method":"tools/call","#)
        };
        is_call.then(|| {
            *cursor = ahead;
            Self {
                method: Some(TOOLS_CALL.as_bytes().into()),
                name: None,
                id,
                has_second_name: false,
                has_second_id: false,
                has_task: false,
                is_call,
                answers: false,
            }
        })
    }

    /// Reads from a key of the message to its closing brace.
    #[inline(always)]
    pub(super) fn read_members(
        &mut self,
        cursor: &mut Cursor<'a>,
        depth: Depth<'_>,
        may_stop: bool,
    ) -> Result<(), Stop> {
        // A search reads the rest of the body, so a repeated `params` must not get one of its own.
        let mut prefilter = depth.prefilter().filter(|_| may_stop);
        loop {
            // The keys that clients really write take one comparison each.
            cursor.eat(br#""jsonrpc":"2.0","#);
            let key = match () {
                () if cursor.eat(br#""id":"#) => ID,
                () if cursor.eat(br#""method":"#) => METHOD,
                () if cursor.eat(br#""params":"#) => PARAMS,
                () if cursor.eat(br#""jsonrpc":"2.0"}"#) => return self.check_tool(),
                () => cursor.key()?.keyword(),
            };
            match key {
                // Servers disagree on which of two wins.
                METHOD if self.method.is_some() => return Err(Stop::RepeatedMethod),
                METHOD => {
                    let method = if cursor.eat(br#""tools/call""#) {
                        TOOLS_CALL.as_bytes().into()
                    } else {
                        cursor.text()?.decode()
                    };
                    self.is_call = *method == *TOOLS_CALL.as_bytes();
                    self.method = Some(method);
                }
                ID => self.has_second_id |= self.id.replace(cursor.value()?).is_some(),
                PARAMS if matches!(depth, Depth::Names(_)) => {
                    self.read_params(cursor, prefilter.take())?;
                }
                _ => {
                    self.answers |= matches!(key, RESULT | ERROR);
                    cursor.value()?;
                }
            }
            let has_more = cursor.next(b'}')?;
            if may_stop && self.satisfies(depth) {
                return Err(Stop::Enough);
            }
            if !has_more {
                return self.check_tool();
            }
        }
    }

    #[inline]
    fn check_tool(&self) -> Result<(), Stop> {
        match self.tool() {
            Some(_) if self.has_second_name => Err(Stop::RepeatedName),
            // Each server would decode it in its own way.
            Some(tool) if !tool.is_ascii() && str::from_utf8(tool).is_err() => Err(Stop::Malformed),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn satisfies(&self, depth: Depth<'_>) -> bool {
        match depth {
            Depth::Call => self.is_call,
            Depth::Id => self.id.is_some() && self.method.is_some(),
            Depth::Names(_) => false,
        }
    }

    #[inline(always)]
    fn read_params(
        &mut self,
        cursor: &mut Cursor<'a>,
        prefilter: Option<&ToolNamePrefilter>,
    ) -> Result<(), Stop> {
        if cursor.peek() != Some(b'{') {
            return self.read_positional_params(cursor);
        }
        if !cursor.open(b'{', b'}')? {
            return Ok(());
        }
        let prefilter = prefilter.filter(|_| self.is_call && self.name.is_none());
        self.read_named_params(cursor, prefilter)
    }

    /// Reads from a key of `params` to its closing brace, unless `prefilter` makes that needless.
    #[inline(always)]
    pub(super) fn read_named_params(
        &mut self,
        cursor: &mut Cursor<'a>,
        mut prefilter: Option<&ToolNamePrefilter>,
    ) -> Result<(), Stop> {
        let mut may_be_last = prefilter.is_some();
        loop {
            let key = match () {
                () if cursor.eat(br#""name":"#) => NAME,
                () if cursor.eat(br#""arguments":"#) || cursor.eat(br#""_meta":"#) => 0,
                () => cursor.key()?.keyword(),
            };
            if key == NAME {
                self.read_name(cursor)?;
                if prefilter
                    .take()
                    .is_some_and(|it| it.rules_out(cursor.rest()))
                {
                    return self.check_tool().and(Err(Stop::Enough));
                }
            } else {
                // rmcp puts the name after the arguments.
                if std::mem::take(&mut may_be_last)
                    && let Some(name) = prefilter.and_then(|it| it.name_at_end(cursor.rest()))
                {
                    self.name = Some(name.into());
                    return self.check_tool().and(Err(Stop::Enough));
                }
                self.has_task |= key == TASK && cursor.peek() != Some(b'n');
                cursor.value()?;
            }
            if !cursor.next(b'}')? {
                return Ok(());
            }
        }
    }

    /// A server that derives `Deserialize` takes its fields by position too.
    #[inline(always)]
    fn read_positional_params(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Stop> {
        if cursor.peek() != Some(b'[') {
            return cursor.value().map(drop);
        }
        cursor.for_each_item(|cursor| match cursor.peek() {
            Some(b'"') => self.read_name(cursor),
            _ => cursor.value().map(drop),
        })
    }

    #[inline(always)]
    pub(super) fn read_name(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Stop> {
        let name = cursor.text()?;
        match self.name {
            Some(_) => self.has_second_name = true,
            None => self.name = Some(name.decode()),
        }
        Ok(())
    }
}

//! What a request asks for, and how a response ended.
//!
//! Whatever a real server runs as a tool call is read as one here, or is [`Unreadable`].

mod arguments;
mod cursor;
mod encoding;
mod ends;
mod id;
mod lanes;
mod message;
mod number;
mod only_id;
mod params;
mod prefilter;
mod response;
mod strings;
mod syntax;
mod text;

use smallvec::SmallVec;

use self::cursor::Cursor;
pub(crate) use self::{
    arguments::{BadArgument, Pointer, argument_cost, argument_key, call_key, text_key},
    encoding::check_encoding,
    ends::{ENDS, ends_show_task},
    id::id_key,
    message::{Message, TOOLS_CALL},
    only_id::only_id,
    params::{Params, read_params},
    prefilter::ToolNamePrefilter,
    response::{Ending, EndingKind, EventId, ResponseReader},
};

/// How much of a body the reader needs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Depth<'a> {
    /// Whether each message is a tool call, which is all that the built-in rules ask.
    Call,
    /// Each message's method and tool. A later member could repeat either, so this reads on, unless
    /// all that could raise a call's charge is a tool which the prefilter can rule out.
    Names(Option<&'a ToolNamePrefilter>),
    /// Each message's id, for a refusal.
    Id,
}

impl<'a> Depth<'a> {
    fn prefilter(self) -> Option<&'a ToolNamePrefilter> {
        match self {
            Self::Names(prefilter) => prefilter,
            Self::Call | Self::Id => None,
        }
    }
}

/// Why a body's charge cannot be known.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("Parse error: the request body is not valid JSON in UTF-8")]
    Malformed,
    #[error("Parse error: a message has more than one `{0}`")]
    Repeated(&'static str),
    #[error("The batch is longer than the limit of {0} messages")]
    BatchTooLong(usize),
    #[error(
        "The request's Content-Encoding is not supported. Send the body uncompressed, or put \
         decompression outside the rate limit layer."
    )]
    ContentEncoding,
    #[error("The charset in the request's Content-Type is not supported. Send UTF-8.")]
    Charset,
}

/// Why reading ended before the body did. One byte, so that results stay in registers.
enum Stop {
    Enough,
    Malformed,
    RepeatedMethod,
    RepeatedName,
    RepeatedParams,
    RepeatedArguments,
    BatchTooLong,
}

impl Stop {
    #[inline]
    fn into_result(self, max_batch: usize) -> Result<(), Unreadable> {
        Err(match self {
            Self::Enough => return Ok(()),
            Self::Malformed => Unreadable::Malformed,
            Self::RepeatedMethod => Unreadable::Repeated("method"),
            Self::RepeatedName => Unreadable::Repeated("params.name"),
            Self::RepeatedParams => Unreadable::Repeated("params"),
            Self::RepeatedArguments => Unreadable::Repeated("params.arguments"),
            Self::BatchTooLong => Unreadable::BatchTooLong(max_batch),
        })
    }
}

/// The messages of one request.
#[derive(Debug, Default)]
pub(crate) struct Messages<'a> {
    pub(crate) list: SmallVec<[Message<'a>; 1]>,
    pub(crate) is_batch: bool,
}

impl<'a> Messages<'a> {
    /// Reads a whole body, which may hold no message. After an error, what was read stays.
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        body: &'a [u8],
        depth: Depth<'_>,
        max_batch: usize,
    ) -> Result<(), Unreadable> {
        if self.read_usual_opening(body, depth) {
            return Ok(());
        }
        self.walk(body, depth, max_batch)
            .or_else(|stop| stop.into_result(max_batch))
    }

    /// Reads the start of a body, and says whether the rest has nothing to add.
    #[inline(always)]
    pub(crate) fn read_start(&mut self, start: &'a [u8], depth: Depth<'_>) -> bool {
        self.read_usual_opening(start, depth)
            || (!matches!(depth, Depth::Names(_))
                && matches!(self.walk(start, depth, 0), Err(Stop::Enough)))
    }

    /// Says whether a call's opening is enough. Most requests end here, without the set-up of a walk.
    #[inline(always)]
    fn read_usual_opening(&mut self, body: &'a [u8], depth: Depth<'_>) -> bool {
        if !matches!(depth, Depth::Names(_))
            && let Some(call) = Message::from_usual_opening(&mut Cursor::new(body))
            && call.satisfies(depth)
        {
            (self.list, self.is_batch) = (SmallVec::from_buf([call]), false);
            return true;
        }
        false
    }

    fn walk(&mut self, body: &'a [u8], depth: Depth<'_>, max_batch: usize) -> Result<(), Stop> {
        let mut cursor = Cursor::at_start_of_body(body);
        self.list.clear();
        self.is_batch = cursor.peek() == Some(b'[');
        let mut more = open_body(&mut cursor)?;
        while more {
            let at = self.list.len();
            if self.is_batch && at == max_batch {
                return Err(Stop::BatchTooLong);
            }
            self.list.push(Message::REQUEST);
            self.list[at].read(&mut cursor, depth, !self.is_batch)?;
            more = self.is_batch && cursor.next(b']')?;
        }
        cursor.peek().map_or(Ok(()), |_| Err(Stop::Malformed))
    }
}

/// Reads a whole body that holds one message.
pub(crate) fn read_single<'a>(body: &'a [u8], depth: Depth<'_>) -> Option<Message<'a>> {
    let mut messages = Messages::default();
    messages.read(body, depth, 1).ok()?;
    messages.list.pop()
}

/// Moves to a body's first message, and says whether it has one. A form or a number has none.
#[inline(always)]
fn open_body(cursor: &mut Cursor<'_>) -> Result<bool, Stop> {
    match cursor.peek() {
        Some(b'[') => cursor.open(b'[', b']'),
        None | Some(b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-') => {
            *cursor = Cursor::new(&[]);
            Ok(false)
        }
        Some(_) => Ok(true),
    }
}

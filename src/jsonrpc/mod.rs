//! What a body asks for.
//!
//! Whatever a real server runs as a tool call is read as one here, or is [`Unreadable`].

mod cursor;
mod encoding;
mod message;

use smallvec::SmallVec;

use self::cursor::Cursor;
pub(crate) use self::{
    encoding::check_encoding,
    message::{Message, TOOLS_CALL},
};

/// How much of a body the reader needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Whether each message is a tool call, which is all that the built-in rules ask.
    Call,
    /// Each message's method and tool. A later member could repeat either, so this reads it all.
    Names,
    /// Each message's id, for a refusal.
    Id,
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

/// Why reading ended before the body did.
enum Stop {
    Enough,
    Failed(Unreadable),
}

/// The messages of one request.
#[derive(Debug, Default)]
pub(crate) struct Messages<'a> {
    pub(crate) list: SmallVec<[Message<'a>; 1]>,
    pub(crate) is_batch: bool,
}

impl<'a> Messages<'a> {
    /// Reads a whole body, and yields one message at least. After an error, what was read stays.
    pub(crate) fn read(
        &mut self,
        body: &'a [u8],
        depth: Depth,
        max_batch: usize,
    ) -> Result<(), Unreadable> {
        match self.walk(body, depth, max_batch) {
            Ok(()) | Err(Stop::Enough) => Ok(()),
            Err(Stop::Failed(cause)) => Err(cause),
        }
    }

    /// Reads the start of a body, and says whether the rest has nothing to add.
    pub(crate) fn read_start(&mut self, start: &'a [u8], depth: Depth) -> bool {
        depth != Depth::Names && matches!(self.walk(start, depth, 0), Err(Stop::Enough))
    }

    fn walk(&mut self, body: &'a [u8], depth: Depth, max_batch: usize) -> Result<(), Stop> {
        self.list.clear();
        self.list.push(Message::default());
        let mut cursor = Cursor::new(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
        match cursor.peek() {
            None | Some(b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-') => return Ok(()),
            Some(b'[') => self.walk_batch(&mut cursor, depth, max_batch)?,
            Some(_) => self.list[0].read(&mut cursor, depth, true)?,
        }
        match cursor.peek() {
            None => Ok(()),
            Some(_) => Err(Stop::Failed(Unreadable::Malformed)),
        }
    }

    fn walk_batch(
        &mut self,
        cursor: &mut Cursor<'a>,
        depth: Depth,
        max_batch: usize,
    ) -> Result<(), Stop> {
        self.is_batch = true;
        let mut count = 0;
        cursor.elements(|cursor| {
            if count == max_batch {
                return Err(Stop::Failed(Unreadable::BatchTooLong(max_batch)));
            }
            count += 1;
            self.list.resize_with(count, Message::default);
            self.list[count - 1].read(cursor, depth, false)
        })
    }
}

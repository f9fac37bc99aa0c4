//! Request bodies, from their first byte until the inner service takes them.

mod budget;
mod ends;
mod reader;
mod received;

use std::sync::Arc;

pub(super) use self::{
    budget::Budget,
    ends::Ends,
    reader::{BodyReader, Progress},
};
pub(crate) use self::{
    budget::Share,
    received::{KeptId, Received},
};
use super::large_body::LargeBody;

/// A body on its way to the inner service.
pub(crate) enum Forwarded<B> {
    Untouched(B),
    /// A large one counts against the bounds on memory for as long as it keeps the second part.
    Held(Received, Option<Arc<LargeBody>>),
}

//! The messages of a request that are still owed an answer.

/// The place in its batch, and the id, of each message that is owed an answer.
pub(super) type BatchIds = Vec<(usize, Option<u128>)>;

pub(super) enum Unanswered {
    Nothing,
    /// A request of one message, with its id if that matters.
    Single(Option<u128>),
    Batch(BatchIds),
}

impl Unanswered {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Single(_) => false,
            Self::Batch(ids) => ids.is_empty(),
        }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = Option<u128>> {
        let (single, batch) = match self {
            Self::Nothing => (None, &[][..]),
            Self::Single(id) => (Some(*id), &[][..]),
            Self::Batch(ids) => (None, &ids[..]),
        };
        single.into_iter().chain(batch.iter().map(|&(_, id)| id))
    }

    /// Takes out the message with this id, and gives its place in the request.
    pub(super) fn take(&mut self, id: Option<u128>) -> Option<usize> {
        let at = self.ids().position(|own| own == id)?;
        match self {
            Self::Batch(ids) => Some(ids.swap_remove(at).0),
            _ => self.take_single(),
        }
    }

    /// Takes out the message of a request that has only one, whatever its id.
    #[inline]
    pub(super) fn take_single(&mut self) -> Option<usize> {
        matches!(self, Self::Single(_)).then(|| {
            *self = Self::Nothing;
            0
        })
    }
}

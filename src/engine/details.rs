//! What only some scopes need to know of a request's messages.

use smallvec::SmallVec;

use super::{body::Received, plan::Plan, settlement::Reservation, work::starts_work};
use crate::{
    jsonrpc::{Message, Params, Unreadable, id_key, read_params},
    policy::Scope,
    refusal::RequestError,
};

const LONGEST_REPORTED_NAME: usize = 256;

#[derive(Default)]
pub(super) struct Details {
    /// Those of the first message, if decisions are observed.
    pub(super) method: Option<String>,
    pub(super) tool: Option<String>,
    /// The ids that `notifications/cancelled` messages name.
    pub(super) cancelled_ids: Vec<u128>,
}

/// Notes what observers are told of the messages.
pub(super) fn describe_messages(plan: &mut Plan, messages: &[Message<'_>]) {
    let text = |name: &[u8]| {
        String::from_utf8_lossy(&name[..name.len().min(LONGEST_REPORTED_NAME)]).into_owned()
    };
    let details = plan.details.get_or_insert_default();
    (details.method, details.tool) = (messages[0].method().map(text), messages[0].tool().map(text));
}

/// Notes the work that the messages start, and the work that they cancel.
pub(super) fn find_work(
    scope: &Scope,
    plan: &mut Plan,
    messages: &[Message<'_>],
    params: &mut LazyParams<'_>,
) -> Result<(), RequestError> {
    let work = &mut plan.work;
    work.batch_ids = (messages.len() > 1).then(Vec::new);
    for (at, message) in messages.iter().enumerate() {
        if starts_work(message) {
            work.is_started = true;
            if let Some(ids) = &mut work.batch_ids {
                ids.push((at, message.only_id().map(|id| id_key(id.as_bytes()))));
            }
        } else if message.method() == Some(b"notifications/cancelled")
            // One that cannot be read cancels nothing here, and is the server's to reject.
            && let Ok(Some(params)) = params.get(at)
        {
            let details = plan.details.get_or_insert_default();
            details
                .cancelled_ids
                .extend(params.cancelled_id.map(id_key));
        }
    }
    // Unless each has an id of its own, a cheap call's ending could settle a costly call.
    let enforced = |reservation: &Reservation| !reservation.entry(scope).rule.shadow;
    if let Some(ids) = work.batch_ids.as_ref().filter(|ids| ids.len() > 1)
        && plan.reservations.iter().any(enforced)
    {
        let mut ids: Vec<Option<u128>> = ids.iter().map(|&(_, id)| id).collect();
        ids.sort_unstable();
        if ids[0].is_none() || ids.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(RequestError::IdInUse);
        }
    }
    Ok(())
}

/// How much of the messages a plan can rely on.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// They were read from this body.
    Body(&'a Received),
    /// They are a guess, so only what is surely owed is charged.
    Guess,
}

/// The messages' parameters, which take a second pass over the body if they are asked for.
pub(super) struct LazyParams<'a> {
    pub(super) source: Source<'a>,
    read: Option<Box<Result<SmallVec<[Params<'a>; 1]>, Unreadable>>>,
}

impl<'a> LazyParams<'a> {
    #[inline]
    pub(super) fn new(source: Source<'a>) -> Self {
        Self { source, read: None }
    }

    pub(super) fn get(&mut self, at: usize) -> Result<Option<&Params<'a>>, Unreadable> {
        let Source::Body(body) = self.source else {
            return Ok(None);
        };
        match &**self
            .read
            .get_or_insert_with(|| Box::new(read_params(body.whole())))
        {
            Ok(params) => Ok(params.get(at)),
            Err(cause) => Err(*cause),
        }
    }
}

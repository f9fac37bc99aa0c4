//! Bounds the memory that bodies take, for each caller and in all.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use ahash::RandomState;
use smallvec::SmallVec;

use crate::{
    policy::BodyLimits,
    refusal::RequestError,
    store::Subject,
    sync::{lock, remember_task},
};

/// A complete body of up to this size is counted but never refused, so that a caller whose uploads
/// fill its bound can still cancel them.
const ALWAYS_FITS: usize = 4096;

#[derive(Default)]
pub(crate) struct Budget {
    holders: Mutex<Holders>,
    /// What they all hold. It changes only under their lock.
    bytes: AtomicUsize,
}

#[derive(Default)]
struct Holders {
    by_caller: HashMap<Subject, Holder, RandomState>,
    last_number: u64,
}

#[derive(Default)]
struct Holder {
    bodies: SmallVec<[HeldBody; 1]>,
    bytes: usize,
}

#[derive(Default)]
struct HeldBody {
    number: u64,
    bytes: usize,
    is_complete: bool,
    /// The task to wake if the body must go.
    task: Option<Waker>,
}

/// One body's part of the budget, which is given back when this drops.
pub(crate) struct Share {
    budget: Arc<Budget>,
    caller: Subject,
    /// It gets one when it is first counted. If the budget has forgotten it since, the body must go.
    number: Option<u64>,
}

impl Share {
    pub(crate) fn new(budget: &Arc<Budget>, caller: Subject) -> Self {
        Self {
            budget: Arc::clone(budget),
            caller,
            number: None,
        }
    }

    /// Counts `bytes` for the body, and is ready if it may be held no longer.
    pub(crate) fn poll_refused(
        &mut self,
        cx: &Context<'_>,
        bytes: usize,
        is_complete: bool,
        limits: &BodyLimits,
    ) -> Poll<RequestError> {
        let (budget, holders) = (&self.budget, &mut *lock(&self.budget.holders));
        let holder = holders.by_caller.get(&self.caller);
        let at = holder.and_then(|holder| holder.find(self.number?));
        if self.number.is_some() && at.is_none() {
            return Poll::Ready(RequestError::Overloaded);
        }
        let known = holder.zip(at).map(|(holder, at)| &holder.bodies[at]);
        let before = known.map_or(0, |body| body.bytes);
        let has_grown =
            known.is_none_or(|body| (body.bytes, body.is_complete) != (bytes, is_complete));
        if has_grown && (bytes > ALWAYS_FITS || !is_complete) {
            // Only the other bodies are held against a bound, so one body can pass it.
            let others = holder.map_or(0, |holder| holder.bytes) - before;
            let is_one_too_many = known.is_none()
                && !is_complete
                && holder.is_some_and(|holder| holder.unfinished() >= limits.max_uploads_per_ip);
            if is_one_too_many || (holder.is_some() && others >= limits.max_upload_bytes_per_ip) {
                return Poll::Ready(RequestError::TooManyUploads);
            }
            let is_small = others + bytes <= limits.small_upload_size;
            while !is_small && budget.bytes.load(Relaxed) - before >= limits.max_upload_bytes {
                match budget.evict_largest(holders, self.caller, limits) {
                    Some(evicted) if evicted == self.caller => {
                        return Poll::Ready(RequestError::Overloaded);
                    }
                    Some(_) => {}
                    None => break,
                }
            }
        }

        let holder = holders.by_caller.entry(self.caller).or_default();
        let at = at.unwrap_or_else(|| {
            holders.last_number += 1;
            holder.bodies.push(HeldBody {
                number: *self.number.insert(holders.last_number),
                ..HeldBody::default()
            });
            holder.bodies.len() - 1
        });
        let body = &mut holder.bodies[at];
        (body.bytes, body.is_complete) = (bytes, is_complete);
        remember_task(&mut body.task, cx);
        holder.bytes = holder.bytes - before + bytes;
        budget.recount(before, bytes);
        Poll::Pending
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let holders = &mut *lock(&self.budget.holders);
        if let Entry::Occupied(mut holder) = holders.by_caller.entry(self.caller)
            && let Some(at) = self.number.and_then(|number| holder.get().find(number))
        {
            let bytes = holder.get_mut().bodies.swap_remove(at).bytes;
            holder.get_mut().bytes -= bytes;
            self.budget.recount(bytes, 0);
            if holder.get().bodies.is_empty() {
                holder.remove();
            }
        }
    }
}

impl Holder {
    fn find(&self, number: u64) -> Option<usize> {
        self.bodies.iter().position(|body| body.number == number)
    }

    fn unfinished(&self) -> usize {
        self.bodies.iter().filter(|body| !body.is_complete).count()
    }
}

impl Budget {
    /// Whether so little is held that no caller's complete body would be refused.
    #[inline]
    pub(crate) fn has_room_for_all(&self, limits: &BodyLimits) -> bool {
        self.bytes.load(Relaxed) < limits.max_upload_bytes_per_ip.min(limits.max_upload_bytes)
    }

    /// The holders must be locked.
    fn recount(&self, before: usize, after: usize) {
        self.bytes
            .store(self.bytes.load(Relaxed) - before + after, Relaxed);
    }

    /// Takes all its bodies from the caller who holds most, unless even that one holds little. Of
    /// equals, the one that `asks` for room is the last to go.
    #[cold]
    fn evict_largest(
        &self,
        holders: &mut Holders,
        asks: Subject,
        limits: &BodyLimits,
    ) -> Option<Subject> {
        let (&largest, _) = holders
            .by_caller
            .iter()
            .filter(|(_, holder)| holder.bytes > limits.small_upload_size)
            .max_by_key(|&(&caller, holder)| (holder.bytes, caller != asks))?;
        let holder = holders.by_caller.remove(&largest)?;
        self.recount(holder.bytes, 0);
        let tasks = holder.bodies.into_iter().filter_map(|body| body.task);
        tasks.for_each(Waker::wake);
        Some(largest)
    }
}

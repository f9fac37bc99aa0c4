//! Bounds the memory that bodies take, for each caller and in all.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use ahash::RandomState;
use smallvec::SmallVec;

use crate::{
    policy::BodyLimits,
    refusal::RequestError,
    store::Subject,
    sync::{Signal, lock},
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

type Holders = HashMap<Subject, Holder, RandomState>;

#[derive(Default)]
struct Holder {
    bodies: SmallVec<[HeldBody; 1]>,
    bytes: usize,
}

struct HeldBody {
    evicted: Arc<Signal>,
    bytes: usize,
    is_complete: bool,
}

/// One body's part of the budget, which is given back when this drops.
pub(crate) struct Share {
    budget: Arc<Budget>,
    caller: Subject,
    /// It is raised when the body must go. It also tells this body from the caller's others.
    evicted: Arc<Signal>,
    /// What the budget was last told.
    counted: Option<(usize, bool)>,
}

impl Share {
    pub(crate) fn new(budget: &Arc<Budget>, caller: Subject) -> Self {
        Self {
            budget: Arc::clone(budget),
            caller,
            evicted: Arc::default(),
            counted: None,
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
        match self.grow(bytes, is_complete, limits) {
            Ok(()) => self.evicted.poll(cx).map(|()| RequestError::Overloaded),
            Err(error) => Poll::Ready(error),
        }
    }

    /// Grows the share to `bytes`. Each bound can be passed by one body, since it is only the other
    /// bodies that are held against it.
    fn grow(
        &mut self,
        bytes: usize,
        is_complete: bool,
        limits: &BodyLimits,
    ) -> Result<(), RequestError> {
        if self.counted == Some((bytes, is_complete)) {
            return Ok(());
        }
        let before = self.counted.map_or(0, |(bytes, _)| bytes);
        let may_refuse = bytes > ALWAYS_FITS || !is_complete;
        let holders = &mut *lock(&self.budget.holders);

        let held = holders.get(&self.caller);
        if self.counted.is_some() && held.is_none_or(|holder| holder.find(&self.evicted).is_none())
        {
            return Err(RequestError::Overloaded);
        }
        if let Some(holder) = held.filter(|_| may_refuse) {
            let unfinished = || {
                holder
                    .bodies
                    .iter()
                    .filter(|body| !body.is_complete)
                    .count()
            };
            let is_another = self.counted.is_none() && !is_complete;
            if (is_another && unfinished() >= limits.max_uploads_per_ip)
                || holder.bytes - before >= limits.max_upload_bytes_per_ip
            {
                return Err(RequestError::TooManyUploads);
            }
        }
        let is_small =
            held.map_or(0, |holder| holder.bytes) - before + bytes <= limits.small_upload_size;
        while may_refuse
            && !is_small
            && self.budget.bytes.load(Relaxed) - before >= limits.max_upload_bytes
        {
            match self.budget.evict_largest(holders, self.caller, limits) {
                Some(evicted) if evicted == self.caller => return Err(RequestError::Overloaded),
                Some(_) => {}
                None => break,
            }
        }

        let body = HeldBody {
            evicted: Arc::clone(&self.evicted),
            bytes,
            is_complete,
        };
        let holder = holders.entry(self.caller).or_default();
        match holder.find(&self.evicted) {
            Some(at) => holder.bodies[at] = body,
            None => holder.bodies.push(body),
        }
        holder.bytes = holder.bytes - before + bytes;
        let in_all = self.budget.bytes.load(Relaxed) - before + bytes;
        self.budget.bytes.store(in_all, Relaxed);
        self.counted = Some((bytes, is_complete));
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let holders = &mut *lock(&self.budget.holders);
        if let Entry::Occupied(mut holder) = holders.entry(self.caller)
            && let Some(at) = holder.get().find(&self.evicted)
        {
            let bytes = holder.get_mut().bodies.swap_remove(at).bytes;
            holder.get_mut().bytes -= bytes;
            self.budget.bytes.fetch_sub(bytes, Relaxed);
            if holder.get().bodies.is_empty() {
                holder.remove();
            }
        }
    }
}

impl Holder {
    fn find(&self, signal: &Arc<Signal>) -> Option<usize> {
        self.bodies
            .iter()
            .position(|body| Arc::ptr_eq(&body.evicted, signal))
    }
}

impl Budget {
    /// Whether so little is held that no caller's complete body would be refused.
    #[inline]
    pub(crate) fn has_room_for_all(&self, limits: &BodyLimits) -> bool {
        self.bytes.load(Relaxed) < limits.max_upload_bytes_per_ip.min(limits.max_upload_bytes)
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
            .iter()
            .filter(|(_, holder)| holder.bytes > limits.small_upload_size)
            .max_by_key(|&(&caller, holder)| (holder.bytes, caller != asks))?;
        let holder = holders.remove(&largest)?;
        self.bytes.fetch_sub(holder.bytes, Relaxed);
        holder.bodies.iter().for_each(|body| body.evicted.raise());
        Some(largest)
    }
}

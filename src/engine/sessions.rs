//! The unanswered calls of each MCP session, so that a later request can cancel or resume them.

use std::ops::Deref;

use ahash::RandomState;
use dashmap::DashMap;
use smallvec::SmallVec;

use super::call::{Call, SharedCall};
use crate::headers::SessionId;

#[derive(Default)]
pub(super) struct Sessions(DashMap<SessionId, SmallVec<[SharedCall; 2]>, RandomState>);

impl Sessions {
    pub(super) fn calls(&self, session: SessionId) -> Vec<SharedCall> {
        let calls = self.0.get(&session);
        calls.map(|calls| calls.to_vec()).unwrap_or_default()
    }
}

/// A call that is listed under its session, if it has one, until this drops.
pub(super) struct Registration(pub(super) SharedCall);

impl Registration {
    #[inline(always)]
    pub(super) fn without_session(call: Call) -> Self {
        Self(SharedCall::new(call))
    }

    /// With `needs_own_id`, it is `None` if another call in the session is waiting for an answer
    /// under the same id.
    #[inline(always)]
    pub(super) fn in_session(
        mut call: Call,
        session: SessionId,
        id: Option<&str>,
        needs_own_id: bool,
    ) -> Option<Self> {
        (call.session, call.id) = (Some(session), id.map(Box::from));
        let call = SharedCall::new(call);
        let mut calls = call.engine.shared.sessions.0.entry(session).or_default();
        if needs_own_id && calls.iter().any(|other| other.shares_an_id_with(&call)) {
            return None;
        }
        calls.push(SharedCall::clone(&call));
        drop(calls);
        Some(Self(call))
    }
}

impl Deref for Registration {
    type Target = Call;

    #[inline]
    fn deref(&self) -> &Call {
        &self.0
    }
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        if let Some(session) = &self.session {
            let sessions = &self.engine.shared.sessions;
            sessions.0.remove_if_mut(session, |_, calls| {
                calls.retain(|call| !SharedCall::ptr_eq(call, &self.0));
                calls.is_empty()
            });
        }
    }
}

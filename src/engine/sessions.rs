//! The unanswered calls of each MCP session, so that a later request can cancel or resume them.

use std::{ops::Deref, sync::Arc};

use ahash::RandomState;
use dashmap::DashMap;
use http::{HeaderName, request::Parts};
use smallvec::SmallVec;

use super::call::Call;
use crate::{
    digest::digest,
    headers::{SESSION_ID, lines},
};

/// A digest of an endpoint and a session's id. The id is a secret between client and server, so
/// whoever has it may act on the session's calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SessionId(u128);

impl SessionId {
    pub(super) fn of(scope: u64, head: &Parts) -> Option<Self> {
        let id = lines(
            &head.headers,
            &const { HeaderName::from_static(SESSION_ID) },
        )
        .next()?;
        Some(Self(digest(&[&scope.to_le_bytes(), id])))
    }
}

#[derive(Default)]
pub(super) struct Sessions(DashMap<SessionId, SmallVec<[Arc<Call>; 2]>, RandomState>);

impl Sessions {
    pub(super) fn calls(&self, session: SessionId) -> Vec<Arc<Call>> {
        let calls = self.0.get(&session);
        calls.map(|calls| calls.to_vec()).unwrap_or_default()
    }
}

/// A call that is listed under its session, if it has one, until this drops.
pub(super) struct Registration(pub(super) Arc<Call>);

impl Registration {
    #[inline(always)]
    pub(super) fn without_session(call: Call) -> Self {
        Self(Arc::new(call))
    }

    /// With `needs_own_id`, it is `None` if another call in the session is waiting for an answer
    /// under the same id.
    pub(super) fn in_session(
        mut call: Call,
        session: SessionId,
        id: Option<&str>,
        needs_own_id: bool,
    ) -> Option<Self> {
        (call.session, call.id) = (Some(session), id.map(Box::from));
        let call = Arc::new(call);
        let mut calls = call.engine.shared.sessions.0.entry(session).or_default();
        if needs_own_id && calls.iter().any(|other| other.shares_an_id_with(&call)) {
            return None;
        }
        calls.push(Arc::clone(&call));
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
                calls.retain(|call| !Arc::ptr_eq(call, &self.0));
                calls.is_empty()
            });
        }
    }
}

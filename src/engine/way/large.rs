//! How a complete body that is large comes to count against the bounds on memory.

use std::{
    ops::ControlFlow::Continue,
    sync::{Arc, Mutex},
    task::{Poll, Waker},
};

use arc_swap::Guard;
use bytes::Bytes;
use http::request::Parts;
use http_body::Body;

use super::{Flow, Step, Way};
use crate::engine::{
    BodyWatch, BoxError, Engine,
    body::{KeptId, Received},
    large_body::LargeBody,
    screen::LARGE,
};

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Way<B> {
    /// A smaller body counts only while it waits, since a socket's buffer takes it at once.
    #[inline(always)]
    pub(super) fn is_large(&self, engine: &Engine) -> bool {
        self.body.progress.len() > engine.policy.settings.bodies.small_upload_size
    }

    /// A body that came whole, while no bound could refuse it, is counted only once it has to wait.
    #[inline(always)]
    pub(super) fn must_meet_bounds(&self, engine: &Engine) -> bool {
        let (budget, limits) = (&engine.shared.budget, &engine.policy.settings.bodies);
        self.is_large(engine) && (self.body.has_share() || !budget.has_room_for_all(limits))
    }

    #[inline(always)]
    pub(super) fn needs_screening(&self) -> bool {
        self.body.progress.len() > LARGE && self.screening().is_none()
    }

    /// It screens first, so that a spent caller's body pushes out nobody else's.
    #[inline(never)]
    pub(super) fn meet_bounds(&mut self, head: &Parts, engine: &Arc<Engine>) -> Flow {
        if self.needs_screening() {
            self.screen(head, engine);
            self.stop_if_screened_out(head, engine)?;
        }
        match self.poll_bounds(Waker::noop(), true, engine) {
            Poll::Ready(error) => self.fail(head, engine, error),
            Poll::Pending => Continue(Step::Plan),
        }
    }

    /// Gives what the forwarded body must keep until it is taken.
    #[inline(never)]
    pub(super) fn watch_large_body(&mut self, engine: &Arc<Engine>) -> Arc<LargeBody> {
        let held = self.body.progress.held();
        let body = Arc::new(LargeBody {
            id: held.map_or(KeptId::Read(None), Received::keep_id),
            context: self.context,
            len: self.body.progress.len(),
            share: Mutex::new(self.body.take_share()),
            charges: self.plan.take_paid_charges(),
            paid_at: self.paid_at,
        });
        let watched = Arc::downgrade(&body);
        match &mut self.permit {
            Some(permit) => {
                let engine = Guard::from_inner(Arc::clone(engine));
                permit.extras().large_body = Some(BodyWatch::new(watched, engine));
            }
            None => self.unwatched_body = Some(watched),
        }
        body
    }
}

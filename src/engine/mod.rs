//! Runs a policy. [`way`] holds the whole way of a request, and the rest are its steps.

mod addressees;
mod admission;
mod ban;
mod body;
mod call;
mod charges;
mod context;
mod details;
mod large_body;
mod permit;
mod plan;
mod queue;
mod report;
mod screen;
mod sessions;
mod settlement;
mod setup;
mod shortcut;
mod unanswered;
mod usage;
mod waiter;
mod way;
mod work;

use std::sync::{Arc, Mutex, Weak};

use http::request::Parts;

use self::{body::Budget, context::RequestContext, queue::Queue, sessions::Sessions};
pub(crate) use self::{
    body::Forwarded,
    large_body::BodyWatch,
    permit::Permit,
    setup::Setup,
    way::{Answer, Way},
};
pub use self::{
    call::CallCost,
    usage::{HandleError, RateLimitInfo, Usage},
};
use crate::{
    headers::Transport,
    policy::Policy,
    route::RouteMatch,
    store::{Memory, Store},
    sync::lock,
    telemetry::{Notices, Top, TopTracker},
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A policy with its store. A reload makes a new engine over the same counters.
pub(crate) struct Engine {
    pub(crate) policy: Policy,
    store: Arc<dyn Store>,
    /// The counters in this process, and the clock. Unless there is Redis, this is the store.
    memory: Arc<Memory>,
    /// Whether other processes change the counters too.
    is_shared: bool,
    shared: Arc<Shared>,
}

/// What outlasts a reload.
#[derive(Default)]
struct Shared {
    newest: Mutex<Weak<Engine>>,
    notices: Notices,
    budget: Arc<Budget>,
    queue: Queue,
    sessions: Sessions,
    top: std::sync::OnceLock<TopTracker>,
}

impl Engine {
    fn new(
        policy: Policy,
        memory: Arc<Memory>,
        store: Arc<dyn Store>,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        let shared = previous
            .map(|previous| Arc::clone(&previous.shared))
            .unwrap_or_default();
        let engine = Arc::new(Self {
            is_shared: store.is_shared(),
            policy,
            store,
            memory,
            shared,
        });
        *lock(&engine.shared.newest) = Arc::downgrade(&engine);
        // The first waiter in each line plans again under the new policy, and then the next one.
        engine.shared.queue.wake_all();
        engine
    }

    /// The engine of the latest reload, with the request as it sees it. `None` if there has been no
    /// reload, or if the request's endpoint is gone: it then ends under the policy that it began under.
    fn successor(
        self: &Arc<Self>,
        context: &RequestContext,
        head: &Parts,
    ) -> Option<(Arc<Self>, RequestContext)> {
        let newest = lock(&self.shared.newest).upgrade();
        let newest = newest.filter(|newest| !Arc::ptr_eq(newest, self))?;
        let mut scopes = newest.policy.scopes.iter();
        let index = scopes.position(|scope| scope.id == self.scope(context).id)?;
        let mut context = newest.locate(
            RouteMatch {
                index,
                ..context.route
            },
            head,
        );
        newest.identify(&mut context, head);
        context.transport = Transport::of(&head.headers);
        Some((newest, context))
    }

    pub(crate) fn stop_waiting(&self) {
        self.shared.queue.close();
    }

    fn top_tracker(&self) -> Option<&TopTracker> {
        let is_on = self.policy.settings.track_top;
        is_on.then(|| self.shared.top.get_or_init(TopTracker::new))
    }

    pub(crate) fn top(&self) -> Option<Top> {
        self.top_tracker().map(TopTracker::snapshot)
    }

    fn now(&self) -> u64 {
        self.memory.clock().now()
    }
}

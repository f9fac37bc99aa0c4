//! Turns away a large body whose caller is spent or banned, before it is held or parsed.

use std::time::Duration;

use http::request::Parts;

use super::{
    Engine,
    context::RequestContext,
    plan::{Plan, Planner},
    report::statuses,
};
use crate::{
    calendar::SECOND,
    jsonrpc::Message,
    policy::BuiltIn,
    refusal::RequestError,
    store::{Change, Charge, Charges, Limit, Meter, Readings, Room, Store},
};

/// A body of up to this size costs less to read than to screen.
pub(super) const LARGE: usize = 16 << 10;

/// Stands for a call of an unknown tool.
const SOME_CALL: &[u8] = br#"{"method":"tools/call"}"#;

pub(super) enum Screening {
    Passed,
    /// The caller is spent, but the body starts as control traffic does.
    PassedAsControl,
    Refused(Box<Refused>),
}

pub(super) enum Refused {
    /// By a rule. The readings are those of the plan's charges.
    Limit(Readings),
    Error(RequestError),
}

impl Engine {
    /// Judges a large body by its first bytes, which may be none. A body that does not say what it is
    /// is taken for a tool call. After a refusal, `plan` holds what the request was taken to owe.
    pub(super) fn screen(
        &self,
        context: &RequestContext,
        head: &Parts,
        start: &[u8],
        plan: &mut Plan,
    ) -> Screening {
        let mut refuses = |message: Message<'_>| {
            Planner::new(self, context, head).plan_guess(plan, &message, None);
            let readings = self.store.peek_locally(&plan.charges);
            let scope = self.scope(context);
            // A request that a rule would let wait must be kept.
            let refuses = statuses(scope, &plan.charges, &readings).any(|status| {
                let rule = &scope.rules[status.charge.rule_index as usize].rule;
                !status.charge.shadow
                    && status.reading.room.is_lacking()
                    && rule
                        .wait
                        .zip(status.wait())
                        .is_none_or(|(allowed, needed)| {
                            status.charge.meter != Meter::InFlight && needed > allowed
                        })
            });
            refuses.then(|| Screening::Refused(Box::new(Refused::Limit(readings))))
        };
        let some_call = || Message::from_start(SOME_CALL);
        let seen = Message::from_start(start);
        let is_json = matches!(start.trim_ascii_start(), [] | [b'{' | b'[' | 0xEF, ..]);
        let (refusal, is_spent_control) = match BuiltIn::of_message(&seen, &head.headers) {
            Some(BuiltIn::Control) => {
                let is_spent = refuses(some_call()).is_some();
                (refuses(seen), is_spent)
            }
            None if is_json => (refuses(some_call()), false),
            _ => (refuses(seen), false),
        };
        if let Some(refusal) = refusal {
            return refusal;
        }
        match self.memory.peek_locally(&self.waste(context, 1))[0].room {
            Room::After(wait) => {
                let error = RequestError::TooManyRefusedUploads(Duration::from_nanos(wait));
                Screening::Refused(Box::new(Refused::Error(error)))
            }
            _ if is_spent_control => Screening::PassedAsControl,
            _ => Screening::Passed,
        }
    }

    /// Notes that a large body was parsed for a caller who could not pay for it. A body's start can
    /// lie, so this is what bounds the work that such a caller can cause.
    pub(super) fn record_waste(&self, context: &RequestContext, bytes: usize) {
        self.memory
            .adjust(&self.waste(context, bytes), Change::Add, self.now());
    }

    /// In a minute, a caller may waste as many bytes as it may hold at once. They count in KiB.
    fn waste(&self, context: &RequestContext, bytes: usize) -> Charges {
        let limit = self
            .policy
            .settings
            .bodies
            .max_upload_bytes_per_ip
            .div_ceil(1024);
        let charge = Charge {
            subject: context.caller,
            // Rules' ids are digests, so none is zero.
            rule: 0,
            meter: Meter::Sliding {
                period: 60 * SECOND,
            },
            limit: Limit::AtMost(limit.try_into().unwrap_or(u32::MAX)),
            units: bytes.div_ceil(1024) as u64,
            takes: true,
            shadow: false,
            rule_index: 0,
        };
        Charges {
            scope: self.scope(context).id,
            network: context.origin.network(),
            list: [charge].into_iter().collect(),
        }
    }
}

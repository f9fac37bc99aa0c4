//! From a request's messages to what it owes.

use http::request::Parts;
use smallvec::SmallVec;

use super::{
    Engine,
    body::Received,
    charges::{self, ChargeWriter, ban_charge, message_subject},
    context::RequestContext,
    details::{Details, LazyParams, Source, describe_messages, find_work},
    settlement::{Reservation, Reservations},
    work::Work,
};
use crate::{
    jsonrpc::{Depth, Message, Messages, Unreadable, argument_cost},
    policy::{BuiltIn, FixedId, Scope, ScopeRule},
    refusal::RequestError,
    store::{Charge, Charges, Meter, Reading, Room, Subject, TableId},
    telemetry::Notice,
};

/// What a request owes. It borrows nothing, so it can wait.
pub(super) struct Plan {
    pub(super) charges: Charges,
    /// The policy's own charges, if the request paid those instead.
    pub(super) fixed: Option<FixedId>,
    /// The kind of traffic of the first message.
    pub(super) traffic: BuiltIn,
    pub(super) messages: usize,
    /// Only scopes that follow calls fill these two in.
    pub(super) reservations: Reservations,
    pub(super) work: Work,
    /// Only observed requests and cancellations need more.
    pub(super) details: Option<Box<Details>>,
}

/// What an admitted request has paid, in the form that is cheapest to keep.
pub(super) enum PaidCharges {
    Fixed(FixedId),
    Planned(Box<Charges>),
}

/// What one message owes one rule.
struct Demand {
    subject: Subject,
    units: u64,
}

impl Plan {
    #[inline(always)]
    pub(super) fn empty() -> Self {
        Self {
            charges: Charges::default(),
            fixed: None,
            traffic: BuiltIn::Requests,
            messages: 1,
            reservations: Reservations::new(),
            work: Work::default(),
            details: None,
        }
    }

    #[inline]
    pub(super) fn take_paid_charges(&mut self) -> PaidCharges {
        match self.fixed {
            Some(id) => PaidCharges::Fixed(id),
            None => PaidCharges::Planned(Box::new(std::mem::take(&mut self.charges))),
        }
    }

    /// Whether an enforced charge lacks room.
    pub(super) fn is_refused(&self, readings: &[Reading]) -> bool {
        let mut charges = self.charges.list.iter().zip(readings);
        charges.any(|(charge, reading)| !charge.shadow && reading.room.is_lacking())
    }

    pub(super) fn checks_bans(&self) -> bool {
        self.charges
            .list
            .iter()
            .any(|charge| charge.meter == Meter::Ban)
    }

    /// Drops the charges that an admitted request did not pay: those of shadow rules without room,
    /// and those that a failed store waved through.
    pub(super) fn keep_paid_charges(&mut self, readings: &[Reading]) {
        let unpaid = self
            .charges
            .list
            .iter()
            .zip(readings)
            .filter(|(_, reading)| reading.room != Room::Fits);
        let rules: Vec<u64> = unpaid.map(|(charge, _)| charge.rule).collect();
        self.charges
            .list
            .retain(|charge| charge.meter == Meter::InFlight || !rules.contains(&charge.rule));
        let charges = &self.charges.list;
        self.reservations
            .retain(|reservation| charges.iter().any(|charge| reservation.is_on(charge)));
    }
}

/// Reads a body as far as the scope's rules need.
#[inline(always)]
pub(super) fn read_messages<'a>(
    scope: &Scope,
    body: &'a Received,
    max_batch: usize,
    messages: &mut Messages<'a>,
) -> Result<(), Unreadable> {
    if scope.needs.names {
        let outcome = messages.read(
            body.whole(),
            Depth::Names(scope.prefilter.as_ref()),
            max_batch,
        );
        // A shadow rule refuses nothing, not even by looking deeper than the others would.
        if outcome.is_ok() || scope.needs.names_strictly {
            return outcome;
        }
    }
    messages.read(body.whole(), Depth::Call, max_batch)
}

/// Works out one request's plan.
pub(super) struct Planner<'a> {
    engine: &'a Engine,
    scope: &'a Scope,
    context: &'a RequestContext,
    head: &'a Parts,
    /// Each key is asked once, so that all its rules agree and none pays for a second digest.
    subjects: SmallVec<[(usize, Subject); 2]>,
}

impl<'a> Planner<'a> {
    #[inline]
    pub(super) fn new(engine: &'a Engine, context: &'a RequestContext, head: &'a Parts) -> Self {
        Self {
            engine,
            scope: engine.scope(context),
            context,
            head,
            subjects: SmallVec::new(),
        }
    }

    /// Plans a request whose body is not read, or is bad, as one message of this traffic.
    pub(super) fn plan_one(&mut self, plan: &mut Plan, traffic: BuiltIn) {
        self.plan_guess(plan, &Message::REQUEST, Some(traffic));
    }

    /// Plans what a request surely owes, if it holds this message.
    pub(super) fn plan_guess(
        &mut self,
        plan: &mut Plan,
        message: &Message<'_>,
        traffic: Option<BuiltIn>,
    ) {
        // A guess is never read any deeper, so planning it cannot fail.
        _ = self.plan(plan, std::slice::from_ref(message), traffic, Source::Guess);
    }

    /// Plans a body whose messages have been read.
    #[inline(never)]
    pub(super) fn plan_body(
        &mut self,
        plan: &mut Plan,
        body: &Received,
        messages: &Messages<'_>,
    ) -> Result<(), RequestError> {
        let list = match &*messages.list {
            [] => &[Message::REQUEST],
            list => list,
        };
        let traffic = messages.is_batch.then_some(BuiltIn::Requests);
        self.plan(plan, list, traffic, Source::Body(body))
    }

    /// `traffic` is that of a message which is not JSON-RPC, if the head does not decide it.
    fn plan(
        &mut self,
        plan: &mut Plan,
        messages: &[Message<'_>],
        traffic: Option<BuiltIn>,
        source: Source<'_>,
    ) -> Result<(), RequestError> {
        let (engine, scope, head) = (self.engine, self.scope, self.head);
        (plan.messages, plan.work, plan.details) = (messages.len(), Work::default(), None);
        let charges = &mut plan.charges;
        (charges.scope, charges.network) = (scope.id, self.context.origin.network());
        charges.list.clear();
        plan.reservations.clear();
        let tier = scope
            .needs
            .tiers
            .then(|| engine.tier(self.context, head))
            .flatten();
        let overrides = head.extensions.get();
        let writer = ChargeWriter::new(engine, scope, overrides);
        let mut params = LazyParams::new(source);
        let mut is_all_control = true;

        for (at, message) in messages.iter().enumerate() {
            let traffic = BuiltIn::of_message(message, &head.headers)
                .or(traffic)
                .unwrap_or_else(|| engine.traffic_of_head(self.context, head));
            if at == 0 {
                plan.traffic = traffic;
            }
            is_all_control &= traffic == BuiltIn::Control;
            for price in &*scope.index.prices(traffic, message) {
                let entry = &scope.rules[price.rule_index as usize];
                let mut demand = Demand {
                    subject: self.context.caller,
                    units: price.units.into(),
                };
                if !entry.is_plain {
                    match self.refine(entry, demand.units, message, at, &mut params) {
                        Ok(Some(refined)) => demand = refined,
                        // A shadow rule refuses nothing, not even an argument that it cannot read.
                        Err(error) if !entry.rule.shadow => return Err(error),
                        _ => continue,
                    }
                }
                let tier = entry.tier_place(tier.as_deref());
                if entry.rule.reads_responses() && demand.units > 0 {
                    plan.reservations.push(Reservation::new(
                        at,
                        entry,
                        tier,
                        demand.subject,
                        demand.units,
                    ));
                }
                writer.message(charges, entry, tier, demand.subject, demand.units, at > 0);
            }
        }
        if !plan.reservations.is_empty() {
            plan.work.overrides = overrides.cloned();
        }
        if !self.context.origin.is_known() {
            let is_by_address = |charge: &Charge| charge.subject.table == TableId::ADDRESSES;
            let notices = &engine.shared.notices;
            notices.log_if(Notice::NoAddress, || charges.list.iter().any(is_by_address));
        }
        if !is_all_control && engine.may_hold_bans() {
            self.write_ban_checks(charges);
        }
        // One message's charges on one subject are in order already.
        if scope.keys.len() > 1 || messages.len() > 1 {
            charges::sort(charges);
        }
        if engine.policy.settings.is_observed() {
            describe_messages(plan, messages);
        }
        match scope.needs.sessions {
            true => find_work(scope, plan, messages, &mut params),
            false => Ok(()),
        }
    }

    /// What a message owes a rule that has conditions, another key, or needs the call's arguments.
    /// `None` if the rule does not apply.
    #[inline(never)]
    fn refine(
        &mut self,
        entry: &ScopeRule,
        mut units: u64,
        message: &Message<'_>,
        at: usize,
        params: &mut LazyParams<'_>,
    ) -> Result<Option<Demand>, RequestError> {
        if !entry.rule.applies_to(self.head) {
            return Ok(None);
        }
        let subject = self.subject(entry.key_index);
        if !entry.depends_on_call {
            return Ok(Some(Demand { subject, units }));
        }
        if let Source::Guess = params.source {
            let is_sure =
                !entry.reads_arguments && (message.tool().is_some() || !message.is_call());
            if !is_sure {
                return Ok(None);
            }
        }
        let arguments = match entry.reads_arguments && message.is_call() {
            true => params.get(at)?.and_then(|params| params.arguments),
            false => None,
        };
        let bad = |pointer, cause| RequestError::BadArgument(format!("{pointer} {cause}").into());
        if let Some((pointer, default)) = entry.cost_argument.as_ref().filter(|_| message.is_call())
        {
            let factor = argument_cost(arguments, pointer).map_err(|cause| bad(pointer, cause))?;
            units = units.saturating_mul(factor.unwrap_or((*default).into()));
        }
        let tool = message.tool().unwrap_or_default();
        let parts = self.scope.keys[entry.key_index].of_message.iter();
        let parts = parts.map(|part| part.digest(tool, arguments));
        let subject =
            message_subject(subject, parts).map_err(|(pointer, cause)| bad(pointer, cause))?;
        Ok(Some(Demand { subject, units }))
    }

    #[inline]
    fn subject(&mut self, key_index: usize) -> Subject {
        if key_index == 0 {
            return self.context.caller;
        }
        if let Some(&(_, subject)) = self.subjects.iter().find(|(known, _)| *known == key_index) {
            return subject;
        }
        let subject = self
            .engine
            .subject(&self.scope.keys[key_index], self.context, self.head);
        self.subjects.push((key_index, subject));
        subject
    }

    fn write_ban_checks(&mut self, charges: &mut Charges) {
        let (scope, first) = (self.scope, charges.list.len());
        for &key_index in &scope.ban_keys {
            let subject = self.subject(key_index);
            if charges.list[first..]
                .iter()
                .all(|check| check.subject != subject)
            {
                charges.list.push(ban_charge(scope, subject, false));
            }
        }
        if scope.ban_duration.is_some() && scope.rules[BuiltIn::Ban as usize].rule.shadow {
            charges
                .list
                .push(ban_charge(scope, self.context.caller, true));
        }
    }
}

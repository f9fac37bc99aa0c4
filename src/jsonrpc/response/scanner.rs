//! Follows the tokens of a response to the few members that say how it ended.

use smallvec::SmallVec;

use super::{
    Cost, Ending, EndingKind,
    tokens::{Token, Tokenizer},
};
use crate::jsonrpc::{number, text::Text};

/// Reads one JSON document, which is a message or a batch of them.
#[derive(Debug, Default)]
pub(super) struct Scanner {
    tokenizer: Tokenizer,
    state: State,
}

impl Scanner {
    pub(super) fn feed(&mut self, mut bytes: &[u8], on_ending: &mut dyn FnMut(Ending<'_>)) {
        let Self { tokenizer, state } = self;
        if !tokenizer.is_between_tokens() {
            let Some((token, rest)) = tokenizer.finish(bytes) else {
                return;
            };
            if state.skipped_depth == 0 {
                state.take(token, on_ending);
            }
            tokenizer.restart();
            bytes = rest;
        }
        while state.place != Place::Finished {
            if state.skipped_depth > 0 {
                let Some(rest) = tokenizer.skip_containers(bytes, &mut state.skipped_depth) else {
                    return;
                };
                bytes = rest;
            }
            let Some((token, rest)) = tokenizer.next(bytes) else {
                return;
            };
            state.take(token, on_ending);
            bytes = rest;
        }
    }

    /// Forgets the document, whether or not it was complete.
    pub(super) fn restart(&mut self) {
        self.tokenizer.restart();
        let state = &mut self.state;
        (state.place, state.member, state.skipped_depth) = (Place::Start, None, 0);
    }
}

/// The innermost container that is being read, as opposed to skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Start,
    Batch,
    Message,
    Error,
    Result,
    Meta,
    Costs,
    Finished,
}

/// What a key says about the value after it.
#[derive(Clone, Copy, Debug)]
enum Member {
    Id,
    Method,
    Result,
    Error,
    Code,
    IsError,
    Meta,
    Costs,
    Units,
    Other,
}

#[derive(Debug, Default)]
struct State {
    place: Place,
    is_batch: bool,
    /// The member whose value comes next. `None` if a key comes next.
    member: Option<Member>,
    /// How many containers are open inside a value that is being skipped.
    skipped_depth: u64,

    id: SmallVec<[u8; 64]>,
    has_method: bool,
    /// `None` until the message has a result or an error.
    kind: Option<EndingKind>,
    report: CostReport,
}

impl State {
    #[inline(always)]
    fn take(&mut self, token: Token<'_>, on_ending: &mut dyn FnMut(Ending<'_>)) {
        match token {
            Token::Open { is_object } => self.open(is_object),
            Token::Close => self.close(on_ending),
            Token::Scalar(scalar) => match self.member.take() {
                Some(member) => self.read_value(member, scalar),
                None => self.read_key(scalar),
            },
        }
    }

    #[inline(always)]
    fn read_key(&mut self, token: &[u8]) {
        let key = Text::of(token).unwrap_or_default().decode();
        self.member = Some(match (self.place, &*key) {
            (Place::Costs, name) if self.report.add_rule(name) => Member::Units,
            (Place::Batch, _) => return,
            // The document is text, such as an error page.
            (Place::Start | Place::Finished, _) => return self.place = Place::Finished,
            (Place::Message, b"id") => Member::Id,
            (Place::Message, b"method") => Member::Method,
            (Place::Message, b"result") => Member::Result,
            (Place::Message, b"error") => Member::Error,
            (Place::Error, b"code") => Member::Code,
            (Place::Result, b"isError") => Member::IsError,
            (Place::Result, b"_meta") => Member::Meta,
            (Place::Meta, b"mcp-rate-limit/cost") => Member::Costs,
            _ => Member::Other,
        });
    }

    /// `value` is empty for a container.
    #[inline(always)]
    fn read_value(&mut self, member: Member, value: &[u8]) {
        match (member, value) {
            (Member::Id, [b'"' | b'-' | b'0'..=b'9', ..]) => {
                self.id = SmallVec::from_slice(value);
            }
            (Member::Result, _) => _ = self.kind.get_or_insert(EndingKind::Success),
            // Some serializers write every field, and null for those that are not set.
            (Member::Method | Member::Error, b"null") => {}
            (Member::Method, _) => self.has_method = true,
            (Member::Error | Member::Code, _) => {
                let code = number::parse(value).filter(|_| matches!(member, Member::Code));
                self.kind = Some(EndingKind::Error { code });
            }
            (Member::IsError, b"true") if self.kind == Some(EndingKind::Success) => {
                self.kind = Some(EndingKind::ToolError);
            }
            (Member::Costs, _) => _ = self.report.add_rule(b""),
            (Member::Units, _) => self.report.set_last_units(number::units(value)),
            _ => {}
        }
    }

    fn open(&mut self, is_object: bool) {
        let member = self.member.take().unwrap_or(Member::Other);
        let inner = match (self.place, member, is_object) {
            (Place::Start, _, false) => Some(Place::Batch),
            (Place::Start | Place::Batch, _, true) => {
                self.is_batch = self.place == Place::Batch;
                (self.has_method, self.kind) = (false, None);
                self.id.clear();
                self.report.clear();
                Some(Place::Message)
            }
            (_, Member::Result, true) => Some(Place::Result),
            (_, Member::Error, true) => Some(Place::Error),
            (_, Member::Meta, true) => Some(Place::Meta),
            (_, Member::Costs, true) => return self.place = Place::Costs,
            _ => None,
        };
        self.read_value(member, &[]);
        match inner {
            Some(inner) => self.place = inner,
            None => self.skipped_depth = 1,
        }
    }

    fn close(&mut self, on_ending: &mut dyn FnMut(Ending<'_>)) {
        if self.place == Place::Message
            && !self.has_method
            && let Some(kind) = self.kind
        {
            on_ending(Ending {
                id: Some(&self.id[..]).filter(|id| !id.is_empty()),
                kind,
                costs: &self.report.costs(),
            });
        }
        self.member = None;
        self.place = match self.place {
            Place::Costs => Place::Meta,
            Place::Meta => Place::Result,
            Place::Result | Place::Error => Place::Message,
            Place::Message if self.is_batch => Place::Batch,
            Place::Message | Place::Batch | Place::Start | Place::Finished => Place::Finished,
        };
    }
}

/// The rules' names and the units that one result reports. The usual report needs no allocation.
#[derive(Debug, Default)]
struct CostReport(SmallVec<[(RuleName, Option<u64>); 2]>);

type RuleName = SmallVec<[u8; 24]>;

impl CostReport {
    /// Members beyond these are ignored.
    const MOST_COSTS: usize = 256;

    /// Adds a rule whose units are yet to be read, and says whether there was room for it.
    fn add_rule(&mut self, name: &[u8]) -> bool {
        let has_room = self.0.len() < Self::MOST_COSTS;
        if has_room {
            // No rule has so long a name.
            let name = if name.len() > 256 { &[] } else { name };
            self.0.push((RuleName::from_slice(name), None));
        }
        has_room
    }

    fn set_last_units(&mut self, units: Option<u64>) {
        if let Some((_, last)) = self.0.last_mut() {
            *last = units;
        }
    }

    fn costs(&self) -> SmallVec<[Cost<'_>; 2]> {
        self.0
            .iter()
            .map(|(name, units)| (&**name, *units))
            .collect()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

//! The words of a refusal, escaped for JSON.

use std::{borrow::Cow, time::Duration};

use super::{Denial, LimitStatus, Reach, escaped, seconds};
use crate::store::{Meter, Room};

const EXCEEDED: &str = "Rate limit exceeded";

/// Who reads the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    /// A program, which finds the limit and the wait in the headers and in `data`.
    Program,
    /// A person, outside MCP.
    Person,
    /// A model, which may see nothing but this text.
    Model { called_a_tool: bool },
}

#[inline]
pub(super) fn text(denial: Denial<'_>, reader: Reader) -> Cow<'static, str> {
    let (status, reach) = match denial {
        Denial::Limit { status, reach, .. } => (status, reach),
        Denial::Error(error) => return escaped(&error.to_string()).into(),
    };
    // The headers cannot say that waiting is not the whole answer.
    let is_ordinary =
        status.wait().is_some() && status.is_limit() && status.rule.reach != Reach::FailingCall;
    if reader == Reader::Program && is_ordinary && status.rule.message.is_none() {
        return EXCEEDED.into();
    }
    explanation(status, reach, reader, is_ordinary).into()
}

fn explanation(status: LimitStatus<'_>, reach: Reach, reader: Reader, is_ordinary: bool) -> String {
    let mut sentences: Vec<Cow<'_, str>> = vec![match reader {
        Reader::Program | Reader::Person if is_ordinary => format!("{EXCEEDED}.").into(),
        _ => cause(status).into(),
    }];
    if let Reader::Model {
        called_a_tool: true,
    } = reader
    {
        sentences.extend(["The tool did not run.", other_calls(status, reach)].map(Cow::from));
    }
    sentences.extend(
        status
            .wait()
            .map(|wait| format!("Retry in {}.", wait_in_words(wait)).into()),
    );
    sentences.extend(status.rule.message.as_deref().map(Cow::from));
    sentences.join(" ")
}

fn cause(status: LimitStatus<'_>) -> String {
    let (name, limit) = (&status.rule.name, status.limit());
    let amount = match status.rule.counts_units && status.period().is_some() {
        true => counted(limit, "unit"),
        false => limit.to_string(),
    };
    let allows = match status.charge.meter {
        Meter::Ban => return format!("{EXCEEDED}: this caller is banned for now."),
        Meter::InFlight => format!("{amount} at a time"),
        Meter::Calendar(window) => format!("{amount} per calendar {}", window.unit.name()),
        Meter::Sliding { period } => {
            let period = period_in_words(Duration::from_nanos(period));
            format!(
                "{amount} per {}",
                period.strip_prefix("1 ").unwrap_or(&period)
            )
        }
    };
    if limit == 0 {
        format!(
            "{EXCEEDED}: this is not available under the limit `{name}`, so it will never be admitted."
        )
    } else if status.reading.room == Room::Never {
        format!(
            "{EXCEEDED}: the limit `{name}` allows {allows}. This request is larger than that, so \
             it can never be admitted."
        )
    } else if status.rule.reach == Reach::FailingCall {
        format!(
            "{EXCEEDED}: this very call has failed {} (the limit `{name}`). Change it instead of \
             repeating it.",
            counted(status.reading.used, "time")
        )
    } else {
        format!("{EXCEEDED}: the limit `{name}` allows {allows}.")
    }
}

fn other_calls(status: LimitStatus<'_>, reach: Reach) -> &'static str {
    match reach {
        Reach::FailingCall | Reach::SomeArguments => "Other tools and other arguments still work.",
        Reach::SomeTools => "Other tools still work.",
        Reach::AllTools if status.rule.counts_units && status.remaining() > 0 => {
            "Cheaper calls may still work."
        }
        Reach::AllTools => "Other tools are limited too.",
    }
}

/// A wait, rounded up to the largest unit of which it has more than two.
fn wait_in_words(wait: Duration) -> String {
    in_units(wait, |seconds, size| seconds > 2 * size)
}

/// A period, exactly.
fn period_in_words(period: Duration) -> String {
    match period.subsec_nanos() {
        0 => in_units(period, u64::is_multiple_of),
        _ => counted(period.as_millis() as u64, "millisecond"),
    }
}

fn in_units(time: Duration, suits: impl Fn(u64, u64) -> bool) -> String {
    const UNITS: [(u64, &str); 3] = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let seconds = seconds(time);
    let unit = UNITS.into_iter().find(|&(size, _)| suits(seconds, size));
    let (size, name) = unit.unwrap_or((1, "second"));
    counted(seconds.div_ceil(size), name)
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

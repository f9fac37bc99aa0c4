//! The bytes of a state file.
//!
//! Version 1 is the line `mcp-rate-limit state 1`, then [`Record`]s in postcard's encoding, and last
//! the SHA-256 of all that. Times are nanoseconds since the Unix epoch. A change to the types here
//! is a change of the format.

use std::{io, sync::atomic::Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Shared,
    account::Account,
    counter::{Counter, Now, Tally},
    table::{AccountId, KeyKind},
};
use crate::{
    calendar::{Calendar, CalendarWindow},
    store::{Clock, window::Entry},
    sync::lock,
};

const FIRST_WORDS: &str = "mcp-rate-limit state ";
const VERSION: &str = "1\n";
/// A piece of this many bytes takes about 0.2 ms to make and write.
const PIECE_SIZE: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
enum Record {
    /// The accounts that follow are in this table.
    Table {
        name: String,
        is_per_message: bool,
    },
    Account(AccountId, Vec<SavedCounter>),
}

#[derive(Serialize, Deserialize)]
struct SavedCounter {
    rule: u64,
    limit: u32,
    tally: SavedTally,
}

#[derive(Serialize, Deserialize)]
enum SavedTally {
    Sliding {
        period: u64,
        /// Each entry's time and units, oldest first.
        entries: Vec<(u64, u64)>,
    },
    Calendar {
        /// 0 for a day, 1 for a week and 2 for a month.
        unit: u8,
        /// The window's bounds, in Unix seconds.
        start: u32,
        end: u32,
        used: u64,
        last_charged: u64,
    },
    Ban {
        until: u64,
    },
}

/// Gives the file's bytes to `write_piece`, a piece at a time. Each account is locked only while it
/// is copied, and none while `write_piece` runs.
pub(super) fn write(
    shared: &Shared,
    mut write_piece: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut hasher, mut piece) = (Sha256::new(), [FIRST_WORDS, VERSION].concat().into_bytes());
    let mut append = |record: &Record| -> io::Result<()> {
        postcard::to_io(record, &mut piece).map_err(io::Error::other)?;
        if piece.len() >= PIECE_SIZE {
            hasher.update(&piece);
            write_piece(&piece)?;
            piece.clear();
        }
        Ok(())
    };
    let tables = lock(&shared.tables).clone();
    for table in tables {
        append(&Record::Table {
            name: table.kind().name.clone(),
            is_per_message: table.kind().is_per_message,
        })?;
        let copy = |account: &Account| -> Vec<SavedCounter> {
            let counters = account.counters.iter();
            counters
                .filter_map(|counter| save_counter(counter, &shared.clock))
                .collect()
        };
        for (id, counters) in table.copy_accounts(copy) {
            append(&Record::Account(id, counters))?;
        }
    }
    piece.extend(hasher.chain_update(&piece).finalize());
    write_piece(&piece)
}

/// Fills the tables from a file's bytes. An error says what is wrong with the file.
pub(super) fn read(shared: &Shared, capacity: usize, bytes: &[u8]) -> Result<(), &'static str> {
    const DAMAGED: &str = "it is damaged";
    let version = bytes
        .strip_prefix(FIRST_WORDS.as_bytes())
        .ok_or("it is damaged, or is not a state file")?;
    if !version.starts_with(VERSION.as_bytes()) {
        return Err("it is damaged, or a later version of mcp-rate-limit wrote it");
    }
    let (hashed, hash) = bytes.split_last_chunk::<32>().ok_or(DAMAGED)?;
    if Sha256::digest(hashed)[..] != hash[..] {
        return Err(DAMAGED);
    }

    let now = Now::read(&shared.clock);
    let mut rest = &hashed[FIRST_WORDS.len() + VERSION.len()..];
    let mut table = None;
    while !rest.is_empty() {
        let record: Record;
        (record, rest) = postcard::take_from_bytes(rest).map_err(|_| DAMAGED)?;
        let (id, counters) = match record {
            Record::Table {
                name,
                is_per_message,
            } => {
                let kind = KeyKind {
                    name,
                    is_per_message,
                };
                let at = shared.table(&kind, capacity).0 as usize;
                table = lock(&shared.tables).get(at).cloned();
                continue;
            }
            Record::Account(id, counters) => (id, counters),
        };
        let mut account = Account::default();
        for counter in counters {
            account.push(load_counter(counter, shared, now).ok_or(DAMAGED)?);
        }
        let table = table.as_ref().ok_or(DAMAGED)?;
        table.restore(id, account, now);
    }
    Ok(())
}

/// Calls in flight end with the process, so they are not saved.
fn save_counter(counter: &Counter, clock: &Clock) -> Option<SavedCounter> {
    let tally = match counter.tally {
        Tally::Sliding { period, ref log } => SavedTally::Sliding {
            period,
            entries: log
                .entries()
                .map(|entry| (clock.date_at(entry.time), entry.units))
                .collect(),
        },
        Tally::Calendar {
            window,
            used,
            last_charged,
        } => SavedTally::Calendar {
            unit: window.unit as u8,
            start: window.start,
            end: window.end,
            used,
            last_charged: clock.date_at(last_charged),
        },
        Tally::Ban { until } => SavedTally::Ban {
            until: clock.date_at(until),
        },
        Tally::InFlight(_) => return None,
    };
    Some(SavedCounter {
        rule: counter.rule,
        limit: counter.limit,
        tally,
    })
}

fn load_counter(saved: SavedCounter, shared: &Shared, now: Now) -> Option<Counter> {
    // If the system's date has been set back, usage must still expire within its period.
    let past_time = |date: u64| shared.clock.time_at(date).min(now.time);
    let tally = match saved.tally {
        SavedTally::Sliding { period, entries } => Tally::Sliding {
            period,
            log: entries
                .into_iter()
                .map(|(date, units)| Entry {
                    time: past_time(date),
                    units,
                })
                .collect(),
        },
        SavedTally::Calendar {
            unit,
            start,
            end,
            used,
            last_charged,
        } => Tally::Calendar {
            window: CalendarWindow {
                unit: *Calendar::ALL.get(usize::from(unit))?,
                start,
                end,
            },
            used,
            last_charged: past_time(last_charged),
        },
        SavedTally::Ban { until } => {
            let until = shared.clock.time_at(until);
            shared.bans_end.fetch_max(until, Relaxed);
            Tally::Ban { until }
        }
    };
    Some(Counter {
        rule: saved.rule,
        limit: saved.limit,
        has_siblings: false,
        tally,
    })
}

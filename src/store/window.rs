//! The sliding window: a short log of admissions. `redis/decide.lua` keeps the same log.

use thin_vec::ThinVec;

use super::NEVER;

/// Limits up to this are exact. Above it, admissions in the same 1/64 of a period merge under the
/// later time, which bounds the log and can only err on the strict side.
const RESOLUTION: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    time: u64,
    units: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Window {
    used: u64,
    /// The time of the first entry, kept here so that a check follows no pointer.
    oldest: u64,
    newest: Entry,
    /// Oldest first. A flood is of windows with one entry, which allocate nothing here.
    older: ThinVec<Entry>,
}

impl Window {
    #[inline]
    pub(super) fn used(&self) -> u64 {
        self.used
    }

    pub(super) fn last_charged(&self) -> u64 {
        self.newest.time
    }

    /// Forgets what is a period old.
    #[inline]
    pub(super) fn expire(&mut self, period: u64, now: u64) {
        if self.used > 0 && self.oldest + period <= now {
            let expired = self
                .older
                .partition_point(|entry| entry.time + period <= now);
            self.used -= self
                .older
                .drain(..expired)
                .map(|entry| entry.units)
                .sum::<u64>();
            self.oldest = self.older.first().unwrap_or(&self.newest).time;
            if self.newest.time + period <= now {
                self.used = 0;
            }
        }
    }

    /// How long until `units` more fit under `limit`.
    #[inline]
    pub(super) fn wait(&self, units: u64, limit: u64, period: u64, now: u64) -> u64 {
        if units > limit {
            return NEVER;
        }
        let mut excess = (self.used + units).saturating_sub(limit);
        if excess == 0 {
            return 0;
        }
        let last_to_go = self.older.iter().find(|entry| {
            excess = excess.saturating_sub(entry.units);
            excess == 0
        });
        last_to_go.unwrap_or(&self.newest).time + period - now
    }

    /// How long until the oldest entry expires.
    #[inline]
    pub(super) fn reset(&self, period: u64, now: u64) -> u64 {
        if self.used == 0 {
            0
        } else {
            self.oldest + period - now
        }
    }

    #[inline]
    pub(super) fn record(&mut self, units: u64, limit: u64, period: u64, now: u64) {
        // Threads read the clock before they take the lock, so times can arrive out of order.
        let time = now.max(self.newest.time);
        let merges_from = if limit > RESOLUTION {
            time - time % (period / RESOLUTION)
        } else {
            time
        };
        let mut entry = Entry { time, units };
        if self.used > 0 && self.newest.time >= merges_from {
            entry.units += self.newest.units;
        } else if self.used > 0 {
            self.older.push(self.newest);
        }
        self.newest = entry;
        self.used += units;
        if self.used == entry.units {
            self.oldest = time;
        }
    }
}

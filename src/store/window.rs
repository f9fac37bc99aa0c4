//! The sliding window: a short log of admissions. The Redis script keeps the same log.

/// Limits up to this are exact. Above it, admissions in the same 1/64 of a period merge under the
/// later time, which bounds the log and can only err on the strict side.
const RESOLUTION: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    pub(super) time: u64,
    pub(super) units: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Window {
    used: u64,
    /// The time of the first entry, kept here so that a check follows no pointer.
    oldest: u64,
    newest: Entry,
    /// Oldest first. A flood of new callers makes windows with one entry, which allocate nothing.
    older: Vec<Entry>,
}

/// The entries must come oldest first.
impl FromIterator<Entry> for Window {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut older: Vec<Entry> = entries
            .into_iter()
            .filter(|entry| entry.units > 0)
            .collect();
        Self {
            used: older.iter().map(|entry| entry.units).sum(),
            oldest: older.first().map_or(0, |entry| entry.time),
            newest: older.pop().unwrap_or_default(),
            older,
        }
    }
}

impl Window {
    #[inline]
    pub(super) fn used(&self) -> u64 {
        self.used
    }

    pub(super) fn last_charged(&self) -> u64 {
        self.newest.time
    }

    /// Oldest first.
    pub(super) fn entries(&self) -> impl DoubleEndedIterator<Item = Entry> {
        let newest = (self.used > 0).then_some(self.newest);
        self.older.iter().copied().chain(newest)
    }

    /// Forgets what is a period old.
    #[inline]
    pub(super) fn expire(&mut self, period: u64, now: u64) {
        if self.used > 0 && self.oldest + period <= now {
            self.drop_expired(period, now);
        }
    }

    fn drop_expired(&mut self, period: u64, now: u64) {
        let is_expired = |entry: &&Entry| entry.time + period <= now;
        let expired = self.older.iter().take_while(is_expired);
        let count = expired.inspect(|entry| self.used -= entry.units).count();
        self.older.drain(..count);
        self.oldest = self.older.first().unwrap_or(&self.newest).time;
        if self.newest.time + period <= now {
            self.used = 0;
        }
    }

    /// How long until `units` of the usage have expired.
    pub(super) fn time_to_free(&self, mut units: u64, period: u64, now: u64) -> u64 {
        let last_to_go = self.older.iter().find(|entry| {
            units = units.saturating_sub(entry.units);
            units == 0
        });
        last_to_go.unwrap_or(&self.newest).time + period - now
    }

    /// How long until the oldest entry expires.
    #[inline]
    pub(super) fn reset(&self, period: u64, now: u64) -> Option<u64> {
        (self.used > 0).then(|| self.oldest + period - now)
    }

    #[inline(always)]
    pub(super) fn record(&mut self, units: u64, limit: u64, period: u64, now: u64) {
        // Threads read the clock before they take the lock, so times can arrive out of order.
        let time = now.max(self.newest.time);
        // Settling can take a window far beyond its limit, and that must not grow the log.
        let merges_from = if limit.max(self.used) > RESOLUTION {
            time - time % (period / RESOLUTION)
        } else {
            time
        };
        let mut entry = Entry { time, units };
        if self.used > 0 && self.newest.time >= merges_from {
            entry.units += self.newest.units;
        } else if self.used > 0 {
            if self.older.len() == self.older.capacity() {
                // Moving a log costs more than several calls, so it grows fourfold, up to its limit.
                let room = (3 * self.older.len()).max(4);
                self.older.reserve_exact(
                    room.min(
                        limit
                            .min(RESOLUTION)
                            .saturating_sub(self.older.len() as u64)
                            as usize,
                    ),
                );
            }
            self.older.push(self.newest);
        }
        self.newest = entry;
        self.used += units;
        if self.used == entry.units {
            self.oldest = time;
        }
    }

    /// Takes `units` off the entry that was charged at `charged`, or else off the newest entries.
    pub(super) fn refund(&mut self, mut units: u64, charged: Option<u64>, period: u64, now: u64) {
        let mut take_from = |entry: &mut Entry| {
            let taken = units.min(entry.units);
            (entry.units, units) = (entry.units - taken, units - taken);
        };
        match charged {
            Some(charged) if charged + period <= now => return,
            Some(charged) => {
                // Merging can have moved the charge to a later time in the same 1/64 of the period.
                let times = charged..=charged + period / RESOLUTION;
                let entries = self.older.iter_mut().chain([&mut self.newest]);
                entries
                    .filter(|entry| times.contains(&entry.time))
                    .for_each(&mut take_from);
                // A refund by hand may have emptied this entry in place of an older one.
                let entries = self.older.iter_mut().chain([&mut self.newest]).rev();
                entries
                    .filter(|entry| entry.time < charged)
                    .for_each(take_from);
            }
            None => {
                take_from(&mut self.newest);
                self.older.iter_mut().rev().for_each(take_from);
            }
        }
        if self.used == 0 {
            return;
        }
        self.older.retain(|entry| entry.units > 0);
        if self.newest.units == 0 {
            self.newest = self.older.pop().unwrap_or_default();
        }
        self.oldest = self.older.first().unwrap_or(&self.newest).time;
        self.used = self.newest.units + self.older.iter().map(|entry| entry.units).sum::<u64>();
    }
}

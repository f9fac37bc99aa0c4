//! Pays one request's charges in memory, all or nothing.

use super::{
    Memory,
    account::Account,
    by_subject,
    counter::Now,
    table::{AccountGuard, Table},
};
use crate::store::{Charge, Charges, Reading, Receipt};

pub(super) struct Transaction<'a> {
    memory: &'a Memory,
    charges: &'a Charges,
    now: Now,
    receipt: &'a mut Receipt,
    is_refused: bool,
}

impl<'a> Transaction<'a> {
    /// Fills in an empty receipt.
    #[inline(always)]
    pub(super) fn run(
        memory: &'a Memory,
        charges: &'a Charges,
        now: Now,
        receipt: &'a mut Receipt,
    ) {
        receipt.time.local = now.time;
        Self {
            memory,
            charges,
            now,
            receipt,
            is_refused: false,
        }
        .read_and_pay_from(0);
    }

    /// Locks and reads each table on the way down, and pays each on the way back, so that all the
    /// locks are held when the last check is made. Two guards on one dashmap could deadlock, so a
    /// table in which a request can have several subjects is locked as a whole.
    #[inline(always)]
    fn read_and_pay_from(&mut self, first: usize) {
        let rest = &self.charges.list[first..];
        let Some(charge) = rest.first() else { return };
        let table = self.memory.table_of(charge);
        let in_table = |other: &&Charge| other.subject.table == charge.subject.table;
        let own = &rest[..rest.iter().take_while(in_table).count()];
        if table.kind().is_per_message {
            return self.read_and_pay_several(table, own, first);
        }
        let mut account = self.account(table, own);
        let is_lined_up = self.read(account.as_deref_mut(), own);
        if own.len() < rest.len() {
            self.read_and_pay_later_tables(first + own.len());
        }
        if let Some(account) = &mut account {
            self.pay(account, own, first, is_lined_up);
        }
    }

    #[inline(never)]
    fn read_and_pay_later_tables(&mut self, first: usize) {
        self.read_and_pay_from(first);
    }

    #[inline(never)]
    fn read_and_pay_several(&mut self, table: &'a Table, charges: &[Charge], mut first: usize) {
        let _whole_table = table.lock_whole();
        for own in by_subject(charges) {
            self.read(self.account(table, own).as_deref_mut(), own);
        }
        self.read_and_pay_later_tables(first + charges.len());
        for own in by_subject(charges) {
            if let Some(mut account) = self.account(table, own) {
                self.pay(&mut account, own, first, false);
            }
            first += own.len();
        }
    }

    /// Opens an account only for a request that may yet pay into it, so that refused requests push
    /// nobody out of the table.
    #[inline(always)]
    fn account(&self, table: &'a Table, own: &[Charge]) -> Option<AccountGuard<'a>> {
        let subject = own[0].subject;
        table.find(self.charges.scope, subject).or_else(|| {
            match !self.is_refused && own.iter().any(|charge| charge.takes) {
                true => Some(table.open(self.charges, subject, self.now)),
                false => table.find_cell(self.charges),
            }
        })
    }

    /// Says whether the account's counters are [lined up](Account::line_up).
    #[inline(always)]
    fn read(&mut self, mut account: Option<&mut Account>, own: &[Charge]) -> bool {
        let (now, readings) = (self.now, &mut self.receipt.readings);
        let mut note = |charge: &Charge, reading: Reading| {
            self.is_refused |= reading.room.is_lacking() && !charge.shadow;
            readings.push(reading);
        };
        if let Some(counters) = account.as_mut().and_then(|account| account.line_up(own)) {
            for (counter, charge) in counters.iter_mut().zip(own) {
                note(charge, counter.read(charge, now));
            }
            return true;
        }
        let mut empty = Account::default();
        let account = account.unwrap_or(&mut empty);
        own.iter()
            .for_each(|charge| note(charge, account.read(charge, now)));
        false
    }

    #[inline(always)]
    fn pay(&mut self, account: &mut Account, own: &[Charge], first: usize, is_lined_up: bool) {
        if self.is_refused {
            return;
        }
        let (readings, lease) = (
            self.receipt.readings.as_mut_slice(),
            &mut self.receipt.lease,
        );
        for (at, charge) in own.iter().enumerate() {
            let rule_lacks_room = || {
                let mut all = self.charges.list.iter().zip(&*readings);
                all.any(|(other, reading)| other.rule == charge.rule && reading.room.is_lacking())
            };
            if charge.takes && charge.units > 0 && !(charge.shadow && rule_lacks_room()) {
                let counter = if is_lined_up {
                    at
                } else {
                    account.find_or_add(charge, own, self.now)
                };
                account.pay(
                    counter,
                    charge,
                    own,
                    &mut readings[first + at],
                    lease,
                    self.now,
                );
            }
        }
    }
}

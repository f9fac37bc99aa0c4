//! Key names, and the packed numbers that `decide.lua` takes and gives.

use super::{ClusterTag, RedisOptions};
use crate::{
    digest::digest,
    store::{Bill, Charge, NEVER, Reading},
};

/// Changes whenever a key's name or value would be read differently.
const FORMAT: &str = "v1";

/// A bill as the script's keys and its one argument.
pub(super) struct Encoded {
    pub(super) keys: Vec<String>,
    pub(super) charges: Vec<u8>,
}

pub(super) fn encode(bill: &Bill, options: &RedisOptions) -> Encoded {
    let mut accounts: Vec<(bool, u128)> = Vec::new();
    let mut charges: Vec<u8> = Vec::with_capacity(bill.charges.len() * 35);
    for charge in &bill.charges {
        // Identities are digests of their kind too, so only addresses need keeping apart.
        let account = (charge.table == 0, charge.subject);
        let at = accounts
            .iter()
            .position(|known| *known == account)
            .unwrap_or_else(|| {
                accounts.push(account);
                accounts.len() - 1
            });
        charges.extend((at as u16 + 1).to_le_bytes());
        charges.extend(charge.rule.to_le_bytes());
        for number in [charge.period.div_ceil(1000), charge.limit, charge.units] {
            charges.extend((number as f64).to_le_bytes());
        }
        charges.push(charge.shadow.into());
    }
    let key = |(is_address, subject): (bool, u128)| {
        let (namespace, scope) = (&options.namespace, bill.scope);
        let name = digest(&[
            &scope.to_le_bytes(),
            &[is_address.into()],
            &subject.to_le_bytes(),
        ]);
        match options.cluster_tag {
            ClusterTag::Endpoint => format!("{namespace}:{FORMAT}:{{{scope:x}}}:{name:x}"),
            ClusterTag::Caller => format!("{namespace}:{FORMAT}:{{{name:x}}}"),
        }
    };
    Encoded {
        keys: accounts.into_iter().map(key).collect(),
        charges,
    }
}

/// Fills in the readings, unless the reply has the wrong length.
pub(super) fn decode(reply: &[u8], charges: &mut [Charge]) -> Option<()> {
    if reply.len() != charges.len() * 24 {
        return None;
    }
    let mut numbers = reply.as_chunks().0.iter().copied().map(f64::from_le_bytes);
    let nanos = |micros: f64| {
        if micros < 0.0 {
            NEVER
        } else {
            (micros as u64).saturating_mul(1000)
        }
    };
    for charge in charges {
        charge.reading = Reading {
            used: numbers.next()? as u64,
            wait: nanos(numbers.next()?),
            reset: nanos(numbers.next()?),
        };
    }
    Some(())
}

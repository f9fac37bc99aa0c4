//! Who is calling: the address, and the identities that rules count by.

mod address;
mod identity;
mod key;
mod networks;

pub use self::{
    address::PeerAddr,
    identity::{Caller, Tier, UserId},
    key::{CustomKey, Key},
};
pub(crate) use self::{
    address::{Callers, Origin},
    key::Identity,
    networks::Networks,
};

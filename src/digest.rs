//! Fixed-size names for text of any length.

use sha2::{Digest, Sha256};

/// The same on every replica, and beyond a caller's power to collide with.
///
/// Redis stores these, so a change here is a change of its format.
pub(crate) fn digest(parts: &[&[u8]]) -> u128 {
    let mut hasher = Sha256::new();
    for part in parts {
        // The length keeps ("ab", "c") apart from ("a", "bc").
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let mut first = [0; 16];
    first.copy_from_slice(&hasher.finalize()[..16]);
    u128::from_le_bytes(first)
}

//! Bounds the unfinished bodies, for each address and in all.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use ahash::RandomState;
use dashmap::DashMap;

use crate::{policy::BodyLimits, refusal::Fault};

#[derive(Default)]
pub(super) struct Uploads {
    by_address: DashMap<u128, Held, RandomState>,
    bytes: AtomicUsize,
}

#[derive(Default)]
struct Held {
    bodies: usize,
    bytes: usize,
}

/// One unfinished body's share, which is given back when this drops.
pub(super) struct Upload {
    uploads: Arc<Uploads>,
    address: u128,
    /// `None` until it has been let in.
    bytes: Option<usize>,
}

impl Upload {
    pub(super) fn new(uploads: &Arc<Uploads>, address: u128) -> Self {
        Self {
            uploads: Arc::clone(uploads),
            address,
            bytes: None,
        }
    }

    /// Grows the share to `bytes`, unless other bodies already fill a limit.
    pub(super) fn hold(&mut self, bytes: usize, limits: &BodyLimits) -> Result<(), Fault> {
        if self.bytes == Some(bytes) {
            return Ok(());
        }
        let (is_new, before) = (self.bytes.is_none(), self.bytes.unwrap_or(0));
        if bytes > limits.small_upload_size
            && self.uploads.bytes.load(Relaxed) - before >= limits.max_upload_bytes
        {
            return Err(Fault::Overloaded);
        }
        let mut held = self.uploads.by_address.entry(self.address).or_default();
        if (is_new && held.bodies >= limits.max_uploads_per_ip)
            || held.bytes - before >= limits.max_upload_bytes_per_ip
        {
            return Err(Fault::TooManyUploads);
        }
        held.bodies += usize::from(is_new);
        held.bytes += bytes - before;
        self.uploads.bytes.fetch_add(bytes - before, Relaxed);
        self.bytes = Some(bytes);
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(bytes) = self.bytes else { return };
        self.uploads.bytes.fetch_sub(bytes, Relaxed);
        self.uploads
            .by_address
            .remove_if_mut(&self.address, |_, held| {
                held.bodies -= 1;
                held.bytes -= bytes;
                held.bodies == 0
            });
    }
}

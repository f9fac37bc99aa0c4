//! Which store a policy uses.

use super::{BuildError, Builder};
use crate::store::{RedisOptions, RedisStore};

#[derive(Clone, Default)]
pub(crate) struct RedisSettings {
    store: Option<RedisStore>,
    /// From a config file, which can name a server but cannot connect to it.
    pub(super) url: Option<String>,
    pub(super) options: Option<RedisOptions>,
}

impl RedisSettings {
    pub(super) fn options(&self) -> Option<&RedisOptions> {
        self.options
            .as_ref()
            .or(self.store.as_ref().map(|store| &store.options))
    }

    /// Settles on a store. A policy that names no other keeps the `current` one.
    pub(crate) fn resolve(&mut self, current: Option<&RedisStore>) -> Result<(), BuildError> {
        let kept = current.filter(|store| self.url.as_ref().is_none_or(|url| store.is_at(url)));
        self.store = self.store.take().or_else(|| kept.cloned());
        let problem = match (&mut self.store, &self.options, &self.url) {
            (Some(store), Some(options), _) => {
                store.options = options.clone();
                return Ok(());
            }
            (_, None, _) => return Ok(()),
            (None, _, None) => "there is no `url`, and no store was given",
            (None, _, Some(_)) if current.is_some() => {
                "a reload cannot connect to another `url`; restart to change it"
            }
            (None, _, Some(_)) => {
                "the `url` is not connected; call `connect` before `build`, or restart the proxy"
            }
        };
        Err(BuildError::setting("redis", problem))
    }

    pub(crate) fn store(&self) -> Option<&RedisStore> {
        self.store.as_ref()
    }
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for RedisSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RedisSettings")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}

/// # Where counters live
impl Builder {
    /// Keeps the counters in Redis instead of in this process.
    pub fn store(mut self, store: RedisStore) -> Self {
        self.redis.store = Some(store);
        self
    }

    /// Connects to the `url` in the config file's `[redis]` table, if it has one and no
    /// [`store`](Self::store) was given.
    ///
    /// # Errors
    ///
    /// As [`RedisStore::connect`].
    #[cfg(feature = "config")]
    pub async fn connect(mut self) -> Result<Self, crate::store::StoreError> {
        if let (None, Some(url)) = (&self.redis.store, &self.redis.url) {
            self.redis.store = Some(RedisStore::connect(url).await?);
        }
        Ok(self)
    }
}

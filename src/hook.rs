//! Closures that users hand to the policy.

use std::{fmt, ops::Deref, sync::Arc};

use http::request::Parts;

/// A shared closure, which lets the type that holds it derive `Clone` and `Debug`.
pub(crate) struct Hook<F: ?Sized>(pub(crate) Arc<F>);

/// A closure over the request head.
pub(crate) type HeadHook<T> = Hook<dyn Fn(&Parts) -> T + Send + Sync>;

impl<F: ?Sized> Clone for Hook<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> PartialEq for Hook<F> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<F: ?Sized> Deref for Hook<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F: ?Sized> fmt::Debug for Hook<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<closure>")
    }
}

//! How a client came by its id.

use serde::{Deserialize, Serialize};

/// How an OAuth client was registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RegistrationType {
    /// Set up in advance, with one authorization server.
    PreRegistered,
    /// Registered by RFC 7591, which is redone for each authorization server.
    Dynamic,
    /// Identified by the URL of a Client ID Metadata Document, which is valid at every server.
    Cimd,
}

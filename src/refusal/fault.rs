//! Bad input, and its answers.

use std::time::Duration;

use http::StatusCode;

use crate::jsonrpc::Unreadable;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(
        "The path can be read as two different endpoints. Send it without dot segments or escaped slashes."
    )]
    AmbiguousPath,
    #[error("The request body broke off, or could not be decoded")]
    BrokenBody,
    #[error("The request body is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("The request body is larger than the server's limit")]
    TooLargeOutside,
    #[error("The request body was not complete within {0:?}")]
    TooSlow(Duration),
    #[error("This address has too many unfinished request bodies")]
    TooManyUploads,
    #[error("The server holds too many unfinished request bodies")]
    Overloaded,
}

impl Fault {
    /// The metric's label.
    pub(crate) fn cause(self) -> &'static str {
        self.classify().0
    }

    pub(super) fn status(self) -> StatusCode {
        self.classify().1
    }

    /// JSON-RPC's own code, where one of them applies.
    pub(super) fn standard_code(self) -> Option<i32> {
        const PARSE_ERROR: i32 = -32700;
        const INVALID_REQUEST: i32 = -32600;
        match self {
            Self::Unreadable(Unreadable::Malformed | Unreadable::Repeated(_))
            | Self::BrokenBody => Some(PARSE_ERROR),
            Self::TooManyUploads | Self::Overloaded => None,
            _ => Some(INVALID_REQUEST),
        }
    }

    fn classify(self) -> (&'static str, StatusCode) {
        match self {
            Self::Unreadable(Unreadable::Malformed) => ("malformed", StatusCode::BAD_REQUEST),
            Self::Unreadable(Unreadable::Repeated(_)) => {
                ("repeated_member", StatusCode::BAD_REQUEST)
            }
            Self::Unreadable(Unreadable::BatchTooLong(_)) => {
                ("batch_too_long", StatusCode::PAYLOAD_TOO_LARGE)
            }
            Self::Unreadable(Unreadable::ContentEncoding) => {
                ("content_encoding", StatusCode::UNSUPPORTED_MEDIA_TYPE)
            }
            Self::Unreadable(Unreadable::Charset) => {
                ("charset", StatusCode::UNSUPPORTED_MEDIA_TYPE)
            }
            Self::AmbiguousPath => ("ambiguous_path", StatusCode::BAD_REQUEST),
            Self::BrokenBody => ("broken_body", StatusCode::BAD_REQUEST),
            Self::TooLarge(_) | Self::TooLargeOutside => {
                ("body_too_large", StatusCode::PAYLOAD_TOO_LARGE)
            }
            Self::TooSlow(_) => ("body_timeout", StatusCode::REQUEST_TIMEOUT),
            Self::TooManyUploads => ("too_many_uploads", StatusCode::TOO_MANY_REQUESTS),
            Self::Overloaded => ("overloaded", StatusCode::SERVICE_UNAVAILABLE),
        }
    }
}

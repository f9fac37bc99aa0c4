//! From a decision to a response.

mod denial;
mod error;
mod fields;
mod general;
mod jsonrpc;
mod status;
mod text;

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
    request::Parts,
};

pub(crate) use self::{
    denial::Denial,
    error::RequestError,
    fields::Fields,
    jsonrpc::{Addressee, Requests},
    status::{LimitStatus, Reach, RuleLabel},
};
use crate::{
    caller::{PythonSdk, python_sdk},
    hook::Hook,
    telemetry::Decision,
};

/// How a rule's refusal is put to an MCP client. See the [guide](crate::guide::refusals).
///
/// The HTTP 200 styles fall back to a 429 where there is no id to answer under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalStyle {
    /// As [`Http429`](Self::Http429), except for a client that is known to die on a 429. That is
    /// the Python SDK 1.x, which gets [`ToolResult`](Self::ToolResult).
    #[default]
    Auto,
    /// A JSON-RPC error under HTTP 429, which proxies and retry logic understand.
    Http429,
    /// The same error under HTTP 200, which every official client hands on with its `data`.
    JsonRpcError,
    /// For a `tools/call`, a result with `isError: true`, which the model can read. For other
    /// requests, and for a call that expects a task, as [`JsonRpcError`](Self::JsonRpcError).
    ToolResult,
}

/// A rule's refusal, as [`Builder::on_refusal`](crate::Builder::on_refusal) sees it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Refusal<'a> {
    /// The head of the refused request.
    pub head: &'a Parts,
    /// The rule and its wait.
    pub decision: Decision<'a>,
    /// The request's id, as JSON. A batch has none of its own.
    pub id: Option<&'a str>,
}

/// Leaves out the head, which holds credentials.
impl std::fmt::Debug for Refusal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refusal")
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}

type RefusalHook = Hook<dyn Fn(&Refusal<'_>, Response<Bytes>) -> Response<Bytes> + Send + Sync>;

/// The settings that shape answers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Responder {
    pub(crate) style: RefusalStyle,
    pub(crate) error_code: Option<i32>,
    pub(crate) hook: Option<RefusalHook>,
}

/// What kind of answer a request can read.
pub(crate) enum Form<'a, 'body> {
    JsonRpc(&'a Requests<'body>),
    /// Plain HTTP, outside every endpoint.
    General,
    /// Plain HTTP, below an endpoint. A login is likely, and TypeScript's client starts a new one
    /// after any refusal that is not one of OAuth's errors.
    OAuth,
}

impl Responder {
    /// The style for this client. It is never [`RefusalStyle::Auto`].
    pub(crate) fn style_for(&self, denial: Denial<'_>, request: &HeaderMap) -> RefusalStyle {
        match self.style {
            _ if denial.limit().is_none() => RefusalStyle::Http429,
            RefusalStyle::Auto if python_sdk(request) == Some(PythonSdk::Version1) => {
                RefusalStyle::ToolResult
            }
            RefusalStyle::Auto => RefusalStyle::Http429,
            chosen => chosen,
        }
    }

    pub(crate) fn answer(
        &self,
        denial: Denial<'_>,
        request: &HeaderMap,
        form: &Form<'_, '_>,
    ) -> Response<Bytes> {
        let (status, content_type, body) = match form {
            Form::JsonRpc(requests) => jsonrpc::render(self, denial, request, requests),
            Form::General => general::render(denial, request, "rate_limit_exceeded"),
            Form::OAuth => general::render(denial, request, "too_many_requests"),
        };
        let mut response = Response::new(Bytes::copy_from_slice(body.as_bytes()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, content_type);
        if let Some(wait) = denial.wait() {
            headers.insert(RETRY_AFTER, seconds(wait).into());
        }
        if let Some(fields) = denial.limit().and_then(|status| Fields::new(&[status])) {
            fields.add_to(headers);
        }
        response
    }
}

/// Rounded up, so that a client which waits this long has waited enough.
fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// The inside of a JSON string.
fn escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// A status, a content type and a body.
type Rendered = (StatusCode, HeaderValue, String);

const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Appends text and integers to a `String`, at a fraction of the cost of `write!`.
macro_rules! append {
    ($out:expr, $($piece:expr),+ $(,)?) => {{ $($crate::refusal::Piece::append_to($piece, $out);)+ }};
}
use append;

trait Piece {
    fn append_to(self, out: &mut String);
}

impl Piece for &str {
    #[inline]
    fn append_to(self, out: &mut String) {
        out.push_str(self);
    }
}

impl Piece for u64 {
    #[inline]
    fn append_to(self, out: &mut String) {
        out.push_str(itoa::Buffer::new().format(self));
    }
}

//! From a decision to a response.

mod denial;
mod fault;
mod fields;
mod general;
mod jsonrpc;

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
    request::Parts,
};

pub(crate) use self::{
    denial::{Denial, Standing},
    fault::Fault,
    fields::Fields,
    jsonrpc::PROTOCOL_VERSION,
};
use crate::{hook::Hook, jsonrpc::Messages, telemetry::Decision};

/// How a rule's refusal is put to an MCP client. See the [guide](crate::guide::refusals).
///
/// The HTTP 200 styles fall back to a 429 where there is no id to answer under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalStyle {
    /// A JSON-RPC error under HTTP 429, which proxies and retry logic understand.
    #[default]
    Http429,
    /// The same error under HTTP 200, which every official client hands on with its `data`.
    JsonRpcError,
    /// For a `tools/call`, a result with `isError: true`, which the model can read. For other
    /// requests, as [`JsonRpcError`](Self::JsonRpcError).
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

impl Responder {
    /// Answers in JSON-RPC where there are `messages`, and otherwise as an ordinary HTTP server
    /// would.
    pub(crate) fn answer(
        &self,
        denial: &Denial<'_>,
        head: &Parts,
        messages: Option<&Messages<'_>>,
        decision: Decision<'_>,
    ) -> Response<Bytes> {
        let (status, content_type, body) = match messages {
            Some(messages) => jsonrpc::render(self, denial, &head.headers, messages),
            None => general::render(denial, &head.headers),
        };
        let mut response = Response::new(Bytes::from(body));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, content_type);
        if let Some(wait) = denial.retry_after() {
            headers.insert(RETRY_AFTER, wait.into());
        }
        let Denial::Exceeded { standing, .. } = denial else {
            return response;
        };
        if let Some(fields) = Fields::new([*standing]) {
            *headers = fields.added_to(std::mem::take(headers));
        }
        let Some(hook) = &self.hook else {
            return response;
        };
        let id = messages
            .filter(|messages| !messages.is_batch)
            .and_then(|messages| messages.list.first()?.id());
        hook(&Refusal { head, decision, id }, response)
    }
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

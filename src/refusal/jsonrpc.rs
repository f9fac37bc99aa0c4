//! Answers that an MCP client can read.

use http::{HeaderMap, StatusCode};
use smallvec::SmallVec;

use super::{
    Denial, JSON, RefusalStyle, Rendered, Responder, append,
    text::{Reader, text},
};
use crate::headers::Transport;

/// A batch whose errors would take more bytes than this gets one error without an id.
const LARGEST_ANSWER: usize = 64 << 10;

/// The requests in a body that an answer is owed to.
pub(crate) struct Requests<'a> {
    pub(crate) list: SmallVec<[Addressee<'a>; 1]>,
    pub(crate) is_batch: bool,
    /// How to answer them. It is never [`RefusalStyle::Auto`].
    pub(crate) style: RefusalStyle,
}

pub(crate) struct Addressee<'a> {
    /// As JSON.
    pub(crate) id: &'a str,
    pub(crate) is_call: bool,
    pub(crate) expects_task: bool,
}

pub(super) fn render(
    responder: &Responder,
    denial: Denial<'_>,
    request: &HeaderMap,
    requests: &Requests<'_>,
) -> Rendered {
    let chosen = requests.style;
    let mut code_buffer = itoa::Buffer::new();
    let code = code_buffer.format(code(responder, chosen, denial, request));
    let reply = |body: &mut String, addressee: Option<&Addressee<'_>>| {
        let style = addressee.map_or(RefusalStyle::Http429, |_| chosen);
        let called_a_tool = addressee.is_some_and(|addressee| addressee.is_call);
        let text = text(
            denial,
            match style {
                RefusalStyle::Http429 => Reader::Program,
                _ => Reader::Model { called_a_tool },
            },
        );
        // MCP's schema would leave the id out, but JSON-RPC has null, and Python's client needs it.
        append!(
            body,
            r#"{"jsonrpc":"2.0","id":"#,
            addressee.map_or("null", |addressee| addressee.id)
        );
        let expects_task = addressee.is_some_and(|addressee| addressee.expects_task);
        if style == RefusalStyle::ToolResult && called_a_tool && !expects_task {
            append!(
                body,
                r#","result":{"content":[{"type":"text","text":""#,
                &*text
            );
            // Clients on 2026-07-28 need `resultType`, and older ones ignore it.
            return append!(body, r#""}],"isError":true,"resultType":"complete"}}"#);
        }
        append!(
            body,
            r#","error":{"code":"#,
            code,
            r#","message":""#,
            &*text,
            "\""
        );
        if denial.append_details(body, r#","data":{"#) {
            body.push('}');
        }
        append!(body, "}}");
    };

    let mut body = String::with_capacity(256);
    for (at, addressee) in requests.list.iter().enumerate() {
        if requests.is_batch {
            body.push(if at == 0 { '[' } else { ',' });
        }
        reply(&mut body, Some(addressee));
        if body.len() > LARGEST_ANSWER {
            body = String::new();
            break;
        }
    }
    let status = if body.is_empty() {
        reply(&mut body, None);
        // Without an id, a client would take HTTP 200 for success and wait on.
        Some(denial.status())
            .filter(|status| !status.is_success())
            .unwrap_or(StatusCode::BAD_REQUEST)
    } else {
        body.extend(requests.is_batch.then_some(']'));
        match chosen {
            RefusalStyle::Http429 => denial.status(),
            _ => StatusCode::OK,
        }
    };
    (status, JSON, body)
}

/// Clients also use -32000 for "connection closed", which under HTTP 200 nothing would tell apart.
fn code(
    responder: &Responder,
    style: RefusalStyle,
    denial: Denial<'_>,
    request: &HeaderMap,
) -> i32 {
    let status = denial.status().as_u16().into();
    let fixed = match denial {
        Denial::Limit { .. } => responder
            .error_code
            .or((style != RefusalStyle::Http429).then_some(status)),
        Denial::Error(error) => error.code(),
    };
    fixed.unwrap_or_else(|| {
        if Transport::of(request).is_modern {
            status
        } else {
            -32000
        }
    })
}

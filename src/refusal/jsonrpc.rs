//! Answers that an MCP client can read.

use http::{HeaderMap, HeaderName, StatusCode};

use super::{Denial, JSON, RefusalStyle, Rendered, Responder, append};
use crate::jsonrpc::{Message, Messages};

pub(crate) const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");

pub(super) fn render(
    responder: &Responder,
    denial: &Denial<'_>,
    request: &HeaderMap,
    messages: &Messages<'_>,
) -> Rendered {
    let mut requests = messages
        .list
        .iter()
        .filter_map(|message| Some((message, message.id()?)))
        .peekable();
    let has_id = requests.peek().is_some();
    let style = match denial {
        Denial::Exceeded { .. } if has_id => responder.style,
        _ => RefusalStyle::Http429,
    };
    let under_200 = style != RefusalStyle::Http429;
    let (text, details) = (denial.message(under_200), denial.details());
    let mut code_buffer = itoa::Buffer::new();
    let code = code_buffer.format(code(responder, denial, request));

    let reply = |body: &mut String, message: Option<&Message<'_>>, id: &str| {
        append!(body, r#"{"jsonrpc":"2.0","id":"#, id);
        if style == RefusalStyle::ToolResult && message.is_some_and(Message::is_call) {
            // Clients on 2026-07-28 need `resultType`, and older ones ignore it.
            append!(
                body,
                r#","result":{"content":[{"type":"text","text":""#,
                &*text
            );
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
        if let Some(members) = details.strip_prefix(',') {
            append!(body, r#","data":{"#, members, "}");
        }
        append!(body, "}}");
    };

    let mut body = String::with_capacity(256);
    if messages.is_batch && has_id {
        for (at, (message, id)) in requests.enumerate() {
            body.push(if at == 0 { '[' } else { ',' });
            reply(&mut body, Some(message), id);
        }
        body.push(']');
    } else {
        // MCP's schema would leave the id out, but JSON-RPC has null, and Python's client needs it.
        let (message, id) = requests.next().unzip();
        reply(&mut body, message, id.unwrap_or("null"));
    }
    (
        if under_200 {
            StatusCode::OK
        } else {
            denial.status()
        },
        JSON,
        body,
    )
}

/// Clients also use -32000 for "connection closed", which under HTTP 200 nothing would tell apart.
fn code(responder: &Responder, denial: &Denial<'_>, request: &HeaderMap) -> i32 {
    let status = denial.status().as_u16().into();
    let fixed = match denial {
        Denial::Exceeded { .. } => responder
            .error_code
            .or((responder.style != RefusalStyle::Http429).then_some(status)),
        Denial::BadInput(fault) => fault.standard_code(),
        Denial::Blocked | Denial::Unavailable => None,
    };
    fixed.unwrap_or_else(|| {
        if retires_legacy_codes(request) {
            status
        } else {
            -32000
        }
    })
}

/// Revisions are dates, so they sort as text.
fn retires_legacy_codes(request: &HeaderMap) -> bool {
    request.get_all(PROTOCOL_VERSION).iter().any(|version| {
        let version = version.as_bytes().trim_ascii();
        version.first().is_some_and(u8::is_ascii_digit) && version >= b"2026-07-28".as_slice()
    })
}

//! Answers on paths outside every endpoint, whose callers do not speak JSON-RPC.

use http::{HeaderMap, HeaderValue, StatusCode, header::ACCEPT};

use super::{Denial, JSON, Rendered};

pub(super) fn render(denial: &Denial<'_>, request: &HeaderMap) -> Rendered {
    let (status, message) = (denial.status(), denial.message(true));
    if !accepts_json(request) {
        return (
            status,
            HeaderValue::from_static("text/plain; charset=utf-8"),
            format!("{message}\n"),
        );
    }
    let error = match status {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_exceeded",
        StatusCode::FORBIDDEN => "forbidden",
        _ => "unavailable",
    };
    (
        status,
        JSON,
        format!(
            r#"{{"error":"{error}","message":"{message}"{}}}"#,
            denial.details()
        ),
    )
}

/// A wildcard does not ask for JSON, and `q=0` asks for anything but.
fn accepts_json(request: &HeaderMap) -> bool {
    let lines = request
        .get_all(ACCEPT)
        .iter()
        .filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).any(|range| {
        let range = range.to_ascii_lowercase();
        let mut parts = range.split(';').map(str::trim);
        let is_json = parts
            .next()
            .is_some_and(|media| media == "application/json" || media.ends_with("+json"));
        is_json
            && parts
                .filter_map(|part| part.strip_prefix("q="))
                .all(|weight| weight.parse() != Ok(0.0_f32))
    })
}

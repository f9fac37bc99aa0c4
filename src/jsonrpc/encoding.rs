//! Headers that would make a server see other text in a body than we do.

use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};

use super::Unreadable;

/// Those in which JSON's syntax is the same bytes as in ASCII.
const CHARSETS: [&[u8]; 4] = [b"utf-8", b"utf8", b"us-ascii", b"iso-8859-1"];

/// Express inflates gzip and decodes UTF-16 and UTF-7, all of which can hide a call.
pub(crate) fn check_encoding(headers: &HeaderMap) -> Result<(), Unreadable> {
    for line in headers.get_all(CONTENT_ENCODING) {
        let mut codings = line
            .as_bytes()
            .split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii);
        if !codings.all(|coding| coding.is_empty() || coding.eq_ignore_ascii_case(b"identity")) {
            return Err(Unreadable::ContentEncoding);
        }
    }
    for line in headers.get_all(CONTENT_TYPE) {
        let mut parameters = line.as_bytes().split(|byte| matches!(byte, b';' | b','));
        if line.as_bytes() != b"application/json" && parameters.any(names_other_charset) {
            return Err(Unreadable::Charset);
        }
    }
    Ok(())
}

/// The `mime` crate sees only the first charset, and fails on spaces that servers accept.
fn names_other_charset(parameter: &[u8]) -> bool {
    let mut halves = parameter
        .splitn(2, |&byte| byte == b'=')
        .map(<[u8]>::trim_ascii);
    let (Some(name), Some(value)) = (halves.next(), halves.next()) else {
        return false;
    };
    let ([b'"', value @ .., b'"'] | value) = value;
    // RFC 2231 spells the same parameter `charset*` and `charset*0`.
    let is_charset = name
        .split(|&byte| byte == b'*')
        .next()
        .is_some_and(|name| name.eq_ignore_ascii_case(b"charset"));
    is_charset
        && !CHARSETS
            .iter()
            .any(|known| value.eq_ignore_ascii_case(known))
}

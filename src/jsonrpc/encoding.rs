//! Headers that would make a server see other text in a body than we do.

use http::{
    HeaderName, HeaderValue,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};

use super::Unreadable;

/// Those in which JSON's syntax is the same bytes as in ASCII.
const CHARSETS: [&[u8]; 4] = [b"utf-8", b"utf8", b"us-ascii", b"iso-8859-1"];

/// Express inflates gzip and decodes UTF-16 and UTF-7, all of which can hide a call.
#[inline(always)]
pub(crate) fn check_encoding(name: &HeaderName, line: &HeaderValue) -> Result<(), Unreadable> {
    let line = line.as_bytes();
    match *name {
        CONTENT_ENCODING if names_a_coding(line) => Err(Unreadable::ContentEncoding),
        CONTENT_TYPE
            if line != b"application/json"
                && line
                    .split(|byte| matches!(byte, b';' | b','))
                    .any(names_other_charset) =>
        {
            Err(Unreadable::Charset)
        }
        _ => Ok(()),
    }
}

fn names_a_coding(line: &[u8]) -> bool {
    let mut codings = line.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    codings.any(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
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

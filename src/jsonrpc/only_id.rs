//! Finds a request's id, and makes sure that it has no second one.

use super::{
    Depth,
    cursor::Cursor,
    lanes::{LANES, find_marks, is_byte, is_letter},
    message::LONGEST_ID,
    read_single,
};

/// The id of a single request, as JSON. `None` if it has two, since servers disagree on which wins.
#[inline]
pub(crate) fn only_id(body: &[u8]) -> Option<&[u8]> {
    usual_only_id(body).or_else(|| {
        let message = read_single(body, Depth::Names(None))?;
        message.only_id().map(str::as_bytes)
    })
}

/// The official clients put a number first or last. A search of the rest is several times cheaper
/// than parsing it.
#[inline(always)]
fn usual_only_id(body: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor::new(body);
    let (id, rest) = if cursor.eat(br#"{"jsonrpc":"2.0","id":"#) {
        let id = cursor.digits()?;
        cursor.take(b",")?;
        (id, cursor.rest())
    } else {
        let members = body.strip_suffix(b"}")?;
        let end_of_key = members.iter().rposition(|byte| !byte.is_ascii_digit())?;
        let (rest, id) = members.split_at(end_of_key + 1);
        (id, rest.strip_suffix(br#","id":"#)?)
    };
    ((1..=LONGEST_ID).contains(&id.len()) && !could_hold_id(rest)).then_some(id)
}

/// Whether `json` could hold the key `id`: in any letter case, or with a letter escaped.
#[inline(always)]
fn could_hold_id(json: &[u8]) -> bool {
    const WINDOW: usize = LANES + 3;
    let mark_starts = |bytes: &[u8; WINDOW]| {
        let is_word = is_letter(bytes, 1, b'i') & is_letter(bytes, 2, b'd');
        let is_backslash = is_byte(bytes, 0, b'\\');
        // Most windows have neither.
        if (is_word | is_backslash).none() {
            return 0;
        }
        let is_key = is_word & is_byte(bytes, 0, b'"') & is_byte(bytes, 3, b'"');
        let is_escape = is_backslash & is_byte(bytes, 1, b'u') & is_byte(bytes, 3, b'0');
        (is_key | is_escape).move_mask()
    };
    json.len() < WINDOW || find_marks(json, mark_starts).is_some()
}

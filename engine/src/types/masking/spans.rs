//! Replaces parts of a text.

use std::borrow::Cow;
use std::ops::Range;

/// What stands in a line for a value that is not shown.
pub const HIDDEN: &str = "(hidden)";

pub type Span = Range<usize>;

/// The spans may overlap, and come in any order.
pub fn hide(text: &str, mut spans: Vec<Span>) -> Cow<'_, str> {
    spans.retain(|span| !span.is_empty());
    if spans.is_empty() {
        return text.into();
    }
    spans.sort_by_key(|span| span.start);
    let (mut shown, mut done) = (String::new(), None);
    for span in spans {
        let (start, end) = (text.floor_char_boundary(span.start), text.ceil_char_boundary(span.end));
        if done.is_none_or(|done| start > done) {
            shown += &text[done.unwrap_or(0)..start];
            shown += HIDDEN;
        }
        done = done.max(Some(end));
    }
    (shown + &text[done.unwrap_or(0)..]).into()
}

/// Where `part`, which is a slice of `text`, lies in it.
pub fn span_of(part: &str, text: &str) -> Span {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

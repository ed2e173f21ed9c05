//! The one masker. [`mask`] goes by what a value is, and fits any text. [`KeyContext`] adds where a value stands, for users' own content.

mod fetched;
mod key_context;
mod scanner;
mod shapes;
mod spans;
mod text;

use std::borrow::Cow;

use serde_json::Value;

pub use self::fetched::remember;
pub use self::key_context::KeyContext;
pub use self::spans::HIDDEN;
pub use self::text::Lines;

/// Hides every secret that this process has fetched, and whatever has the shape of a known credential.
pub fn mask(text: &str) -> Cow<'_, str> {
    spans::hide(text, shapes::credentials(text))
}

/// Has each of a chart's values that is hidden for its keys be hidden everywhere, since a template may put it anywhere.
pub fn remember_credentials(values: &Value, context: KeyContext) {
    match values {
        Value::String(text) if context == KeyContext::Credential && context.hides(text) => remember(text),
        Value::String(text) if context.hides(text) && !shapes::is_name(text) => remember(text),
        Value::Number(number) if context == KeyContext::Credential => {
            remember(&number.to_string());
            // Helm reads a number as a float, and a template prints a large one with an exponent.
            if let Some((digits, exponent)) = format!("{:e}", number.as_f64().unwrap_or_default()).split_once('e') {
                remember(&format!("{digits}e+{exponent:0>2}"));
            }
        }
        Value::Array(list) => list.iter().for_each(|element| remember_credentials(element, context)),
        Value::Object(table) => {
            table.iter().for_each(|(key, inner)| remember_credentials(inner, context.of_entry(key, table)))
        }
        _ => {}
    }
}

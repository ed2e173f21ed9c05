//! Reads stored documents so that equal ones share their memory. Thousands of nodes may have the same files.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::document::{Documents, Line};
use super::secret::Fingerprint;

#[derive(Deserialize)]
struct StoredLine<'a> {
    #[serde(borrow)]
    shown: Cow<'a, str>,
    #[serde(default)]
    hidden: Option<Fingerprint>,
}

thread_local! {
    /// For each path, the document that was read last. Nodes that are alike are stored next to each other.
    static LATEST: RefCell<Documents> = RefCell::default();
}

fn intern(latest: &mut Documents, path: &str, stored: Vec<StoredLine<'_>>) -> (Arc<str>, Arc<[Line]>) {
    let known = latest.get_key_value(path);
    let path = known.map_or_else(|| path.into(), |(path, _)| Arc::clone(path));
    let stored_parts = || stored.iter().map(|line| (&*line.shown, &line.hidden));
    if let Some((_, lines)) = known
        && lines.iter().map(|line| (line.shown.as_str(), &line.hidden)).eq(stored_parts())
    {
        return (path, Arc::clone(lines));
    }
    let lines: Arc<[Line]> =
        stored.into_iter().map(|line| Line { shown: line.shown.into_owned(), hidden: line.hidden }).collect();
    latest.insert(Arc::clone(&path), Arc::clone(&lines));
    (path, lines)
}

pub fn documents<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Documents, D::Error> {
    let stored = BTreeMap::<String, Vec<StoredLine<'de>>>::deserialize(deserializer)?;
    Ok(LATEST.with_borrow_mut(|latest| stored.into_iter().map(|(path, lines)| intern(latest, &path, lines)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_documents_that_are_equal_in_their_hidden_parts_too_are_shared() {
        let read = |hidden: &str| {
            let text = format!(r#"{{"/a": [{{"shown": "a \"b\""}}, {{"shown": "(hidden)", "hidden": "{hidden}"}}]}}"#);
            let read = documents(&mut serde_json::Deserializer::from_str(&text)).unwrap();
            assert_eq!(read, serde_json::from_str::<Documents>(&text).unwrap());
            Arc::clone(&read["/a"])
        };
        let [first, same, other] = ["1", "1", "2"].map(read);
        assert!(Arc::ptr_eq(&first, &same) && first != other);
    }
}

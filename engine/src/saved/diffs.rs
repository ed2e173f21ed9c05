//! Whether a diff is the one that was reviewed, although another release may have masked that one otherwise.

use crate::types::document::{DiffLine, HIDDEN, LineChange};

pub fn agree(reviewed: &[DiffLine], now: &[DiffLine]) -> bool {
    reviewed == now || (is_covered(reviewed, now) && is_covered(now, reviewed))
}

pub fn is_rest(reviewed: &[DiffLine], now: &[DiffLine]) -> bool {
    is_covered(now, reviewed)
}

fn depth(line: &DiffLine) -> usize {
    line.text.len() - line.text.trim_start().len()
}

/// What is known of a line: all of it, or its start up to the first hidden part.
fn known(line: &DiffLine) -> (&str, bool) {
    line.text.split_once(HIDDEN).map_or((&line.text, false), |(start, _)| (start.trim_end_matches([' ', '"']), true))
}

fn may_be_same(one: &DiffLine, other: &DiffLine) -> bool {
    let ((one, one_is_cut), (other, other_is_cut)) = (known(one), known(other));
    one == other || (one_is_cut && other.starts_with(one)) || (other_is_cut && one.starts_with(other))
}

/// Whether each change of `diff` is in `other` too, or lies in a text that one of the two hides whole.
fn is_covered(diff: &[DiffLine], other: &[DiffLine]) -> bool {
    let changes = || other.iter().filter(|line| line.change != LineChange::Same);
    diff.iter().enumerate().filter(|(_, line)| line.change != LineChange::Same).all(|(position, line)| {
        let is_text = |line: &&DiffLine| line.text.ends_with(" |");
        let text = diff[..position].iter().rev().filter(|outer| depth(outer) < depth(line)).find(is_text);
        changes().any(|change| change.change == line.change && may_be_same(line, change))
            || text.is_some_and(|text| changes().any(|change| known(change).1 && may_be_same(text, change)))
            || (known(line).1 && other.iter().filter(is_text).any(|text| may_be_same(line, text)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diff(text: &str) -> Vec<DiffLine> {
        let line = |line: &str| {
            let change = match &line[..1] {
                "+" => LineChange::Added,
                "-" => LineChange::Removed,
                _ => LineChange::Same,
            };
            DiffLine { change, text: line[1..].into() }
        };
        text.split(';').map(line).collect()
    }

    #[test]
    fn only_the_masking_may_differ() {
        for (reviewed, now, is_same) in [
            (
                " a:;-  url: https://x/1;+  url: https://x/2",
                " a:;-  url: https://x/(hidden);+  url: https://x/(hidden)",
                true,
            ),
            ("-replicas: (hidden);+replicas: (hidden)", "-replicas: 1;+replicas: 2", true),
            ("-script: (hidden);+script: (hidden)", " script: |;-  a;+  b", true),
            ("-- (hidden);+- (hidden)", " - |;-  a;+  b", true),
            ("-replicas: 1;+replicas: 2", "-replicas: 3;+replicas: 2", false),
            ("-a: (hidden);+a: (hidden)", "-a: (hidden);+a: (hidden);-b: 1", false),
            ("-a: 1;+a: 2;+b: 1", "-a: 1;+a: 2", false),
        ] {
            assert_eq!(agree(&diff(reviewed), &diff(now)), is_same, "{reviewed} and {now}");
        }
    }
}

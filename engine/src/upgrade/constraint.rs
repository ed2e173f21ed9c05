//! Helm's ranges of versions, such as `>= 1.29.0-0 < 1.36.0-0 || ^2`.

use crate::types::version::Version;

/// Major, minor and patch, and then 0 for a prerelease or 1 for the release.
type Point = [u32; 4];

/// Absent if the range cannot be read. A candidate counts as its release.
pub fn admits(range: &str, version: Version) -> Option<bool> {
    let ([major, minor, patch, _], _) = bound(&version.to_string())?;
    let alternatives = range.split("||").map(|terms| admits_all(terms, [major, minor, patch, 1]));
    Some(alternatives.collect::<Option<Vec<_>>>()?.contains(&true))
}

fn admits_all(terms: &str, version: Point) -> Option<bool> {
    let mut words = terms.split([' ', '\t', ',']).filter(|word| !word.is_empty()).peekable();
    let mut verdict = None;
    while let Some(word) = words.next() {
        let (operator, rest) = word.split_at(word.find(|c| !"<>=!~^".contains(c)).unwrap_or(word.len()));
        let operand = if rest.is_empty() { words.next()? } else { rest };
        let holds = match words.next_if_eq(&"-") {
            Some(_) => holds(">=", operand, version)? & holds("<=", words.next()?, version)?,
            None => holds(operator, operand, version)?,
        };
        verdict = Some(verdict.unwrap_or(true) && holds);
    }
    verdict
}

/// With how many of its numbers are given: `1.29` and `1.29.x` have two.
fn bound(text: &str) -> Option<(Point, usize)> {
    let text = text.trim_start_matches('v').split('+').next()?;
    let (numbers, stage) = text.split_once('-').map_or((text, 1), |(numbers, _)| (numbers, 0));
    let (mut point, mut given) = ([0, 0, 0, stage], 0);
    for number in numbers.split('.').take_while(|number| !["x", "X", "*"].contains(number)) {
        *point[..3].get_mut(given)? = number.parse().ok()?;
        given += 1;
    }
    Some((point, given))
}

fn holds(operator: &str, operand: &str, version: Point) -> Option<bool> {
    let (bound, given) = bound(operand)?;
    let shares = |numbers: usize| version[..numbers] == bound[..numbers];
    let is_equal = shares(if given == 3 { 4 } else { given });
    Some(match operator {
        "" | "=" => is_equal,
        "!=" => !is_equal,
        ">" => version > bound && !is_equal,
        "<" => version < bound,
        ">=" | "=>" => version >= bound,
        "<=" | "=<" => version < bound || is_equal,
        "~" | "~>" => version >= bound && shares(given.min(2)),
        "^" => version >= bound && shares(given.min(1)),
        _ => return None,
    })
}

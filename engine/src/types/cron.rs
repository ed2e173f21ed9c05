//! Schedules in cron's form, as K3s reads them.

use std::collections::BTreeSet;

/// The values at which a schedule fires. `None` is a field that was written as `*`.
#[derive(Debug, PartialEq)]
pub struct Cron {
    pub minutes: Option<BTreeSet<u8>>,
    pub hours: Option<BTreeSet<u8>>,
    /// If `weekdays` is set too, either one is enough.
    pub days: Option<BTreeSet<u8>>,
    pub months: Option<BTreeSet<u8>>,
    /// Sunday is 0.
    pub weekdays: Option<BTreeSet<u8>>,
}

impl Cron {
    /// `text` is in lower case.
    pub fn parse(text: &str) -> Option<Self> {
        let text = match text {
            "@hourly" => "0 * * * *",
            "@daily" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            fields => fields,
        };
        let [minutes, hours, days, months, weekdays] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Cron {
            minutes: field(minutes, 0, 59, "")?,
            hours: field(hours, 0, 23, "")?,
            days: field(days, 1, 31, "")?,
            months: field(months, 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec")?,
            weekdays: field(weekdays, 0, 6, "sun mon tue wed thu fri sat")?,
        })
    }
}

fn field(text: &str, least: u8, most: u8, names: &str) -> Option<Option<BTreeSet<u8>>> {
    let value = |word: &str| {
        let named = (least..).zip(names.split_whitespace()).find(|(_, name)| *name == word);
        named.map(|(number, _)| number).or(word.parse().ok()).filter(|number| (least..=most).contains(number))
    };
    let values = |part: &str| {
        let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        let (from, to) = match range.split_once('-') {
            _ if range == "*" => (least, most),
            Some((from, to)) => (value(from)?, value(to)?),
            None if step.is_some() => (value(range)?, most),
            None => (value(range)?, value(range)?),
        };
        let step = step.unwrap_or("1").parse::<u8>().ok().filter(|step| *step > 0 && from <= to)?;
        Some((from..=to).step_by(step.into()))
    };
    let values = text.split(',').map(values).collect::<Option<Vec<_>>>()?;
    let is_any = text.split(',').any(|part| matches!(part, "*" | "*/1"));
    Some((!is_any).then(|| values.into_iter().flatten().collect()))
}

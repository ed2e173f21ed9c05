//! Which of some chosen operations always end before another begins.

use std::collections::HashMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;

use super::operation::Operation;

/// For each operation, those of `chosen` that it waits for, directly or not, each by its number in `chosen`.
/// Both lists are positions in `operations`. In `sequence`, none comes before what it waits for.
pub fn awaited_among(
    operations: &[Operation],
    sequence: impl IntoIterator<Item = usize>,
    chosen: &[usize],
) -> Vec<Rc<FixedBitSet>> {
    let numbers: HashMap<usize, usize> = chosen.iter().copied().zip(0..).collect();
    // The sets are shared, because most operations add nothing to them.
    let none = Rc::new(FixedBitSet::with_capacity(chosen.len()));
    let mut awaited = vec![Rc::clone(&none); operations.len()];
    for index in sequence {
        let mut set = Rc::clone(&none);
        for earlier in &operations[index].after {
            let Some(inherited) = awaited.get(*earlier) else { continue };
            if Rc::ptr_eq(&set, &none) {
                set = Rc::clone(inherited);
            } else if !Rc::ptr_eq(&set, inherited) {
                Rc::make_mut(&mut set).union_with(inherited);
            }
            if let Some(&number) = numbers.get(earlier) {
                Rc::make_mut(&mut set).insert(number);
            }
        }
        awaited[index] = set;
    }
    awaited
}

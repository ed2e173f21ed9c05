//! Which of some chosen operations always end before which others begin.

use std::rc::Rc;

use super::operation::Operation;

/// A set of chosen operations, each by its number among them.
#[derive(Clone, Default)]
pub struct Chosen(Vec<u64>);

impl Chosen {
    pub fn insert(&mut self, number: usize) {
        self.0.resize(self.0.len().max(number / 64 + 1), 0);
        self.0[number / 64] |= 1 << (number % 64);
    }

    pub fn remove(&mut self, number: usize) {
        self.0.get_mut(number / 64).into_iter().for_each(|word| *word &= !(1 << (number % 64)));
    }

    fn add_all(&mut self, other: &Chosen) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn common(&self, other: &Chosen) -> Chosen {
        Chosen(self.0.iter().zip(&other.0).map(|(word, other)| word & other).collect())
    }

    pub fn last(&self) -> Option<usize> {
        let index = self.0.iter().rposition(|word| *word != 0)?;
        Some(index * 64 + self.0[index].ilog2() as usize)
    }

    /// The numbers below `end` that it lacks, in rising order.
    pub fn lacking(&self, end: usize) -> impl DoubleEndedIterator<Item = usize> {
        let words = (0..end.div_ceil(64)).map(|index| (index, self.0.get(index).copied().unwrap_or(0)));
        let gaps = words.filter(|(_, word)| *word != u64::MAX);
        gaps.flat_map(|(index, word)| (0..64).filter(move |bit| word >> bit & 1 == 0).map(move |bit| index * 64 + bit))
            .filter(move |number| *number < end)
    }
}

/// For each of `chosen`, those of them that it waits for, directly or not. Both lists are positions in `operations`,
/// in the same order, in which none comes before what it waits for.
pub fn awaited_among(operations: &[Operation], sequence: &[usize], chosen: &[usize]) -> Vec<Rc<Chosen>> {
    // What has ended once each operation has. Shared, because most operations add nothing to it.
    let mut ended: Vec<Rc<Chosen>> = vec![Rc::default(); operations.len()];
    let mut awaited = Vec::with_capacity(chosen.len());
    for &index in sequence {
        let mut earlier =
            operations[index].after.iter().map(|&earlier| &ended[earlier]).filter(|set| !set.0.is_empty());
        let mut set = earlier.next().cloned().unwrap_or_default();
        for other in earlier {
            if !Rc::ptr_eq(&set, other) {
                Rc::make_mut(&mut set).add_all(other);
            }
        }
        if chosen.get(awaited.len()) == Some(&index) {
            awaited.push(Rc::clone(&set));
            Rc::make_mut(&mut set).insert(awaited.len() - 1);
        }
        ended[index] = set;
    }
    awaited
}

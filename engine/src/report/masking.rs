//! The last pass over a plan's texts, before it is printed or saved. A secret may have been fetched since they were made.

use crate::plan::{Blocked, Drift, ObjectChange, ReleaseChange, StackChange};
use crate::types::document::DiffLine;
use crate::types::masking::mask;

use super::nodes::NodeChange;

/// Each value is taken apart in full, so that a new field does not compile until it is masked or left out by name.
pub trait Masked {
    fn mask(&mut self);
}

impl Masked for String {
    fn mask(&mut self) {
        if let std::borrow::Cow::Owned(masked) = mask(self) {
            *self = masked;
        }
    }
}

impl<T: Masked> Masked for Vec<T> {
    fn mask(&mut self) {
        self.iter_mut().for_each(T::mask);
    }
}

impl<T: Masked> Masked for Option<T> {
    fn mask(&mut self) {
        self.iter_mut().for_each(T::mask);
    }
}

impl Masked for DiffLine {
    fn mask(&mut self) {
        self.text.mask();
    }
}

impl Masked for NodeChange {
    fn mask(&mut self) {
        let NodeChange {
            steps,
            diffs,
            node: _,
            role: _,
            host: _,
            change: _,
            disruption: _,
            evicted_pods: _,
            evictions: _,
            lost_volumes: _,
            overwrites: _,
        } = self;
        steps.mask();
        diffs.iter_mut().for_each(|diff| diff.lines.mask());
    }
}

impl Masked for StackChange {
    fn mask(&mut self) {
        let StackChange { objects, release, steps: _, stack: _, kind: _ } = self;
        objects.mask();
        if let Some(ReleaseChange { objects, labels, hooks, known_at_apply }) = release {
            objects.mask();
            labels.mask();
            hooks.mask();
            known_at_apply.mask();
        }
    }
}

impl Masked for ObjectChange {
    fn mask(&mut self) {
        let ObjectChange { note, diff, highlights, object: _, change: _, destroys: _, drift: _ } = self;
        note.mask();
        diff.mask();
        highlights.iter_mut().for_each(|highlight| highlight.what.mask());
    }
}

impl Masked for Drift {
    fn mask(&mut self) {
        let Drift { what, diff, node: _ } = self;
        what.mask();
        diff.iter_mut().for_each(|diff| diff.lines.mask());
    }
}

impl Masked for Blocked {
    fn mask(&mut self) {
        let Blocked { cause, node: _, stack: _ } = self;
        cause.mask();
    }
}

//! Reads bbolt, the B+tree file that etcd keeps its data in. Numbers are little-endian, as on every host that we support.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

const MAGIC: u64 = 0xED0C_DAED;
const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
/// A bucket's value begins with its root page and a counter. A small bucket has the root 0, and its one page follows.
const BUCKET_HEADER: usize = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
/// The part of a meta page, after its header, that its checksum covers.
const META: usize = 56;

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("it is no database of etcd's")]
    NoMeta,
    #[error("page {0} of the database is damaged")]
    Page(u64),
    #[error("the database has no bucket `{0}`")]
    NoBucket(&'static str),
}

pub struct Bolt<'a> {
    file: &'a File,
    page_size: u64,
    pages: u64,
    root: u64,
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..at + width)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

fn size(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at, 4)?.try_into().ok()
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

impl<'a> Bolt<'a> {
    pub fn open(file: &'a File) -> Result<Self, Damage> {
        let first = Self::from_meta(file, 0).ok_or(Damage::NoMeta)?;
        let second = Self::from_meta(file, first.1.page_size).filter(|(transaction, _)| *transaction > first.0);
        Ok(second.unwrap_or(first).1)
    }

    /// The id of the transaction that wrote this meta page, and the database as the page has it.
    fn from_meta(file: &'a File, offset: u64) -> Option<(u64, Self)> {
        let mut page = [0; PAGE_HEADER + META + 8];
        file.read_exact_at(&mut page, offset).ok()?;
        let meta = &page[PAGE_HEADER..];
        let (page_size, pages) = (number(meta, 8, 4)?, number(meta, 40, 8)?);
        let is_sound = number(meta, 0, 4)? == MAGIC
            && number(meta, META, 8)? == fnv1a(&meta[..META])
            && pages.checked_mul(page_size)? <= file.metadata().ok()?.len();
        is_sound.then_some((number(meta, 48, 8)?, Bolt { file, page_size, pages, root: number(meta, 16, 8)? }))
    }

    /// Visits each key and value of a bucket, in order. `visit` gives `None` for one that it cannot read.
    pub fn each(&self, bucket: &'static str, mut visit: impl FnMut(&[u8], &[u8]) -> Option<()>) -> Result<(), Damage> {
        let mut found = None;
        self.walk(self.root, &mut |key, value| {
            found = found.take().or((key == bucket.as_bytes()).then(|| value.to_vec()));
            Some(())
        })?;
        let header = found.ok_or(Damage::NoBucket(bucket))?;
        match number(&header, 0, 8) {
            Some(0) | None => {
                let inline = header.get(BUCKET_HEADER..).and_then(|page| read_page(page, &mut visit));
                inline.map(drop).ok_or(Damage::Page(self.root))
            }
            Some(root) => self.walk(root, &mut visit),
        }
    }

    fn walk(&self, root: u64, visit: &mut impl FnMut(&[u8], &[u8]) -> Option<()>) -> Result<(), Damage> {
        let (mut ahead, mut seen) = (vec![root], HashSet::new());
        while let Some(id) = ahead.pop() {
            let children = self.page(id, &mut seen).and_then(|page| read_page(&page, visit));
            ahead.extend(children.ok_or(Damage::Page(id))?.into_iter().rev());
        }
        Ok(())
    }

    /// With the pages that it overflows into. None of them may have been `seen`.
    fn page(&self, id: u64, seen: &mut HashSet<u64>) -> Option<Vec<u8>> {
        let (mut header, offset) = ([0; PAGE_HEADER], id.checked_mul(self.page_size)?);
        self.file.read_exact_at(&mut header, offset).ok()?;
        let end = id.checked_add(1 + number(&header, 12, 4)?).filter(|end| *end <= self.pages)?;
        (number(&header, 0, 8)? == id && (id..end).all(|part| seen.insert(part))).then_some(())?;
        let mut page = vec![0; ((end - id) * self.page_size).try_into().ok()?];
        self.file.read_exact_at(&mut page, offset).ok()?;
        Some(page)
    }
}

/// Visits the entries of a leaf, or returns the children of a branch.
fn read_page(page: &[u8], visit: &mut impl FnMut(&[u8], &[u8]) -> Option<()>) -> Option<Vec<u64>> {
    let elements = (0..number(page, 10, 2)? as usize).map(|index| page.get(PAGE_HEADER + index * ELEMENT..));
    match number(page, 8, 2)? {
        BRANCH => elements.map(|element| number(element?, 8, 8)).collect(),
        LEAF => {
            for element in elements {
                // An element gives the distance from itself to its key, which its value follows.
                let element = element?;
                let (key, rest) = element.get(size(element, 4)?..)?.split_at_checked(size(element, 8)?)?;
                visit(key, rest.get(..size(element, 12)?)?)?;
            }
            Some(Vec::new())
        }
        _ => None,
    }
}

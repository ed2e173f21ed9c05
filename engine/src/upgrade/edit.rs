//! Puts another version in the cluster file, and changes no other byte.

use std::path::{Path, PathBuf};

use crate::config::load::{Entry, Source, load};
use crate::types::failure::{ErrorCode, Failure};
use crate::types::problem::Problems;
use crate::types::version::Version;

/// The files, as they are once one of them is rewritten.
pub struct Edited<'a> {
    source: &'a dyn Source,
    pub path: PathBuf,
    pub text: String,
}

impl Source for Edited<'_> {
    fn read(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        if path == self.path { Ok(self.text.clone().into()) } else { self.source.read(path) }
    }

    fn list(&self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        self.source.list(path)
    }
}

/// The value of `cluster.version`, the file that has the last word on it, and where its key begins.
fn written(source: &dyn Source, file_name: &Path) -> Option<(String, PathBuf, usize)> {
    let mut problems = Problems::default();
    let root = load(source, file_name, &mut problems)?;
    let item = root.get("cluster")?.get("version")?;
    Some((item.text()?.trim().into(), problems.files.get(item.at.file)?.path.clone(), item.at.start))
}

pub fn with_version<'a>(source: &'a dyn Source, file_name: &Path, version: Version) -> Result<Edited<'a>, Failure> {
    let (old, path, key) = written(source, file_name).ok_or("the cluster file has changed meanwhile; try again")?;
    let (text, new) = (String::from_utf8(source.read(&path)?).map_err(Failure::new)?, version.to_string());
    // The tree knows only where the key is, so a replacement is proved by reading the files again.
    let places = text.match_indices(&old).map(|(start, _)| start).filter(|start| *start >= key);
    let mut edits = places.map(|start| Edited {
        source,
        path: path.clone(),
        text: [&text[..start], &new, &text[start + old.len()..]].concat(),
    });
    edits.find(|edited| written(edited, file_name).is_some_and(|(value, ..)| value == new)).ok_or_else(|| {
        ErrorCode::InvalidInput
            .because(format!("`version` in {} is written with escapes; set it to {version} by hand", path.display()))
    })
}

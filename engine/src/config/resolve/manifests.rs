//! Finds a stack's objects in files and folders.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::reader::Reader;
use crate::config::load::Entry;
use crate::types::failure::Failure;
use crate::types::secret::{Fingerprint, FingerprintKey};
use crate::types::stacks::{MAX_OBJECTS, Pending, Stack, manifest};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// It also ends a walk that a link leads in a circle.
const MAX_FILES: usize = 10_000;

pub struct Gatherer<'a, 'r> {
    pub reader: &'a mut Reader<'r>,
    pub key: &'a FingerprintKey,
    pub visited: usize,
}

pub fn is_manifest(name: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

/// Without `.` and `..`, so that one folder has one name.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
            other => tidy.push(other),
        }
        tidy
    })
}

impl Gatherer<'_, '_> {
    /// Absent for a file. Hidden entries are left out.
    pub fn entries(&mut self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        self.visited += 1;
        if self.visited > MAX_FILES {
            return Err(format!("the stack has more than {MAX_FILES} files, or a link that leads in a circle").into());
        }
        let mut entries =
            self.reader.source.list(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        if let Some(entries) = &mut entries {
            entries.retain(|entry| !entry.name.starts_with('.'));
            entries.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(entries)
    }

    pub fn add(&mut self, path: &Path, stack: &mut Stack) -> Result<(), Failure> {
        let Some(entries) = self.entries(path)? else { return self.add_file(path, stack) };
        if entries.iter().any(|entry| KUSTOMIZATIONS.contains(&entry.name.as_str())) {
            let mut inputs = BTreeMap::new();
            self.note_inputs(path, &mut inputs)?;
            stack.pending.push(Pending::Kustomization { folder: path.to_owned(), inputs });
            return Ok(());
        }
        entries.iter().try_for_each(|entry| match path.join(&entry.name) {
            inner if entry.is_file && is_manifest(&entry.name) => self.add_file(&inner, stack),
            _ if entry.is_file => Ok(()),
            inner => self.add(&inner, stack),
        })
    }

    fn add_file(&mut self, path: &Path, stack: &mut Stack) -> Result<(), Failure> {
        let objects =
            manifest::objects(&self.reader.text(path)?).map_err(|cause| format!("{}: {cause}", path.display()))?;
        stack.objects.extend(objects);
        if stack.objects.len() > MAX_OBJECTS {
            Err(format!("the stack has more than {MAX_OBJECTS} objects").into())
        } else {
            Ok(())
        }
    }

    /// The folder's files, and whatever its kustomization names outside it.
    fn note_inputs(&mut self, path: &Path, inputs: &mut BTreeMap<String, Fingerprint>) -> Result<(), Failure> {
        if let Some(entries) = self.entries(path)? {
            return entries.iter().try_for_each(|entry| self.note_inputs(&path.join(&entry.name), inputs));
        }
        let bytes =
            self.reader.source.read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        let is_new = inputs.insert(tidy(path).display().to_string(), self.key.fingerprint(&bytes)).is_none();
        if is_new && KUSTOMIZATIONS.iter().any(|name| path.ends_with(name)) {
            let documents = manifest::documents(&self.reader.text(path)?)
                .map_err(|cause| format!("{}: {cause}", path.display()))?;
            let lists = documents
                .iter()
                .flat_map(|document| ["resources", "bases", "components"].map(|key| document[key].as_array()));
            for outside in
                lists.flatten().flatten().filter_map(|entry| entry.as_str()).filter(|path| path.starts_with(".."))
            {
                self.note_inputs(&tidy(&path.with_file_name(outside)), inputs)?;
            }
        }
        Ok(())
    }
}

//! Finds a stack's objects in files and folders, and reports each file that is wrong.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::reader::Reader;
use crate::config::load::Entry;
use crate::types::failure::Failure;
use crate::types::problem::{Evidence, Location};
use crate::types::secret::{Fingerprint, FingerprintKey};
use crate::types::sops;
use crate::types::stacks::kustomization::{self, FILE_NAMES, Use, tidy};
use crate::types::stacks::{MAX_OBJECTS, Object, Pending, Stack, manifest};

/// The most folders, and files of kustomizations and charts, in one stack. It also ends a walk through circular links.
const MAX_FILES: usize = 10_000;
pub const MEND: &str = "nothing is applied or pruned until this is mended";

type Visit<'a, Walker> = dyn FnMut(&mut Walker, &Path, Vec<u8>) -> Result<(), Failure> + 'a;
type Inputs = BTreeMap<String, Fingerprint>;

pub struct Gatherer<'a, 'r> {
    pub reader: &'a mut Reader<'r>,
    pub key: &'a FingerprintKey,
    /// Where the stack is declared.
    pub at: Location,
    pub visited: usize,
}

pub fn is_manifest(name: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

impl Gatherer<'_, '_> {
    /// Absent for a file. Hidden entries are left out.
    pub fn entries(&mut self, path: &Path) -> Result<Option<Vec<Entry>>, Failure> {
        self.visited += 1;
        if self.visited > MAX_FILES {
            let counted = "folders and files of kustomizations or charts";
            return Err(
                format!("the stack has more than {MAX_FILES} {counted}, or a link that leads in a circle").into()
            );
        }
        let mut entries =
            self.reader.source.list(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        if let Some(entries) = &mut entries {
            entries.retain(|entry| !entry.name.starts_with('.'));
            entries.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(entries)
    }

    /// Calls `visit` with each file at or below `path`.
    pub fn walk(&mut self, path: &Path, visit: &mut Visit<'_, Self>) -> Result<(), Failure> {
        if let Some(entries) = self.entries(path)? {
            return entries.iter().try_for_each(|entry| self.walk(&path.join(&entry.name), visit));
        }
        let bytes =
            self.reader.source.read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        visit(self, path, bytes)
    }

    /// Fails only where going on is of no use.
    pub fn add(&mut self, path: &Path, stack: &mut Stack) -> Result<(), Failure> {
        let Some(entries) = self.entries(path)? else { return self.add_file(path, stack) };
        if entries.iter().any(|entry| FILE_NAMES.contains(&entry.name.as_str())) {
            let (mut inputs, mut more_inputs) = (Inputs::new(), Inputs::new());
            self.note_inputs(path, &mut inputs)?;
            self.note_references(path, &mut more_inputs, stack);
            more_inputs.retain(|name, _| !inputs.contains_key(name));
            self.reader.problems.kustomizations.extend(stack.fault.is_none().then(|| (self.at, path.to_owned())));
            stack.pending.push(Pending::Kustomization { folder: path.to_owned(), inputs, more_inputs });
            return Ok(());
        }
        entries.iter().try_for_each(|entry| match path.join(&entry.name) {
            inner if entry.is_file && is_manifest(&entry.name) => self.add_file(&inner, stack),
            _ if entry.is_file => Ok(()),
            inner => self.add(&inner, stack),
        })
    }

    fn add_file(&mut self, path: &Path, stack: &mut Stack) -> Result<(), Failure> {
        match self.reader.text(path) {
            Ok(text) => self.add_text(path, &text, stack),
            Err(cause) => self.reader.problems.error(self.at, cause, MEND),
        }
        if stack.objects.len() > MAX_OBJECTS {
            Err(format!("the stack has more than {MAX_OBJECTS} objects").into())
        } else {
            Ok(())
        }
    }

    /// `origin` names the text in messages.
    pub fn add_text(&mut self, origin: &Path, text: &str, stack: &mut Stack) {
        let objects = manifest::documents(text).and_then(|documents| match documents.iter().any(sops::is_encrypted) {
            true => Ok(None),
            false => manifest::objects_in(documents).map(Some),
        });
        match objects {
            Ok(None) => stack.pending.push(Pending::Encrypted { path: origin.to_owned(), text: text.into() }),
            Ok(Some(objects)) => {
                objects.iter().for_each(|object| self.check_types(origin, object, &stack.namespace));
                stack.objects.extend(Object::all_from(objects, origin.display()));
            }
            Err(cause) => self.reader.problems.error(self.at, format!("{}: {cause}", origin.display()), MEND),
        }
    }

    /// YAML takes `2024`, `1.10` and `no` for something other than strings.
    fn check_types(&mut self, origin: &Path, object: &Object, namespace: &str) {
        let (metadata, origin) = (&object.body["metadata"], origin.display());
        let is_no_string = |value: &Value| !value.is_string() && !value.is_null();
        if object.has_mistyped_namespace() {
            let mut placed = object.clone();
            placed.place(true, namespace);
            let message =
                format!("{origin}: the namespace of {} is not a string, so it goes to {namespace}", object.id);
            self.reader.problems.fault(self.at, message, "put it in quotes", vec![Evidence::Object(placed.id)]);
        }
        let data = if object.id.is("", "ConfigMap") { &object.body["data"] } else { &Value::Null };
        let entries =
            [&metadata["labels"], &metadata["annotations"], data].into_iter().filter_map(Value::as_object).flatten();
        for (key, _) in entries.filter(|(_, value)| is_no_string(value)) {
            let message =
                format!("{origin}: `{key}` of {} is not a string, so the API server will refuse it", object.id);
            self.reader.problems.warning(self.at, message, "put it in quotes");
        }
    }

    /// The folder's files, and the bases outside it. Saved plans hold a digest of just these.
    fn note_inputs(&mut self, path: &Path, inputs: &mut Inputs) -> Result<(), Failure> {
        self.walk(path, &mut |gatherer, path, bytes| {
            let is_new = inputs.insert(tidy(path).display().to_string(), gatherer.key.fingerprint(&bytes)).is_none();
            if !is_new || !FILE_NAMES.iter().any(|name| path.ends_with(name)) {
                return Ok(());
            }
            let documents = manifest::documents(&gatherer.reader.text(path)?)
                .map_err(|cause| format!("{}: {cause}", path.display()))?;
            let lists = documents
                .iter()
                .flat_map(|document| ["resources", "bases", "components"].map(|key| document[key].as_array()));
            let mut outside = lists.flatten().flatten().filter_map(Value::as_str).filter(|path| path.starts_with(".."));
            outside.try_for_each(|base| gatherer.note_inputs(&tidy(&path.with_file_name(base)), inputs))
        })
    }

    /// Every file that the kustomization in `folder` leads to, hidden or not.
    fn note_references(&mut self, folder: &Path, inputs: &mut Inputs, stack: &mut Stack) {
        let mut files = FILE_NAMES.iter().map(|name| tidy(&folder.join(name)));
        let Some(file) = files.find(|file| self.reader.text(file).is_ok()) else {
            return self.note_fault(format!("{} has no kustomization", folder.display()), stack);
        };
        self.note_file(&file, folder, Use::Plugin, inputs, stack);
    }

    fn note_file(&mut self, path: &Path, folder: &Path, usage: Use, inputs: &mut Inputs, stack: &mut Stack) {
        let Ok(bytes) = self.reader.source.read(path) else { return };
        let is_new = inputs.insert(path.display().to_string(), self.key.fingerprint(bytes)).is_none();
        if !is_new || usage != Use::Plugin || inputs.len() > MAX_FILES {
            return;
        }
        let documents = self.reader.text(path).and_then(|text| manifest::documents(&text)).unwrap_or_default();
        for (name, usage) in documents.into_iter().flat_map(kustomization::references) {
            let target = tidy(&folder.join(&name));
            match Some(&name).filter(|name| !kustomization::is_remote(name)).map(|_| self.reader.source.list(&target)) {
                Some(Ok(Some(_))) if matches!(usage, Use::Base | Use::Plugin) => {
                    self.note_references(&target, inputs, stack)
                }
                Some(Ok(None)) => self.note_file(&target, folder, usage, inputs, stack),
                Some(Err(cause)) if usage != Use::Data => {
                    self.note_fault(format!("{} names {name}, which cannot be read: {cause}", path.display()), stack);
                }
                _ => {}
            }
        }
    }

    fn note_fault(&mut self, cause: String, stack: &mut Stack) {
        let cause = format!("the kustomization does not build: {cause}");
        self.reader.problems.fault(self.at, &cause, "correct the name, or add the file", Vec::new());
        stack.fault.get_or_insert(cause);
    }
}

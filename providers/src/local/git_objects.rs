//! Reads files and folders out of git, through one `git cat-file --batch`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use clusterplan_engine::config::load::MAX_FILE_BYTES;
use clusterplan_engine::types::failure::Failure;

#[derive(PartialEq)]
pub enum GitObject {
    /// It is cut one byte past the largest file.
    File(Vec<u8>),
    Folder(Vec<(String, Mode)>),
    LinkToOutside,
    Missing,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    File,
    Link,
    /// Or a submodule.
    Folder,
}

pub struct ObjectReader {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl ObjectReader {
    pub fn start(mut git: Command) -> Result<Self, Failure> {
        git.args(["cat-file", "--batch", "--follow-symlinks"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = git.spawn().map_err(|error| crate::util::process::cannot_run("git", &error))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("git has no pipes")?;
        Ok(ObjectReader { child, input, output: BufReader::new(output) })
    }

    /// `name` is `COMMIT:PATH`, on one line.
    pub fn read(&mut self, name: &str) -> io::Result<GitObject> {
        self.input.write_all(format!("{name}\n").as_bytes())?;
        let mut header = String::new();
        self.output.read_line(&mut header)?;
        let mut words = header.trim_end().rsplit(' ');
        let size: u64 = match words.next() {
            Some("missing" | "submodule") => return Ok(GitObject::Missing),
            size => size.and_then(|size| size.parse().ok()).ok_or(io::ErrorKind::InvalidData)?,
        };
        let (kind, id) = (words.next(), words.next().unwrap_or_default());
        // A line end follows the content.
        let (mut rest, mut content) = (self.output.by_ref().take(size + 1), Vec::new());
        rest.by_ref().take(size.min(MAX_FILE_BYTES as u64 + 1)).read_to_end(&mut content)?;
        io::copy(&mut rest, &mut io::sink())?;
        Ok(match kind {
            Some("blob") => GitObject::File(content),
            Some("tree") => GitObject::Folder(entries(&content, id.len() / 2).ok_or(io::ErrorKind::InvalidData)?),
            Some("symlink") => GitObject::LinkToOutside,
            _ => GitObject::Other,
        })
    }
}

/// Each entry of a tree is its mode, a space, its name, a NUL and its id in bytes.
fn entries(mut tree: &[u8], id_length: usize) -> Option<Vec<(String, Mode)>> {
    let mut entries = Vec::new();
    while !tree.is_empty() {
        let end = tree.iter().position(|byte| *byte == 0)?;
        let text = String::from_utf8_lossy(&tree[..end]);
        let (mode, name) = text.split_once(' ')?;
        let mode = match mode {
            "120000" => Mode::Link,
            _ if mode.starts_with("100") => Mode::File,
            _ => Mode::Folder,
        };
        entries.push((name.to_owned(), mode));
        tree = tree.get(end + 1 + id_length..)?;
    }
    Some(entries)
}

impl Drop for ObjectReader {
    fn drop(&mut self) {
        drop(self.child.kill().and(self.child.wait()));
    }
}

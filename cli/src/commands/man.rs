use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::error::{Error, Outcome};
use crate::options::local_path;

/// Write the man pages
#[derive(clap::Args)]
pub struct Man {
    /// Where to put them, such as ~/.local/share/man/man1
    #[arg(value_parser = local_path())]
    folder: PathBuf,
}

impl Man {
    pub fn run(self, cli: clap::Command) -> Outcome {
        let mut command = cli.disable_help_subcommand(true);
        command.build();
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| write_pages(&command, &self.folder))
            .map_err(|error| Error::local(format!("cannot write to {}: {error}", self.folder.display())))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
    page.render(&mut text)?;
    // `man` would run the examples together as prose.
    let text = String::from_utf8_lossy(&text).replace(".SH EXTRA\nExamples:", ".SH EXAMPLES\n.nf");
    std::fs::write(folder.join(page.get_filename()), text)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, folder))
}

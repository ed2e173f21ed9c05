//! The `--format` flags, and printing in the format that they choose.

use clusterplan_engine::report::Report;
use clusterplan_engine::types::masking::mask;

use crate::error::Error;
use crate::output;
use crate::render::{markdown, sentences, text};

#[derive(clap::Args)]
pub struct Presentation {
    /// How to print it
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// The most that Markdown may take; detail is dropped to fit
    #[arg(long, value_name = "N", default_value = "60000", value_parser = clap::value_parser!(u32).range(1000..))]
    max_bytes: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

impl Presentation {
    pub fn print(&self, report: &Report) -> Result<(), Error> {
        self.print_as(
            report,
            || text::render(report, sentences::no_base(report)),
            |budget| markdown::render(report, budget),
        )
    }

    pub fn print_as(
        &self,
        value: &impl serde::Serialize,
        as_text: impl Fn() -> String,
        as_markdown: impl Fn(usize) -> String,
    ) -> Result<(), Error> {
        match self.format {
            Format::Text => output::print(&as_text()),
            Format::Json => output::print_json(value),
            Format::Markdown => output::print(&as_markdown(self.max_bytes as usize)),
        }
    }
}

/// The format of what is not a plan.
#[derive(clap::Args)]
pub struct Listing {
    /// How to print it
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: TextOrJson,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum TextOrJson {
    #[default]
    Text,
    Json,
}

impl Listing {
    pub fn print<T: serde::Serialize>(&self, value: &T, as_text: impl Fn(&T) -> String) -> Result<(), Error> {
        match self.format {
            TextOrJson::Text => output::print(&mask(&as_text(value))),
            TextOrJson::Json => {
                // As text, which keeps the order of the fields. Each string is on a line of its own.
                let json = serde_json::to_string_pretty(value).map_err(Error::local)?;
                output::print(&json.lines().map(|line| mask(line) + "\n").collect::<String>())
            }
        }
    }
}

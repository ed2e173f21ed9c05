//! Draws plans, problems and progress. It decides nothing.

pub mod graph;
mod markdown;
mod markup;
pub mod problems;
pub mod progress;
mod sentences;
pub mod style;
pub mod text;

use clusterplan_engine::report::Report;

use crate::error::Error;
use crate::terminal;

#[derive(clap::Args)]
pub struct Presentation {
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
        match self.format {
            Format::Text => terminal::print(&text::render(report)),
            Format::Json => terminal::print_json(report),
            Format::Markdown => terminal::print(&markdown::render(report, self.max_bytes as usize)),
        }
    }
}

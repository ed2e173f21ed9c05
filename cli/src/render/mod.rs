//! Draws plans, problems and progress. It decides nothing.

mod applications;
pub mod cluster_file;
pub mod graph;
mod highlights;
pub mod markdown;
mod markup;
pub mod problems;
pub mod progress;
pub mod sentences;
pub mod status;
pub mod style;
pub mod table;
pub mod text;
pub mod upgrade;
pub mod verification;
pub mod what_if;

//! Helm and kustomize, run on this machine, and the rendering of a pull request that a stranger may have written.

pub(crate) mod helm;
pub(crate) mod kustomize;
mod rendered;
mod review;
mod workspace;

pub use self::kustomize::FileTree;
pub(crate) use self::rendered::parse_rendered;
pub use self::review::Reviewer;
pub(crate) use self::workspace::Trust;

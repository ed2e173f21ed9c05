//! Questions that only a person can answer.

/// Asks the person at the terminal. `None` means that nobody is there.
pub trait Prompter: Send + Sync {
    fn confirm(&self, question: &str) -> Option<bool>;
    fn secret(&self, question: &str) -> Option<String>;
}

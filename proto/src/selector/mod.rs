//! Choosing displays by an expression, such as `north and menu and not is:offline`.

mod expression;
mod parser;
mod term;

pub use expression::Selector;
pub use parser::{MAX_BYTES, SyntaxError};
pub use term::{DisplayFacts, Glob, Term};

//! The relay's settings. Each is declared once, as a field in `settings.rs`.
//!
//! [`RawConfig::gather`] picks each setting's text from flags, variables and files, and remembers the source.
//! [`Settings::read`] then parses that text.

mod addresses;
mod arguments;
mod parse;
mod raw;
mod settings;
mod webhook;
mod xmr;

pub use addresses::{Allowed, ListenAddress, Port};
pub use arguments::{Arguments, Subcommand, WebhookCommand, command};
pub use raw::RawConfig;
pub(crate) use settings::name_of;
pub use settings::{ClusterSettings, Settings};
pub use webhook::{Webhook, WebhookEvent, WebhookFormat};

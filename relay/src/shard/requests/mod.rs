//! Everything that can be asked of a shard. Each request is a type that implements [`Request`](super::Request),
//! and is named in the list at the top of its file.

mod admission;
mod backlog;
mod catalogue;
mod conditions;
mod devices;
mod displays;
mod events;
mod fleet;
mod groups;
mod messages;
mod names;
mod occurrences;
mod outbox;
mod rejections;
mod sends;
mod slots;
mod sorted_messages;
mod submit;

pub use admission::*;
pub use backlog::*;
pub use catalogue::decode;
pub use conditions::*;
pub use devices::*;
pub use displays::*;
pub use events::*;
pub use fleet::*;
pub use groups::*;
pub use messages::*;
pub use names::DecodedCall;
pub use occurrences::*;
pub use outbox::*;
pub use rejections::*;
pub use sends::*;
pub use slots::*;
pub use sorted_messages::*;
pub use submit::*;

//! The life of a send on this machine: recorded, sealed, submitted or spooled, and then followed.
//!
//! `send`, `status`, `cancel`, `retry` and `flush` are the operations. The other files are their steps.

pub(super) mod ids;

mod cancel;
mod dispatch;
mod duplicates;
mod files;
mod flush;
mod follow;
mod lookup;
mod options;
mod outcome;
mod record;
mod rejections;
mod report;
mod retry;
mod seal;
mod send;
mod spool;
mod staged;
mod status;
mod stock_xmr;
mod submit;
mod timeout;

pub use cancel::{CancelReport, cancel};
pub use files::save_files;
pub use flush::flush;
pub use options::{SendOptions, Wait};
pub use outcome::{DisplayOutcome, Status};
pub use report::{Completion, SendReport};
pub use retry::{RetryReport, RetryRequest, retry};
pub(super) use seal::{stock_body, transport_of};
pub(super) use send::check_size;
pub use send::{ActAt, MAX_CRITERION_BYTES, SendRequest, send};
pub(super) use staged::{
    has_lapsed_unsent, outcomes_with_retries, record_only, submit_recorded, withdraw_recorded,
};
pub use status::status;

//! Giving requests the names under which they travel between a cluster's relays.

use beckon_proto::to_json;
use futures_util::future::BoxFuture;

use crate::shard::inbox::Call;
use crate::shard::request::{Request, TypedCall};
use crate::shard::responder::{Attempt, Responder};

/// A call that came from another relay, and its reply as JSON.
pub type DecodedCall = (Box<dyn Call>, BoxFuture<'static, Attempt<String>>);

pub type Decoder = fn(&str) -> serde_json::Result<DecodedCall>;

pub fn decode_as<R: Request>(json: &str) -> serde_json::Result<DecodedCall> {
    let request: R = serde_json::from_str(json)?;
    let (responder, outcome) = Responder::new();
    let reply = async { outcome.await.map(|reply| to_json(&reply)) };
    Ok((Box::new(TypedCall { request, responder }), Box::pin(reply)))
}

/// Names a file's requests, and lists them as its `DECODERS`. A request's name, its fields and its reply's
/// are part of a cluster's format.
macro_rules! name_requests {
    ($($request:ty => $name:literal),* $(,)?) => {
        $(impl $crate::shard::request::Named for $request {
            const NAME: &'static str = $name;
        })*

        pub(super) const DECODERS: &[(&str, super::names::Decoder)] =
            &[$(($name, super::names::decode_as::<$request>)),*];
    };
}
pub(super) use name_requests;

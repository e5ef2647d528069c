//! Finding a request's type by its name.

use super::names::{DecodedCall, Decoder};
use super::{
    admission, backlog, conditions, devices, displays, events, fleet, groups, messages, occurrences, outbox,
    rejections, sends, slots, sorted_messages, submit,
};

fn decoders() -> impl Iterator<Item = &'static (&'static str, Decoder)> {
    let files = [
        admission::DECODERS,
        backlog::DECODERS,
        conditions::DECODERS,
        devices::DECODERS,
        displays::DECODERS,
        events::DECODERS,
        fleet::DECODERS,
        groups::DECODERS,
        messages::DECODERS,
        occurrences::DECODERS,
        outbox::DECODERS,
        rejections::DECODERS,
        sends::DECODERS,
        slots::DECODERS,
        sorted_messages::DECODERS,
        submit::DECODERS,
    ];
    files.into_iter().flatten()
}

/// Nothing, if this release has no such request.
pub fn decode(name: &str, json: &str) -> Option<DecodedCall> {
    let (_, decoder) = decoders().find(|(known, _)| *known == name)?;
    decoder(json).ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_requests_have_one_name() {
        let names: BTreeSet<_> = decoders().map(|(name, _)| name).collect();
        assert_eq!(names.len(), decoders().count());
    }

    /// One that is left out works on a lone relay, and fails only in a cluster.
    #[test]
    fn every_file_of_requests_is_listed() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/shard/requests");
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let module = path.file_stem().unwrap().to_str().unwrap();
            let source = std::fs::read_to_string(&path).unwrap();
            let has_requests = source.lines().any(|line| line.starts_with("impl Request for"));
            let is_listed = include_str!("catalogue.rs").contains(&format!("{module}::DECODERS,"));
            assert!(is_listed || !has_requests, "list {module} in catalogue.rs");
        }
    }
}

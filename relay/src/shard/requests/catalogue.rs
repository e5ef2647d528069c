//! Finding a request's type by its name.

use super::names::{DecodedCall, Decoder};
use super::{admission, displays, events, fleet, messages, outbox, sends, slots, submit};

fn decoders() -> impl Iterator<Item = &'static (&'static str, Decoder)> {
    let files = [
        admission::DECODERS,
        displays::DECODERS,
        events::DECODERS,
        fleet::DECODERS,
        messages::DECODERS,
        outbox::DECODERS,
        sends::DECODERS,
        slots::DECODERS,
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
}

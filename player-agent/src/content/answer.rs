//! Saying what a server sent, when it is not what was asked for.

use beckon_proto::text::clip;

const SAMPLE_BYTES: usize = 4096;
const QUOTED_BYTES: usize = 120;

pub fn describe(answer: &[u8]) -> String {
    let sample = String::from_utf8_lossy(&answer[..answer.len().min(SAMPLE_BYTES)]);
    let lower = sample.to_ascii_lowercase();
    let words = clip(
        words_of(sample.split("<?xml").next().filter(|text| !text.is_empty()).unwrap_or(&sample)),
        QUOTED_BYTES,
    );
    let is_from_php =
        ["warning", "notice", "deprecated", "fatal error"].iter().any(|level| lower.contains(level))
            && lower.contains(".php");
    if is_from_php {
        format!("a message from PHP, which the server should not display: {words:?}")
    } else if ["<html", "<!doctype html", "<head", "<body"].iter().any(|tag| lower.contains(tag)) {
        format!("a web page, as from a captive portal or a wrong address: {words:?}")
    } else if answer.is_empty() {
        "nothing".into()
    } else {
        format!("{:?}", clip(sample.into(), QUOTED_BYTES))
    }
}

/// Without the markup.
fn words_of(text: &str) -> String {
    let mut pieces = text.split('<');
    let first = pieces.next().into_iter();
    let between_tags = first.chain(pieces.filter_map(|piece| Some(piece.split_once('>')?.1)));
    between_tags.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

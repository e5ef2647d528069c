//! Reading the command line, and saying what to type when an action is missing or an option is split.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgMatches, Command};

/// Ends the process, as clap does, if the words are wrong.
pub fn matches_or_exit(command: Command, words: &[OsString]) -> ArgMatches {
    let matches =
        command.try_get_matches_from(words).unwrap_or_else(|error| with_advice(error, words).exit());
    let mut leaf = &matches;
    while let Some((_, inner)) = leaf.subcommand() {
        leaf = inner;
    }
    // Clap would keep only what comes after the action.
    for (id, flag) in [("display", "--display"), ("group", "--group"), ("selector", "--where")] {
        let is_flag =
            |word: &&OsString| word.to_str().is_some_and(|word| word.split('=').next() == Some(flag));
        let kept = leaf.try_get_raw_occurrences(id).ok().flatten().map(Iterator::count);
        if kept.is_some_and(|kept| kept < words.iter().filter(is_flag).count()) {
            let rule = format!("give {flag} either before the action or after it, and not in both places\n");
            clap::Error::raw(ErrorKind::ArgumentConflict, rule).exit();
        }
    }
    matches
}

fn with_advice(error: clap::Error, words: &[OsString]) -> clap::Error {
    let words: Vec<_> = words.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let takes_action = |word: &String| word == "send" || word == "set";
    let Some(start) = words.iter().position(takes_action) else { return error };
    let index = match (error.kind(), error.get(ContextKind::InvalidSubcommand)) {
        (ErrorKind::InvalidSubcommand, Some(ContextValue::String(typed))) => {
            words.iter().rposition(|word| word == typed)
        }
        // `--group` and `--display` take every word after them that is not an action.
        (ErrorKind::MissingSubcommand, _) => swallowed_word(&words),
        _ => None,
    };
    let Some(index) = index.filter(|&index| index > start) else { return error };
    let typed = beckon_proto::text::printable(&words[index]).to_string();
    let mut meant = words;
    meant.insert(index, "command".into());
    let meant = shlex::try_join(meant.iter().map(String::as_str)).unwrap_or_default();
    let meant = beckon_proto::text::printable(&meant);
    let actions = match error.get(ContextKind::SuggestedSubcommand) {
        Some(near) => format!("Or did you mean the action {near}?"),
        None => "`beckon send --help` lists the actions.".into(),
    };
    let advice = format!(
        "\"{typed}\" is not an action. To run the display's command of that name, type:\n\n  beckon {meant}\n\n{actions}\n"
    );
    clap::Error::raw(ErrorKind::InvalidSubcommand, advice)
}

/// The last word of a list that has more than one.
fn swallowed_word(words: &[String]) -> Option<usize> {
    let flag = words.iter().rposition(|word| word == "--group" || word == "--display")?;
    let length = words[flag + 1..].iter().take_while(|word| !word.starts_with('-')).count();
    (length > 1).then_some(flag + length)
}

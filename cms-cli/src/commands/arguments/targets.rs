//! The arguments that choose displays.

use beckon_proto::Name;
use beckon_proto::selector::{Selector, SyntaxError};
use beckon_proto::text::printable;
use clap::Args;
use clap::error::ErrorKind;

use crate::fleet::Selection;

/// Past this, the selector would not fit on a line, and so cannot be pointed into.
const LONGEST_SHOWN: usize = 200;

#[derive(Args)]
pub(crate) struct Targets {
    /// These displays
    #[arg(long, global = true, value_name = "NAME", num_args = 1..)]
    pub display: Vec<Name>,
    /// The displays in any of these groups
    #[arg(long, global = true, value_name = "GROUP", num_args = 1..)]
    pub group: Vec<Name>,
    /// The displays that match, as in 'north and menu and not is:offline'
    #[arg(long = "where", global = true, value_name = "EXPR", value_parser = parse_selector)]
    pub selector: Option<Selector>,
}

/// For a command that does not take silence to mean every display.
#[derive(Args)]
pub(crate) struct RequiredTargets {
    #[command(flatten)]
    pub targets: Targets,
    /// Every display
    #[arg(long, global = true)]
    all: bool,
}

/// For a command that changes what displays do.
#[derive(Args, Clone, Copy)]
pub(crate) struct Caution {
    /// List the displays that it would go to, and do nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    /// Do not ask first, however many displays it goes to
    #[arg(long, short, global = true)]
    pub yes: bool,
}

pub fn parse_selector(text: &str) -> Result<Selector, String> {
    text.parse().map_err(|error: SyntaxError| {
        if text.len() > LONGEST_SHOWN {
            return error.to_string();
        }
        let before: String = text.chars().take(error.column - 1).collect();
        let indent = printable(&before).to_string().chars().count();
        format!("{error}\n\n  {}\n  {:indent$}^", printable(text), "")
    })
}

pub(super) fn exit_with_usage(rule: &str) -> ! {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{rule}\n")).exit()
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        self.display.is_empty() && self.group.is_empty() && self.selector.is_none()
    }
}

/// Naming nothing means every display.
impl From<Targets> for Selection {
    fn from(targets: Targets) -> Self {
        let has_names = !targets.display.is_empty() || !targets.group.is_empty();
        match targets.selector {
            Some(_) if has_names => exit_with_usage(
                "--where cannot go with --display or --group; put them into it, as in 'north or display:lobby'",
            ),
            Some(selector) => Self::Where(selector),
            None if has_names => Self::Named { displays: targets.display, groups: targets.group },
            None => Self::All,
        }
    }
}

impl From<RequiredTargets> for Selection {
    fn from(RequiredTargets { targets, all }: RequiredTargets) -> Self {
        if all != targets.is_empty() {
            exit_with_usage(
                "say which displays: either --all, or --where EXPR, or --display NAME and --group GROUP",
            );
        }
        targets.into()
    }
}

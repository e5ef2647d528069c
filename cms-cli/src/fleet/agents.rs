//! What agents have said of themselves: their commands and their serial numbers.

use anyhow::Result;
use beckon_proto::{Action, Channel, Code};

use super::home::Home;
use super::selection::Selection;
use crate::registry::{DisplayKind, nearest};

/// How many of the chosen agents are asked about. A typo shows on any of them.
const SAMPLE: usize = 20;

/// Gives a notice if none of the chosen agents has a command. It may be about to get one, so this stops nothing.
pub fn check_commands(home: &mut Home, actions: &[&Action], selection: &Selection) -> Result<()> {
    let codes: Vec<&Code> = actions
        .iter()
        .filter_map(|action| {
            if let Action::CommandAction { command_code } = action { Some(command_code) } else { None }
        })
        .collect();
    if codes.is_empty() || home.is_cut_off {
        return Ok(());
    }
    let mut channels: Vec<Channel> =
        selection.resolve(home)?.into_iter().map(|display| display.channel).collect();
    channels.retain(Channel::is_agent);
    channels.truncate(SAMPLE);
    let at_relay = match home.relay.slot_versions(&channels) {
        Ok(at_relay) => at_relay,
        Err(error) => {
            home.is_cut_off = error.is_transient();
            return Ok(());
        }
    };
    let reports: Vec<_> = at_relay.into_iter().filter_map(|slots| slots.report).collect();
    if reports.is_empty() || reports.iter().any(|report| report.has_more_commands) {
        return Ok(());
    }
    let known: Vec<&str> = reports.iter().flat_map(|report| &report.commands).map(Code::as_str).collect();
    for code in codes.into_iter().filter(|code| !known.contains(&code.as_str())) {
        let advice = match nearest(code.as_str(), known.iter().copied()) {
            Some(nearest) => format!("did you mean \"{nearest}\"?"),
            None => "`beckon display show NAME` lists a display's commands".into(),
        };
        home.notice(format_args!("no agent that was asked about has the command \"{code}\"; {advice}"));
    }
    Ok(())
}

/// An agent that joined with an earlier release tells its serial number only in its reports.
pub(super) fn learn_serials(home: &mut Home) -> Result<()> {
    let mut agents = home.registry.all_displays()?;
    agents.retain(|display| display.kind() == DisplayKind::Agent && display.serial.is_empty());
    if home.is_cut_off {
        return Ok(());
    }
    let Ok(at_relay) = home.relay.slot_versions(agents.iter().map(|agent| &agent.channel)) else {
        return Ok(());
    };
    let mut serials = Vec::new();
    for (agent, slots) in agents.iter().zip(&at_relay) {
        let signed = slots.report.as_ref().and_then(|report| report.serial.as_ref());
        serials.extend(signed.and_then(|serial| serial.of(&agent.channel)).map(|serial| (agent.row, serial)));
    }
    home.registry.set_serials(&serials)
}

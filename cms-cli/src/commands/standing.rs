//! `set`, `unset`, `schedule` and `standing`.

use anyhow::Result;
use beckon_proto::standing::{Slot, SlotValue, TimetableEntry};
use beckon_proto::{Qos, Timestamp};
use beckon_sys::wall_clock;

use super::arguments::{RuleArguments, RuleChoice, RuleTerms, ScheduleArguments, SetArguments};
use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, local_time, or_dash};
use super::{caution, rollout};
use crate::fleet::sends::Wait;
use crate::fleet::standing::{self, RuleRequest, RuleSummary, SetReport, SlotState, SlotStatus};
use crate::fleet::text::count;
use crate::fleet::{Home, agents, rollouts, sync};

/// Of one rule's problems. JSON has them all.
const PROBLEMS_SHOWN: usize = 20;

pub fn set(cli: &Invocation, SetArguments { rule, action, terms }: SetArguments) -> Result<Exit> {
    make_rule(cli, rule.slot, rule.choice, Some(terms), |home| {
        Ok(SlotValue::Action(action.into_action(home)?))
    })
}

pub fn unset(cli: &Invocation, rule: RuleArguments) -> Result<Exit> {
    make_rule(cli, rule.slot, rule.choice, None, |_| Ok(SlotValue::Empty))
}

pub fn schedule(
    cli: &Invocation,
    ScheduleArguments { rule, entries, terms }: ScheduleArguments,
) -> Result<Exit> {
    make_rule(cli, rule.slot, rule.choice, Some(terms), |home| {
        let mut timetable = Vec::new();
        for entry in entries {
            timetable.push(TimetableEntry {
                days: entry.days,
                time: entry.time,
                action: entry.action.into_action(home)?,
            });
        }
        Ok(SlotValue::Timetable(timetable.try_into()?))
    })
}

pub fn make_rule(
    cli: &Invocation,
    slot: Slot,
    choice: RuleChoice,
    terms: Option<RuleTerms>,
    value: impl FnOnce(&Home) -> Result<SlotValue>,
) -> Result<Exit> {
    let RuleChoice { targets, caution, wait, stages } = choice;
    let staging = stages.into_staging();
    let selection = targets.into();
    let (until, qos): (Option<Timestamp>, Option<Qos>) = match terms {
        Some(RuleTerms { until, qos }) => (until.map(|until| until.at(wall_clock())), qos),
        None => (None, None),
    };
    let home = &mut cli.open_home()?;
    sync::catch_up(home)?;
    let request = RuleRequest { slot, value: value(home)?, selection, until, qos };
    let actions = request.value.actions();
    let what = format!("the rule for {} ({})", request.slot, request.value);
    agents::check_commands(home, &actions, &request.selection)?;
    if caution.dry_run {
        caution::print_dry_run(cli, &what, &standing::check(home, &request)?, staging.as_ref())?;
        return Ok(Exit::AllWell);
    }
    if caution::may_need_asking(caution, &actions) {
        caution::ask(&what, &standing::check(home, &request)?)?;
    }
    let wait = Wait::from(wait);
    match staging {
        Some(staging) => rollout::print(cli, &rollouts::start_rule(home, &request, &staging, wait)?, wait),
        None => print_set(cli, &standing::set(home, &request, wait)?, wait),
    }
}

pub fn print_set(cli: &Invocation, report: &SetReport, wait: Wait) -> Result<Exit> {
    if cli.json {
        print::json(report)?;
    } else {
        print_report(report, wait)?;
    }
    Ok(report.completion.into())
}

fn status_row(status: &SlotStatus) -> [String; 3] {
    [status.name.to_string(), status.state.as_str().into(), status.reason.clone().unwrap_or_default()]
}

fn print_report(report: &SetReport, wait: Wait) -> Result<()> {
    let is_shown = |status: &&SlotStatus| {
        wait != Wait::No || (status.state.is_problem() && status.state != SlotState::Unsent)
    };
    print::columns(report.displays.iter().filter(is_shown).map(status_row))?;
    let SetReport { slot, holds, until, displays, .. } = report;
    let until = until.map(|until| format!(" until {}", local_time(until))).unwrap_or_default();
    let tally = if displays.is_empty() { String::new() } else { format!(": {}", report.tally()) };
    print::line(format_args!(
        "Slot {slot} holds {holds}{until} on {}{tally}.",
        count(displays.len(), "display")
    ))?;
    if displays.iter().any(|status| status.state.is_under_way()) {
        print::line("See how it stands with `beckon standing`.")?;
    }
    Ok(())
}

pub fn list(cli: &Invocation) -> Result<Exit> {
    let rules = standing::list(&mut cli.open_home()?)?;
    if cli.json {
        print::json(&rules)?;
    } else if rules.is_empty() {
        print::line("No standing instructions. See `beckon set --help` and `beckon schedule --help`.")?;
    } else {
        print::table(["SLOT", "HOLDS", "WHERE", "UNTIL", "DISPLAYS", "STATES"], rules.iter().map(rule_row))?;
        for rule in rules.iter().filter(|rule| !rule.problems.is_empty()) {
            print_problems(rule)?;
        }
    }
    let has_problem = rules.iter().flat_map(|rule| rule.states.keys()).any(|state| state.is_problem());
    Ok(if has_problem { Exit::NotAllSucceeded } else { Exit::AllWell })
}

fn rule_row(rule: &RuleSummary) -> [String; 6] {
    let selector = rule.selector.as_ref().map_or_else(|| "(all)".into(), ToString::to_string);
    [
        rule.slot.to_string(),
        rule.holds.clone(),
        if rule.staged { format!("{selector}, in stages") } else { selector },
        or_dash(rule.until.map(local_time)),
        rule.displays.to_string(),
        SlotState::tally(&rule.states),
    ]
}

fn print_problems(rule: &RuleSummary) -> Result<()> {
    print::line("")?;
    print::line(format_args!("{} ({}):", rule.slot, rule.holds))?;
    print::columns(rule.problems.iter().take(PROBLEMS_SHOWN).map(status_row))?;
    if rule.problems.len() > PROBLEMS_SHOWN {
        print::line(format_args!(
            "… and {} more; --json lists them all.",
            rule.problems.len() - PROBLEMS_SHOWN
        ))?;
    }
    Ok(())
}

//! What a standing instruction asks for at one moment.

use std::time::Duration;

use beckon_agent_config::Config;
use beckon_proto::standing::{Occurrence, Slot, SlotValue, Standing, Timetable};
use beckon_proto::store::{PushedConfig, Release};
use beckon_proto::{Action, Timestamp};
use jiff::tz::TimeZone;

/// An entry that has been due for longer than this gives way to a later one that is due too.
const CATCH_UP: Duration = Duration::from_mins(2);
/// A clock that goes back by less than this has only been corrected.
const CLOCK_STEP: Duration = Duration::from_mins(1);

/// One application: of a plain instruction, or of one entry on one day.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Turn(Option<Occurrence>);

/// What there is to do in one turn.
#[derive(Clone)]
pub enum Step {
    Act(Action),
    Switch(Release),
    /// With none, the device goes back to its own configuration.
    Configure(Option<PushedConfig>),
}

pub enum Plan {
    Nothing,
    HasEnded,
    NeedsClock,
    /// The device does not allow it, for this reason.
    Refused(String),
    /// `changes_at` is when the plan will next be another.
    Apply {
        step: Step,
        turn: Turn,
        changes_at: Option<Timestamp>,
    },
}

/// `time` is absent if no clock can be trusted, and `last` is the turn that was last begun.
pub fn plan(
    standing: &Standing,
    config: &Config,
    has_pushed_config: bool,
    own_zone: &TimeZone,
    time: Option<Timestamp>,
    last: Option<Turn>,
) -> Plan {
    if standing.until.zip(time).is_some_and(|(until, time)| until <= time) {
        return Plan::HasEnded;
    }
    // All of a timetable is checked now, and not each entry when it is due.
    if let Some(reason) =
        standing.value.actions().into_iter().find_map(|action| config.why_it_cannot_stand(action))
    {
        return Plan::Refused(reason);
    }
    let once = |step| Plan::Apply { step, turn: Turn(None), changes_at: standing.until };
    let missing = |setting| Plan::Refused(format!("the display's own configuration does not set {setting}"));
    let timetable = match &standing.value {
        SlotValue::Empty if standing.slot == Slot::config() && has_pushed_config => {
            return once(Step::Configure(None));
        }
        SlotValue::Empty => return Plan::Nothing,
        SlotValue::Action(_) if standing.until.is_some() && time.is_none() => return Plan::NeedsClock,
        SlotValue::Action(action) => return once(Step::Act(action.clone())),
        SlotValue::Release { .. } if config.store().is_none() => return missing("collect.store"),
        SlotValue::Release { release, .. } => return once(Step::Switch(release.clone())),
        SlotValue::Config(_) if !config.remote_config => return missing("remote_config = true"),
        SlotValue::Config(pushed) => return once(Step::Configure(Some(pushed.clone()))),
        SlotValue::Timetable(timetable) => timetable,
    };
    let zone = match &standing.zone {
        Some(name) => match TimeZone::get(name) {
            Ok(zone) => zone,
            Err(_) => return Plan::Refused(format!("unsupported: this agent does not know the zone {name}")),
        },
        None => own_zone.clone(),
    };
    let Some(time) = time else { return Plan::NeedsClock };
    let Some((due, next_at)) = due_entry(timetable, &zone, time, last.and_then(|turn| turn.0)) else {
        return Plan::NeedsClock;
    };
    let changes_at = [Some(next_at), standing.until].into_iter().flatten().min();
    let step = Step::Act(timetable.entries()[due.entry].action.clone());
    Plan::Apply { step, turn: Turn(Some(due)), changes_at }
}

/// Also returns when the entry after it is due. Nothing, for a time at the edge of the calendar.
fn due_entry(
    timetable: &Timetable,
    zone: &TimeZone,
    time: Timestamp,
    last: Option<Occurrence>,
) -> Option<(Occurrence, Timestamp)> {
    let occurrences = timetable.occurrences_around(time, zone);
    let passed = &occurrences[..occurrences.partition_point(|occurrence| occurrence.at <= time)];
    let latest = *passed.last()?;
    let due = match last {
        Some(last) if last.at <= time + CLOCK_STEP => {
            let is_next = |occurrence: &&Occurrence| **occurrence > last && time <= occurrence.at + CATCH_UP;
            passed.iter().find(is_next).copied().unwrap_or(latest.max(last))
        }
        _ => latest,
    };
    let next = occurrences.iter().find(|occurrence| **occurrence > due)?;
    Some((due, next.at))
}

#[cfg(test)]
mod tests {
    use beckon_proto::standing::{Days, TimetableEntry};

    use super::*;

    /// The entries that run in Oslo, when the clock shows each of these times in turn.
    fn runs(times: impl IntoIterator<Item = Timestamp>) -> Vec<usize> {
        let entry = |time: &str| TimetableEntry {
            days: Days::ALL,
            time: time.parse().unwrap(),
            action: Action::ScreenShot,
        };
        let timetable = Timetable::try_from(Vec::from(["02:30", "03:00", "22:00"].map(entry))).unwrap();
        let zone = TimeZone::get("Europe/Oslo").unwrap();
        let mut begun: Vec<Occurrence> = Vec::new();
        for time in times {
            while let Some((due, _)) = due_entry(&timetable, &zone, time, begun.last().copied())
                && begun.last() != Some(&due)
            {
                begun.push(due);
            }
        }
        begun.iter().map(|occurrence| occurrence.entry).collect()
    }

    fn at(text: &str) -> Timestamp {
        Timestamp(text.parse::<jiff::Timestamp>().unwrap().as_millisecond())
    }

    #[test]
    fn each_entry_runs_once_on_the_nights_when_clocks_change() {
        for evening in ["2027-03-27T22:00Z", "2027-10-30T22:00Z"] {
            let each_minute = (0..8 * 60).map(|minutes| at(evening) + Duration::from_mins(minutes));
            assert_eq!(runs(each_minute), [2, 0, 1], "from {evening}");
        }
    }

    #[test]
    fn a_step_of_the_clock_leads_to_the_latest_entry_and_a_correction_to_nothing() {
        assert_eq!(
            runs(["2027-01-04T21:00:00Z", "2027-01-04T20:59:58Z", "2027-01-04T21:00:01Z"].map(at)),
            [2]
        );
        assert_eq!(runs(["2027-01-04T21:00Z", "2027-01-07T12:00Z", "2027-01-04T01:45Z"].map(at)), [2, 1, 0]);
    }
}

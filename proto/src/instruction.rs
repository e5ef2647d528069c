//! What a display is told to do, in the JSON that Xibo's players read.

use serde::{Deserialize, Deserializer, Serialize};

use crate::manifest::Series;
use crate::returned_file::FileKey;
use crate::{Code, Qos, Timestamp, Ttl};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    #[serde(flatten)]
    pub action: Action,
    /// Whole seconds on the wire.
    #[serde(rename = "createdDt", with = "created_dt")]
    pub created: Timestamp,
    pub ttl: Ttl,
    /// For agents only: when to act, by the relay's clock.
    #[serde(rename = "actAt", skip_serializing_if = "Option::is_none")]
    pub act_at: Option<Timestamp>,
    /// For agents only: the key for any file that the action returns.
    #[serde(rename = "fileKey", skip_serializing_if = "Option::is_none")]
    pub file_key: Option<FileKey>,
}

impl Instruction {
    pub fn new(action: Action, created: Timestamp, ttl: Ttl) -> Self {
        Self { action, created, ttl, act_at: None, file_key: None }
    }

    pub fn expires(&self) -> Timestamp {
        self.created + self.ttl.duration()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Action {
    CollectNow {
        /// For agents only: the collection succeeds only with this version of the manifest, or a later one.
        #[serde(skip_serializing_if = "Option::is_none")]
        content_version: Option<u64>,
        /// The same: the manifest must be of this series.
        #[serde(skip_serializing_if = "Option::is_none")]
        content_series: Option<Series>,
    },
    RevertToSchedule,
    ScreenShot,
    RekeyAction,
    LicenceCheck,
    ClearStatsAndLogs,
    PurgeAll,
    ChangeLayout {
        layout_id: u32,
        duration: u32,
        download_required: bool,
        change_mode: ChangeMode,
    },
    OverlayLayout {
        layout_id: u32,
        duration: u32,
        download_required: bool,
    },
    CommandAction {
        command_code: Code,
    },
    TriggerWebhook {
        trigger_code: Code,
    },
    DataUpdate {
        widget_id: u32,
    },
    CriteriaUpdate {
        criteria_updates: Vec<Criterion>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeMode {
    Replace,
    /// Xibo does not check the mode, and its players queue unless told to replace.
    #[serde(other)]
    Queue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Criterion {
    pub metric: Code,
    #[serde(deserialize_with = "null_as_empty")]
    pub value: String,
    /// Seconds for which the value holds, apart from the instruction's own timeout.
    pub ttl: u32,
}

/// As it would be typed after `beckon send`, without its options.
impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&match self {
            Self::CollectNow { content_version: None, .. } => "collect-now".to_owned(),
            Self::CollectNow { content_version: Some(version), .. } => {
                format!("collect-now (version {version})")
            }
            Self::CommandAction { command_code } => format!("command {command_code}"),
            Self::ChangeLayout { layout_id, .. } => format!("change-layout {layout_id}"),
            Self::OverlayLayout { layout_id, .. } => format!("overlay-layout {layout_id}"),
            Self::RevertToSchedule => "revert-to-schedule".into(),
            Self::ScreenShot => "screenshot".into(),
            Self::TriggerWebhook { trigger_code } => format!("trigger-webhook {trigger_code}"),
            Self::DataUpdate { widget_id } => format!("data-update {widget_id}"),
            Self::CriteriaUpdate { .. } => "criteria-update".into(),
            Self::RekeyAction => "rekey".into(),
            Self::LicenceCheck => "licence-check".into(),
            Self::ClearStatsAndLogs => "clear-stats-and-logs".into(),
            Self::PurgeAll => "purge-all".into(),
        })
    }
}

impl Action {
    /// Its name, cut to the length of a code.
    pub fn label(&self) -> Code {
        Code::clipped(&self.to_string())
    }

    pub const COLLECT_NOW: Self = Self::CollectNow { content_version: None, content_series: None };
    pub const NAMES: [&str; 13] = [
        "collectNow",
        "revertToSchedule",
        "screenShot",
        "rekeyAction",
        "licenceCheck",
        "clearStatsAndLogs",
        "purgeAll",
        "changeLayout",
        "overlayLayout",
        "commandAction",
        "triggerWebhook",
        "dataUpdate",
        "criteriaUpdate",
    ];

    /// The value of `action` on the wire.
    pub fn name(&self) -> &'static str {
        match self {
            Self::CollectNow { .. } => "collectNow",
            Self::RevertToSchedule => "revertToSchedule",
            Self::ScreenShot => "screenShot",
            Self::RekeyAction => "rekeyAction",
            Self::LicenceCheck => "licenceCheck",
            Self::ClearStatsAndLogs => "clearStatsAndLogs",
            Self::PurgeAll => "purgeAll",
            Self::ChangeLayout { .. } => "changeLayout",
            Self::OverlayLayout { .. } => "overlayLayout",
            Self::CommandAction { .. } => "commandAction",
            Self::TriggerWebhook { .. } => "triggerWebhook",
            Self::DataUpdate { .. } => "dataUpdate",
            Self::CriteriaUpdate { .. } => "criteriaUpdate",
        }
    }

    /// The priority that a current Xibo CMS gives it.
    pub fn default_qos(&self) -> Qos {
        Qos::known(match self {
            Self::ChangeLayout { .. }
            | Self::OverlayLayout { .. }
            | Self::RevertToSchedule
            | Self::CriteriaUpdate { .. } => 10,
            Self::CommandAction { .. } => 8,
            Self::CollectNow { .. } | Self::ScreenShot | Self::DataUpdate { .. } => 5,
            Self::LicenceCheck => 4,
            Self::TriggerWebhook { .. } => 3,
            Self::PurgeAll | Self::ClearStatsAndLogs => 2,
            Self::RekeyAction => 1,
        })
    }

    /// Whether it removes something from the display, and so must never be applied again by itself.
    pub fn deletes(&self) -> bool {
        matches!(self, Self::PurgeAll | Self::ClearStatsAndLogs | Self::RekeyAction)
    }

    pub fn may_return_file(&self) -> bool {
        matches!(self, Self::ScreenShot | Self::CommandAction { .. })
    }

    /// Whether doing it twice comes to the same as doing it once.
    pub fn is_harmless(&self) -> bool {
        matches!(
            self,
            Self::CollectNow { .. } | Self::ScreenShot | Self::DataUpdate { .. } | Self::LicenceCheck
        )
    }
}

fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

mod created_dt {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::Timestamp;

    /// With a numeric offset, as Xibo writes it: not every player reads `Z`.
    pub fn serialize<S: Serializer>(created: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!(
            "{:.0}",
            created.to_calendar().display_with_offset(jiff::tz::Offset::UTC)
        ))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        let time: jiff::Timestamp = String::deserialize(deserializer)?.parse().map_err(de::Error::custom)?;
        Ok(Timestamp(time.as_millisecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_has_exactly_xibos_fields() {
        let instruction = Instruction {
            action: Action::CommandAction { command_code: "reboot".parse().unwrap() },
            created: Timestamp(1_772_439_300_999),
            ttl: Ttl::DEFAULT,
            act_at: None,
            file_key: None,
        };
        assert_eq!(
            crate::to_json(&instruction),
            r#"{"action":"commandAction","commandCode":"reboot","createdDt":"2026-03-02T08:15:00+00:00","ttl":120}"#
        );
    }

    #[test]
    fn xibos_offsets_and_loose_values_are_read() {
        let instruction: Instruction = serde_json::from_str(
            r#"{"ttl":120,"createdDt":"2026-03-02T09:15:00+01:00","action":"criteriaUpdate",
                "criteriaUpdates":[{"metric":"emergency_alert_category","value":null,"ttl":0}]}"#,
        )
        .unwrap();
        assert_eq!(instruction.created, Timestamp(1_772_439_300_000));
        let metric = "emergency_alert_category".parse().unwrap();
        let criteria_updates = vec![Criterion { metric, value: String::new(), ttl: 0 }];
        assert_eq!(instruction.action, Action::CriteriaUpdate { criteria_updates });
        assert_eq!(serde_json::from_str::<ChangeMode>(r#""anything""#).unwrap(), ChangeMode::Queue);
    }
}

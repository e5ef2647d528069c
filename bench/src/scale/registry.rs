//! Filling a home's registry directly, which takes no process for each display.

use beckon_proto::Channel;
use beckon_proto::keys::{OpeningKey, VerifyingKey};
use beckon_tests::Cli;
use rusqlite::params;

use crate::servers::random_channel;

pub fn stock_channels(count: usize) -> Vec<Channel> {
    (0..count).map(|_| random_channel().parse().unwrap()).collect()
}

pub fn agent_channels(count: usize) -> Vec<Channel> {
    (0..count).map(|_| Channel::of_agent(&VerifyingKey(rand::random()))).collect()
}

/// The displays are named after their one group. Returns the key that they share.
pub fn enrol(cli: &Cli<'_>, group: &str, channels: &[Channel]) -> String {
    enrol_in_groups(cli, group, channels, |_| vec![group.into()])
}

/// Each display is named `PREFIX-NUMBER`, and `groups_of` is given that number.
pub fn enrol_in_groups(
    cli: &Cli<'_>,
    prefix: &str,
    channels: &[Channel],
    groups_of: impl Fn(usize) -> Vec<String>,
) -> String {
    let key = OpeningKey::generate(&mut rand::rng()).sealing_key();
    let der = key.to_der();
    let registry = rusqlite::Connection::open(cli.home.join("registry.db")).unwrap();
    let transaction = registry.unchecked_transaction().unwrap();
    let mut add = registry
        .prepare("INSERT INTO displays (name, channel, public_key, added, subject) VALUES (?, ?, ?, 0, randomblob(16))")
        .unwrap();
    let mut put = registry.prepare("INSERT INTO members VALUES (?, ?)").unwrap();
    for (number, channel) in channels.iter().enumerate() {
        let row = add.insert(params![format!("{prefix}-{number}"), channel.as_str(), der]).unwrap();
        for group in groups_of(number) {
            put.execute(params![group, row]).unwrap();
        }
    }
    transaction.commit().unwrap();
    // This gives the relay their names and groups.
    cli.run("group list").ok();
    key.to_base64()
}

//! What a shard does with news of a display's connection, before the core hears of it.

use beckon_proto::link::Downstream;
use beckon_proto::{Channel, Now};
use foldhash::HashSet;
use rusqlite::Result;

use super::shard::{Shard, survive};
use crate::delivery::relay_faults::UNREADABLE;
use crate::delivery::{Connected, Event, SessionId};
use crate::shard::connection::{ConnectionCommand, ConnectionEvent};
use crate::shard::responder::Responder;
use crate::store::CommitEffects;

impl Shard {
    pub fn handle(&mut self, event: ConnectionEvent, now: Now) -> Result<()> {
        match event {
            ConnectionEvent::Connect { connected, key } => self.connect(connected, key.as_deref(), now)?,
            ConnectionEvent::Session(session, event) => self.core.handle(Event::Session(session, event), now),
            ConnectionEvent::Report { session, number, report } => {
                self.take_report(session, number, report, now)?
            }
            ConnectionEvent::File { session, part } => self.take_file_part(session, *part),
            ConnectionEvent::Rekeyed(answer) => {
                // If it cannot be stored, the agent is asked again when it next connects.
                let (unheeded, _) = Responder::new();
                self.write(unheeded, move |control| control.answer_rekey(&answer))?;
            }
        }
        Ok(())
    }

    fn connect(&mut self, connected: Connected, key: Option<&str>, now: Now) -> Result<()> {
        let session = connected.session;
        if let Some(key) = key {
            if survive(self.reader().knows_key(key, now.wall))? != Ok(true) {
                let (channel, address) = (connected.channel.short(), connected.address);
                tracing::warn!(%channel, %address, "refused a WebSocket player: no CMS has announced its key lately");
                self.close(session, "its key is not known");
                return Ok(());
            }
            self.outputs.commands.push((session, ConnectionCommand::Admitted));
        }
        if let Some(agent) = &connected.agent {
            let notices = self.reader().notices(&connected.channel, agent.cms_key);
            if !self.pass_on(session, notices)? {
                return Ok(());
            }
        }
        let stock_player = connected.agent.is_none().then(|| connected.channel.clone());
        let resumed_since = connected.is_resumed.then_some(connected.since);
        self.core.handle(Event::Connected(connected), now);
        match stock_player {
            Some(channel) => self.greet_stock_player(session, channel, resumed_since, now),
            None => Ok(()),
        }
    }

    /// Agents that are connected hear of a change of key at once.
    pub(super) fn announce_key_changes(&mut self, effects: &CommitEffects) -> Result<()> {
        if !effects.has_new_succession && effects.ordered_to_rekey.is_empty() {
            return Ok(());
        }
        let ordered: HashSet<&Channel> = effects.ordered_to_rekey.iter().collect();
        let mut notices_by_session = Vec::new();
        for (session, channel, facts) in self.core.agents() {
            if effects.has_new_succession || ordered.contains(channel) {
                notices_by_session.push((session, self.reader().notices(channel, facts.cms_key)));
            }
        }
        for (session, notices) in notices_by_session {
            self.pass_on(session, notices)?;
        }
        Ok(())
    }

    /// Returns whether the connection goes on. Without its notices, an agent might reject what the CMS's new
    /// key has signed.
    fn pass_on(&mut self, session: SessionId, notices: Result<Vec<Downstream>>) -> Result<bool> {
        let Ok(notices) = survive(notices)? else {
            self.close(session, UNREADABLE);
            return Ok(false);
        };
        for notice in notices {
            self.tell(session, notice);
        }
        Ok(true)
    }

    pub(super) fn tell(&mut self, session: SessionId, frame: Downstream) {
        self.outputs.commands.push((session, ConnectionCommand::Tell(Box::new(frame))));
    }

    pub(super) fn close(&mut self, session: SessionId, reason: &'static str) {
        self.outputs.commands.push((session, ConnectionCommand::Close(reason.into())));
    }
}

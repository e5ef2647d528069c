//! Connections between the relay and the displays, and the stock players at the end of some.

use std::time::Duration;

use beckon_agent::device::{Input, TransportEvent};
use beckon_link::error::ErrorKind;
use beckon_proto::link::{Downstream, Upstream};
use beckon_relay::AgentLink;

use super::Sabotage;
use super::world::World;

const LONGEST_RESEND: Duration = Duration::from_secs(64);

#[derive(Clone)]
pub enum Down {
    Frame(Downstream),
    Message { seq: u64, index: usize },
    Update { seq: u64, index: usize },
    Closed,
}

#[derive(Clone)]
pub enum Up {
    Opened,
    Frame(Upstream),
    Acknowledged(u64),
    Closed,
}

/// Its index is its session's id.
#[derive(Default)]
pub struct Connection {
    pub display: usize,
    /// Which relay it leads to.
    pub node: usize,
    /// Nothing more gets through, and neither end is told.
    pub is_cut: bool,
    /// Each direction keeps its order, so nothing arrives before these times.
    pub clear_at: [Duration; 2],
    /// What follows a lost frame is not taken until that frame has been sent again.
    pub gap_until: Duration,
    pub is_open_at_relay: bool,
    pub link: Option<AgentLink>,
    pub written: u64,
    pub last_heard: Duration,
}

impl World {
    pub fn dial(&mut self, display: usize) {
        let connection = self.connections.len();
        let node = self.choose_node();
        self.connections.push(Connection { display, node, ..Connection::default() });
        self.displays[display].connection = Some(connection);
        // The relay cannot tell whether a stock player has restarted, so here it always has.
        if self.displays[display].agent.is_none() {
            self.displays[display].slots.restart();
        }
        if self.displays[display].cut_off_until > self.now {
            self.after(0..10_000, move |world| world.arrive_down(connection, Down::Closed));
        } else {
            self.send_up(connection, Up::Opened);
        }
    }

    pub fn hang_up(&mut self, display: usize) {
        if let Some(connection) = self.displays[display].connection.take() {
            self.expose(display);
            self.send_up(connection, Up::Closed);
        }
    }

    pub fn send_down(&mut self, connection: usize, packet: Down) {
        let copies = self.copies(connection, matches!(packet, Down::Frame(_)));
        for packet in std::iter::repeat_n(packet, copies) {
            self.carry(connection, 0, move |world| world.arrive_down(connection, packet));
        }
    }

    pub fn send_up(&mut self, connection: usize, packet: Up) {
        let copies = self.copies(connection, matches!(packet, Up::Frame(_)));
        for packet in std::iter::repeat_n(packet, copies) {
            self.carry(connection, 1, move |world| world.arrive_up(connection, packet));
        }
    }

    /// The link must stand what TCP never does. A stock player has only TCP, and is spared.
    fn copies(&mut self, connection: usize, is_link_frame: bool) -> usize {
        if is_link_frame && self.strikes("dropped frame", 0.04) {
            self.lose_frame(connection);
            return 0;
        }
        1 + usize::from(is_link_frame && self.strikes("duplicated frame", 0.04))
    }

    fn lose_frame(&mut self, connection: usize) {
        self.connections[connection].gap_until = self.now + LONGEST_RESEND;
        self.expose(self.connections[connection].display);
    }

    fn carry(&mut self, connection: usize, direction: usize, arrive: impl FnOnce(&mut Self) + 'static) {
        let longest = if self.strikes("delay", 0.05) { 20_000 } else { 300 };
        let at = self.sometime(1..longest).max(self.connections[connection].clear_at[direction]);
        self.connections[connection].clear_at[direction] = at;
        if at > self.now + Duration::from_secs(1) || self.now < self.connections[connection].gap_until {
            self.expose(self.connections[connection].display);
        }
        self.at(at, move |world| match world.connections[connection].is_cut {
            true => world.expose(world.connections[connection].display),
            false => arrive(world),
        });
    }

    pub fn arrive_down(&mut self, connection: usize, packet: Down) {
        let display = self.connections[connection].display;
        if self.displays[display].connection != Some(connection) {
            return self.expose(display);
        }
        match packet {
            Down::Frame(frame) => {
                if self
                    .agent(display)
                    .disk()
                    .pragma_query_value(None, "query_only", |row| row.get(0))
                    .unwrap()
                {
                    self.lose_frame(connection);
                }
                self.tell_agent(display, Input::Transport(TransportEvent::Frame(frame)));
            }
            Down::Message { seq, index } => {
                if self.sabotage != Some(Sabotage::AcknowledgeFalsely) || index % 9 > 0 {
                    self.note_arrival(index);
                    self.messages[index].runs.push(self.now);
                }
                self.send_up(connection, Up::Acknowledged(seq));
            }
            Down::Update { seq, index } => {
                self.displays[display].slots.run(&self.rulebook.updates[index]);
                self.send_up(connection, Up::Acknowledged(seq));
            }
            Down::Closed => {
                self.displays[display].connection = None;
                match self.displays[display].agent {
                    Some(_) => self.tell_agent(
                        display,
                        Input::Transport(TransportEvent::Closed(ErrorKind::Closed.because(""))),
                    ),
                    None => self.after(100..5000, move |world| world.dial(display)),
                }
            }
        }
    }

    pub fn note_arrival(&mut self, index: usize) {
        let arrivals = &mut self.displays[self.messages[index].display].arrivals;
        if !arrivals.contains(&index) {
            arrivals.push(index);
        }
    }
}

//! The faults that come at a time of their own. Others strike inside a step.

use std::sync::atomic::Ordering;

use beckon_proto::State;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::network::Down;
use super::relay::Relays;
use super::world::{DISPLAYS, STORM, World};

const FOUR_MINUTES_MS: i64 = 240_000;

impl World {
    pub fn plan_faults(&mut self) {
        (0..2).for_each(|agent| self.upset_agent_clock(agent));
        for _ in 0..self.rng.random_range(0..25) {
            let time = STORM.mul_f64(self.rng.random());
            self.at(time, Self::strike);
        }
        if let Relays::Cluster(_) = self.relays {
            for _ in 0..self.rng.random_range(0..12) {
                let time = STORM.mul_f64(self.rng.random());
                self.at(time, Self::upset_node);
            }
        }
        self.at(STORM, |world| {
            world.set_relay_clock_error(0);
            (0..2).for_each(|agent| world.agent(agent).clock_error_ms = 0);
        });
    }

    fn strike(&mut self) {
        let (display, agent) = (self.rng.random_range(0..DISPLAYS), self.rng.random_range(0..2));
        let is_standalone = matches!(self.relays, Relays::Standalone(_));
        if self.strikes("partition", 0.35) {
            self.displays[display].cut_off_until = self.sometime(0..100_000);
            self.cut(display);
        } else if is_standalone && self.strikes("relay crash", 0.15) {
            self.crash_standalone();
        } else if self.strikes("agent crash", 0.3) {
            self.crash_agent(agent);
        } else if is_standalone && self.strikes("relay disk", 0.25) {
            self.fail_disk(|world, set| set(world.standalone().disk()));
        } else if self.strikes("agent disk", 0.3) {
            self.fail_disk(move |world, set| set(world.agent(agent).disk()));
        } else if self.strikes("relay clock", 0.25) {
            let error_ms = self.rng.random_range(-1..=1) * FOUR_MINUTES_MS;
            self.set_relay_clock_error(error_ms);
        } else if self.strikes("agent clock", 1.0) {
            self.upset_agent_clock(agent);
        }
    }

    fn set_relay_clock_error(&mut self, error_ms: i64) {
        self.relay_clock_error_ms = error_ms;
        if let Relays::Cluster(cluster) = &self.relays {
            cluster.clock_error_ms.store(error_ms, Ordering::Relaxed);
        }
    }

    fn upset_agent_clock(&mut self, agent: usize) {
        let errors = [
            0,
            0,
            -self.true_time().0,
            FOUR_MINUTES_MS,
            -FOUR_MINUTES_MS,
            self.rng.random_range(-3_600_000..3_600_000),
        ];
        self.agent(agent).clock_error_ms = *errors.choose(&mut self.rng).unwrap();
    }

    fn fail_disk(&mut self, with_disk: impl Fn(&mut Self, fn(&rusqlite::Connection)) + 'static) {
        with_disk(self, |disk| disk.pragma_update(None, "query_only", true).unwrap());
        self.after(0..40_000, move |world| {
            with_disk(world, |disk| disk.pragma_update(None, "query_only", false).unwrap())
        });
    }

    /// A silent loss of the link. Each end finds out in its own time.
    pub fn cut(&mut self, display: usize) {
        let Some(connection) = self.displays[display].connection else { return };
        self.connections[connection].is_cut = true;
        self.expose(display);
        if self.displays[display].agent.is_none() {
            self.after(0..120_000, move |world| world.close_at_relay(connection));
            self.after(0..120_000, move |world| world.arrive_down(connection, Down::Closed));
        }
    }

    /// Notes that a fault has touched whatever is in flight to this display.
    pub fn expose(&mut self, display: usize) {
        for (index, message) in self.messages.iter_mut().enumerate() {
            // One that is cancelled or times out as it is claimed is on disk as sent, and is never written.
            if message.display == display && !message.met_a_fault {
                let open = self.relays.status(index).filter(|status| !status.is_final);
                message.met_a_fault =
                    open.is_some_and(|status| message.was_written || status.state == State::Sent);
            }
        }
    }
}

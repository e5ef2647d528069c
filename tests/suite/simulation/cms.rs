//! The sender, and what it knows to be true of each message.

use std::sync::LazyLock;
use std::time::Duration;

use beckon_proto::keys::SigningKey;
use beckon_proto::seal::beckon::{self, Recipient};
use beckon_proto::{Action, Body, Envelope, Instruction, MessageId, Ttl};
use beckon_relay::shard::requests::{Cancel, Submit};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::world::{CALM, DISPLAYS, STORM, World};

pub static CMS_KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_secret(&[7; 32]));

pub struct Message {
    pub display: usize,
    pub envelope: Envelope,
    pub created: Duration,
    pub is_accepted: bool,
    pub was_cancelled: bool,
    pub cancel_confirmed_at: Option<Duration>,
    pub was_written_after_cancel: bool,
    /// The relay set about writing it to the display.
    pub was_written: bool,
    /// A fault struck between its being written and its being final.
    pub met_a_fault: bool,
    /// Its agent crashed while running it.
    pub was_interrupted: bool,
    pub runs: Vec<Duration>,
}

pub fn id_of(index: usize) -> MessageId {
    MessageId((index as u128).to_be_bytes())
}

impl World {
    /// A replay has an id of its own, and is no message of the sender's.
    pub fn index_of(&self, id: MessageId) -> Option<usize> {
        usize::try_from(u128::from_be_bytes(id.0)).ok().filter(|&index| index < self.messages.len())
    }

    pub fn plan_sends(&mut self) {
        for burst in 0..20 {
            let (display, size) = (burst % DISPLAYS, self.rng.random_range(1..5));
            let time = if burst < 16 { STORM.mul_f64(self.rng.random()) } else { CALM };
            self.at(time, move |world| (0..size).for_each(|_| world.send(display)));
        }
    }

    fn send(&mut self, display: usize) {
        let code = || "code".parse().unwrap();
        let choices = [
            (Action::CommandAction { command_code: code() }, 8),
            (Action::RevertToSchedule, 10),
            (Action::TriggerWebhook { trigger_code: code() }, 2),
            (Action::ScreenShot, 9),
            (Action::COLLECT_NOW, 5),
        ];
        let (action, qos) = choices.choose(&mut self.rng).unwrap().clone();
        let seconds =
            if self.now < CALM { [20, 120, 172_800, 172_800].choose(&mut self.rng).unwrap() } else { &600 };
        let instruction = Instruction::new(action, self.true_time(), Ttl::try_from(*seconds).unwrap());
        let (index, to) = (self.messages.len(), &self.displays[display]);
        let body = match &to.agent {
            Some(agent) => {
                let recipient = Recipient { channel: &to.channel, key: &agent.sealing_key() };
                beckon::seal(&instruction, id_of(index), &recipient, &CMS_KEY, &mut self.rng).unwrap()
            }
            None => Body { key: String::new(), message: index.to_string() },
        };
        let envelope = Envelope {
            channel: to.channel.clone(),
            body,
            qos: qos.try_into().unwrap(),
            transport: to.transport,
            id: Some(id_of(index)),
            ttl: instruction.ttl,
            harmless: instruction.action.is_harmless(),
            send: None,
            label: None,
            act_at: None,
        };
        self.messages.push(Message {
            display,
            envelope,
            created: self.now,
            is_accepted: false,
            was_cancelled: false,
            cancel_confirmed_at: None,
            was_written_after_cancel: false,
            was_written: false,
            met_a_fault: false,
            was_interrupted: false,
            runs: Vec::new(),
        });
        self.submit(index);
        if self.relays.keeps_order() && self.strikes("cancellation at once", 0.03) {
            self.cancel(index, true);
        } else if self.strikes("cancellation", 0.2) {
            self.after(0..30_000, move |world| {
                // Cancelling what the relay does not have yet promises nothing.
                world.cancel(index, world.relays.status(index).is_some());
            });
        }
        if self.strikes("late resubmission", 0.3) {
            let within_ms = 1000 * u64::from(instruction.ttl.seconds()).min(600);
            self.after(0..within_ms, move |world| world.ask_relay(world.submission(index), |_| {}));
        }
    }

    fn cancel(&mut self, index: usize, is_binding: bool) {
        self.messages[index].was_cancelled = true;
        self.ask_relay(Cancel(vec![id_of(index)]), move |world| {
            if is_binding && !world.strikes("lost reply", 0.05) && world.relays.status(index).is_some() {
                world.messages[index].cancel_confirmed_at.get_or_insert(world.now);
            }
        });
    }

    fn submission(&self, index: usize) -> Submit {
        Submit { envelopes: vec![self.messages[index].envelope.clone()], whole: true }
    }

    /// Submits under the same id until it hears a yes. Past the timeout, it asks before it submits.
    fn submit(&mut self, index: usize) {
        let message = &mut self.messages[index];
        let has_timed_out = self.now >= message.created + message.envelope.ttl.duration();
        message.is_accepted |= has_timed_out && self.relays.status(index).is_some();
        if !message.is_accepted {
            self.ask_relay(self.submission(index), move |world| {
                if !world.strikes("lost reply", 0.05) {
                    world.messages[index].is_accepted = true;
                }
            });
            self.after(1000..9000, move |world| world.submit(index));
        }
    }

    /// An eavesdropper sends again what an agent has just had.
    pub fn replay(&mut self, index: usize) {
        let envelope =
            Envelope { id: Some(MessageId(self.rng.random())), ..self.messages[index].envelope.clone() };
        self.after(0..100_000, |world| {
            world.ask_relay(Submit { envelopes: vec![envelope], whole: true }, |_| {})
        });
    }
}

//! The numbers and names under which states and transports are stored. A new one goes at the end.

use beckon_proto::{State, Transport};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StateCode {
    Queued = 0,
    Sent = 1,
    Received = 2,
    Done = 3,
    Failed = 4,
    Rejected = 5,
    Expired = 6,
    Cancelled = 7,
    Unconfirmed = 8,
    Replaced = 9,
}

impl StateCode {
    /// The index `unsuccessful` holds the rows that have this code or a higher one.
    pub const FIRST_INDEXED: Self = Self::Failed;

    pub const fn bit(self) -> u16 {
        1 << self as u8
    }
}

/// A set of states, as the column `history.states` holds it.
pub fn state_bits(states: impl IntoIterator<Item = State>) -> u16 {
    states.into_iter().fold(0, |bits, state| bits | StateCode::from(state).bit())
}

impl From<State> for StateCode {
    fn from(state: State) -> Self {
        match state {
            State::Queued => Self::Queued,
            State::Sent => Self::Sent,
            State::Received => Self::Received,
            State::Done => Self::Done,
            State::Failed => Self::Failed,
            State::Rejected => Self::Rejected,
            State::Expired => Self::Expired,
            State::Cancelled => Self::Cancelled,
            State::Unconfirmed => Self::Unconfirmed,
            State::Replaced => Self::Replaced,
        }
    }
}

impl From<StateCode> for State {
    fn from(code: StateCode) -> Self {
        match code {
            StateCode::Queued => Self::Queued,
            StateCode::Sent => Self::Sent,
            StateCode::Received => Self::Received,
            StateCode::Done => Self::Done,
            StateCode::Failed => Self::Failed,
            StateCode::Rejected => Self::Rejected,
            StateCode::Expired => Self::Expired,
            StateCode::Cancelled => Self::Cancelled,
            StateCode::Unconfirmed => Self::Unconfirmed,
            StateCode::Replaced => Self::Replaced,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TransportCode {
    ZeroMq = 0,
    WebSocket = 1,
}

impl From<Transport> for TransportCode {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::ZeroMq => Self::ZeroMq,
            Transport::WebSocket => Self::WebSocket,
        }
    }
}

impl From<TransportCode> for Transport {
    fn from(code: TransportCode) -> Self {
        match code {
            TransportCode::ZeroMq => Self::ZeroMq,
            TransportCode::WebSocket => Self::WebSocket,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::format::pack;

    #[test]
    fn each_state_keeps_its_number_in_a_row_and_its_bit_in_the_history() {
        let names = [
            "queued",
            "sent",
            "received",
            "done",
            "failed",
            "rejected",
            "expired",
            "cancelled",
            "unconfirmed",
            "replaced",
        ];
        for (number, name) in (0..).zip(names) {
            let state: State = name.parse().unwrap();
            assert_eq!(pack(&StateCode::from(state), 1), [number]);
            assert_eq!(state_bits([state]), 1 << number);
            assert_eq!(State::from(StateCode::from(state)), state);
        }
    }
}

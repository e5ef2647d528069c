//! What lets a display in: a Xibo CMS's WebSocket keys, and a Beckon CMS's invites.

use beckon_proto::api::{InviteTerms, JoinCursor, JoinRecord, Label, Refusal, Tag};
use beckon_proto::invite::Join;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Name, Now};
use serde::{Deserialize, Serialize};

use super::fleet::share_labels;
use super::names::name_requests;
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::state::Shard;
use crate::store::{Admission, Cost, JoinPage};

name_requests! {
    AddKey => "add_key",
    AddInvite => "add_invite",
    RevokeInvite => "revoke_invite",
    AddJoin => "add_join",
    ListJoins => "list_joins",
}

/// Admits the WebSocket players that present this key.
#[derive(Clone, Serialize, Deserialize)]
pub struct AddKey(pub String);

impl Request for AddKey {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| control.add_key(&self.0))
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_all(self).await?;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AddInvite(pub InviteTerms);

impl Request for AddInvite {
    type Reply = ();
    const NEEDS_ROOM: bool = true;

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| control.add_invite(self.0))
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_control(self).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RevokeInvite(pub VerifyingKey);

impl Request for RevokeInvite {
    type Reply = ();

    fn serve(self, shard: &mut Shard, responder: Responder<()>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| control.revoke_invite(self.0))
    }

    async fn route(self, shards: &Shards) -> Result<(), Refusal> {
        shards.ask_control(self).await
    }
}

/// Stores a join whose signature has been checked.
#[derive(Clone, Serialize, Deserialize)]
pub struct AddJoin(pub Box<Join>);

#[derive(Serialize, Deserialize)]
pub struct Joined {
    /// By another display of the fleet.
    pub name_is_taken: bool,
    pub is_repeat: bool,
    /// The display's fleet, and what it is called there.
    label: Option<(Tag, Name)>,
}

impl Request for AddJoin {
    type Reply = Joined;

    fn serve(self, shard: &mut Shard, responder: Responder<Joined>, _: Now) -> rusqlite::Result<()> {
        shard.write(responder, move |control| {
            let decision = control.add_join(&self.0)?;
            let label = control.reader().label_of(&self.0.channel())?;
            Ok(decision.map(|Admission { name_is_taken, is_repeat }| Joined {
                name_is_taken,
                is_repeat,
                label,
            }))
        })
    }

    /// The control shard has the invites, and the display's own shard needs its name.
    async fn route(self, shards: &Shards) -> Result<Joined, Refusal> {
        let channel = self.0.channel();
        let joined = shards.ask_control(self).await?;
        if let Some((fleet, name)) = joined.label.clone() {
            share_labels(fleet, vec![Label { channel, name: Some(name), groups: None }], shards).await?;
        }
        Ok(joined)
    }
}

/// One page of the joins after each cursor.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListJoins(pub Vec<JoinCursor>);

#[derive(Serialize, Deserialize)]
pub struct ListedJoins {
    pub joins: Vec<JoinRecord>,
    /// The invites that can bring no further joins.
    pub closed: Vec<VerifyingKey>,
}

impl Request for ListJoins {
    type Reply = ListedJoins;

    fn serve(self, shard: &mut Shard, responder: Responder<ListedJoins>, now: Now) -> rusqlite::Result<()> {
        shard.query(Cost::Quick, responder, move |reader| {
            let JoinPage { joins, closed } = reader.joins(&self.0, now.wall)?;
            Ok(ListedJoins { joins, closed })
        })
    }

    async fn route(self, shards: &Shards) -> Result<ListedJoins, Refusal> {
        shards.ask_control(self).await
    }
}

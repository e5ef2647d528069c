//! Following the CMS to a new key, and replacing the display's own.

use beckon_proto::keys::OpeningKey;
use beckon_proto::link::Upstream;
use beckon_proto::rotation::{RekeyOrder, Rekeyed, Succession};
use beckon_proto::{Now, Timestamp};

use super::{AgentEvent, Authority, Device, Output};

impl Device {
    pub(super) fn follow(&mut self, succession: Succession, now: Now) -> rusqlite::Result<()> {
        let revokes = succession.honour_until.is_none();
        if revokes && self.guard.trust().is_some_and(|mut trust| trust.follow(succession.clone())) {
            self.store.forget_slots()?;
            self.slots.forget_all();
            self.revoke_pushed_config(now)?;
        }
        let Authority::Beckon { trust, .. } = &mut self.guard.authority else { return Ok(()) };
        if trust.follow(succession) {
            // If it cannot be stored, the relay offers it again after a restart.
            let stored = self.store.set_trust(trust);
            let key = trust.current();
            self.link.cms_key = Some(key);
            self.emit(AgentEvent::CmsKeyChanged { key });
            stored?;
        }
        Ok(())
    }

    /// An order names the key to retire, so hearing it twice makes only one new key.
    pub(super) fn rekey(&mut self, order: &RekeyOrder) -> rusqlite::Result<()> {
        let Authority::Beckon { trust, channel, keys } = &mut self.guard.authority else { return Ok(()) };
        let is_ordered =
            trust.vouches(|cms| order.is_from(cms).then_some((Timestamp(0), ())).ok_or(())).is_ok();
        if !is_ordered || order.channel != *channel {
            return Ok(());
        }
        // A CMS that was restored may name a key that is long gone, and is told the present one.
        if keys[0].sealing_key().fingerprint() == order.retire {
            let key = OpeningKey::generate(&mut self.guard.rng);
            self.store.replace_opening_key(&key)?;
            *keys = vec![key, keys.remove(0)];
            self.outputs.push_back(Output::Event(AgentEvent::Rekeyed));
        }
        let answer = Rekeyed::sign(&self.link.identity, order.retire, keys[0].sealing_key());
        self.link.send(Upstream::Rekeyed(Box::new(answer)));
        Ok(())
    }
}

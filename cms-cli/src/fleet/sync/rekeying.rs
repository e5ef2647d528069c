//! Orders to agents to replace their keys, and their answers. The relay holds both until they are fetched.

use anyhow::{Context, Result};
use beckon_proto::keys::SealingKey;
use beckon_proto::rotation::RekeyOrder;

use crate::fleet::home::Home;
use crate::registry::Display;

pub fn order_new_keys(home: &mut Home, agents: &[Display]) -> Result<()> {
    let mut orders = Vec::new();
    for agent in agents {
        let key = SealingKey::from_der(&agent.public_key).with_context(|| agent.name.to_string())?;
        orders.push(RekeyOrder::sign(&home.cms.key, agent.channel.clone(), key.fingerprint()));
    }
    Ok(home.relay.rekey(&orders)?)
}

pub fn take_new_keys(home: &mut Home) -> Result<()> {
    let channels: Vec<_> = home.registry.rekeying()?.into_iter().map(|display| display.channel).collect();
    let answers = home.relay.rekeyed(&channels)?;
    if !answers.is_empty() {
        home.registry.take_new_keys(&answers)?;
    }
    Ok(())
}

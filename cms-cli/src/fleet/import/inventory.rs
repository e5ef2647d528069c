//! Rows that have no channel: they describe a display by its serial number, or else by its name.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::{Code, Name};

use crate::registry::names::folded;
use crate::registry::{Display, DisplaySpec, ExpectedDevice, folded_serial};

/// What is absent stays as it is.
pub struct Details {
    pub name: Name,
    pub serial: Option<Code>,
    pub zone: Option<String>,
    pub groups: Option<Vec<Name>>,
}

pub enum Described {
    Display(DisplaySpec),
    Expected(ExpectedDevice),
}

pub struct Inventory<'a> {
    by_serial: HashMap<String, Vec<&'a Display>>,
    by_name: HashMap<String, &'a Display>,
    expected: HashMap<String, &'a ExpectedDevice>,
}

impl<'a> Inventory<'a> {
    pub fn new(fleet: &'a [Display], expected: &'a [ExpectedDevice]) -> Self {
        let mut by_serial: HashMap<_, Vec<_>> = HashMap::new();
        for display in fleet.iter().filter(|display| !display.serial.is_empty()) {
            by_serial.entry(folded_serial(&display.serial)).or_default().push(display);
        }
        Self {
            by_serial,
            by_name: fleet.iter().map(|display| (folded(&display.name), display)).collect(),
            expected: expected.iter().map(|device| (folded_serial(device.serial.as_str()), device)).collect(),
        }
    }

    pub fn expected(&self, serial: &Code) -> Option<&'a ExpectedDevice> {
        self.expected.get(&folded_serial(serial.as_str())).copied()
    }

    pub fn describe(&self, Details { name, serial, zone, groups }: Details) -> Result<Described> {
        if let Some(known) = self.find(&name, serial.as_ref())? {
            let serial = serial.filter(|_| known.serial.is_empty()).map(|serial| serial.to_string());
            let (channel, public_key) = (known.channel.clone(), known.public_key.clone());
            return Ok(Described::Display(DisplaySpec { name, channel, public_key, groups, zone, serial }));
        }
        let serial = serial
            .context("the fleet has no display of this name, and the row has no channel or serial number")?;
        let earlier = self.expected(&serial);
        let groups = groups.or(earlier.map(|earlier| earlier.groups.clone())).unwrap_or_default();
        let zone = zone.or(earlier.map(|earlier| earlier.zone.clone())).unwrap_or_default();
        Ok(Described::Expected(ExpectedDevice { serial, name, groups, zone }))
    }

    fn find(&self, name: &Name, serial: Option<&Code>) -> Result<Option<&'a Display>> {
        let named = self.by_name.get(&folded(name)).copied();
        let Some(serial) = serial else { return Ok(named) };
        match self.by_serial.get(&folded_serial(serial.as_str())).map(Vec::as_slice) {
            Some([only]) => Ok(Some(only)),
            Some(several) => {
                match named.filter(|named| several.iter().any(|display| display.row == named.row)) {
                    Some(named) => Ok(Some(named)),
                    None => bail!(
                        "{} and {} both have this serial number; remove one",
                        several[0].name,
                        several[1].name
                    ),
                }
            }
            None => {
                let other = named.map(|named| &named.serial).filter(|serial| !serial.is_empty());
                ensure!(
                    other.is_none(),
                    "the display of this name has another serial number; once the new device has joined, use `beckon display replace`"
                );
                Ok(named)
            }
        }
    }
}

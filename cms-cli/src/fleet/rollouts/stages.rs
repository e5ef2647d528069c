//! How many displays each stage takes.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};

const MAX_STAGES: usize = 20;

#[derive(Clone, Copy)]
enum Share {
    Percent(f64),
    Displays(usize),
}

/// Every stage but the last, which is the rest.
#[derive(Clone)]
pub struct Stages(Vec<Share>);

impl FromStr for Stages {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let form = "expected shares of the displays such as 5%,25%, or numbers of displays such as 1,10";
        let mut shares = Vec::new();
        for part in text.split([',', ';']).map(str::trim).filter(|part| !part.is_empty()) {
            let share = match part.strip_suffix('%') {
                Some(number) => {
                    number.trim().parse().ok().filter(|&n| 0.0 < n && n <= 100.0).map(Share::Percent)
                }
                None => part.parse().ok().filter(|&number| number > 0).map(Share::Displays),
            };
            shares.push(share.context(form)?);
        }
        ensure!(!shares.is_empty(), form);
        ensure!(shares.len() <= MAX_STAGES, "a roll-out has at most {MAX_STAGES} stages before the rest");
        Ok(Self(shares))
    }
}

impl Stages {
    /// A share is rounded up, and no stage is empty.
    pub fn sizes(&self, displays: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        let mut left = displays;
        for share in &self.0 {
            let wanted = match *share {
                Share::Percent(percent) => (displays as f64 * percent / 100.0).ceil() as usize,
                Share::Displays(number) => number,
            };
            sizes.push(wanted.min(left));
            left -= wanted.min(left);
        }
        sizes.push(left);
        sizes.retain(|&size| size > 0);
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_round_up_and_the_last_stage_is_the_rest() {
        let sizes = |text: &str, displays| text.parse::<Stages>().unwrap().sizes(displays);
        assert_eq!(sizes("5%,25%", 30), [2, 8, 20]);
        assert_eq!(sizes("1, 10 %,100%", 50), [1, 5, 44]);
        assert_eq!(sizes("0.5%,25%", 1), [1]);
        for wrong in ["", "0%", "101%", "half", "-1", "NaN%"] {
            assert!(wrong.parse::<Stages>().is_err(), "{wrong}");
        }
    }
}

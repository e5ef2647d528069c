//! Shows an operation's notices and progress on standard error.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle, WeakProgressBar};
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use super::print;
use crate::fleet::{Observer, Progress, Task};

const TEMPLATE: &str = "{prefix} [{bar:24}] {pos}/{len} {elapsed} {wide_msg}";
const REDRAW: Duration = Duration::from_millis(250);

/// A bar is drawn on a terminal only, and is gone when its task ends.
#[derive(Default)]
pub struct Terminal {
    latest_bar: Mutex<WeakProgressBar>,
    pub interrupted: Arc<AtomicBool>,
}

struct Bar {
    bar: ProgressBar,
    interrupted: Arc<AtomicBool>,
}

impl Observer for Terminal {
    fn notice(&self, text: &str) {
        let bar = self.latest_bar.lock().expect("its holders do not panic").upgrade();
        match bar {
            Some(bar) => bar.suspend(|| print::note(text)),
            None => print::note(text),
        }
    }

    fn begin(&self, task: Task, total: usize) -> Box<dyn Progress> {
        let label = match task {
            Task::Hashing => "Hashing",
            Task::Copying => "Copying",
            Task::Sending => "Sending",
            Task::Waiting => "Waiting",
        };
        let style =
            ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("=> ");
        let bar = ProgressBar::new(total as u64).with_style(style).with_prefix(label);
        bar.enable_steady_tick(REDRAW);
        *self.latest_bar.lock().expect("its holders do not panic") = bar.downgrade();
        if let Task::Waiting = task {
            // The first Ctrl-C ends the wait, and a second the program.
            drop(
                flag::register_conditional_default(SIGINT, self.interrupted.clone())
                    .and_then(|_| flag::register(SIGINT, self.interrupted.clone())),
            );
        }
        Box::new(Bar { bar, interrupted: self.interrupted.clone() })
    }
}

impl Progress for Bar {
    fn advance(&self, steps: usize) {
        self.bar.inc(steps as u64);
    }

    fn describe(&self, text: &str) {
        self.bar.set_message(text.to_owned());
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}

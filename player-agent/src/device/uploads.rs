//! Getting returned files to the relay. They are in memory only, and a result waits for its file.

use std::collections::VecDeque;

use beckon_link::Link;
use beckon_proto::link::Upstream;
use beckon_proto::returned_file::FilePart;
use beckon_proto::{MessageId, Outcome, Verdict};

const MAX_WAITING_BYTES: usize = 16 << 20;
/// As many as results may wait. It is reached only behind XMR, which never says that one may be forgotten.
const MAX_UPLOADS: usize = 10_000;

enum Upload {
    Waiting { file: Vec<u8>, stored: u32 },
    Failed(String),
}

/// One part is on its way at a time, so an upload leaves the link free for instructions.
#[derive(Default)]
pub struct Uploads {
    all: VecDeque<(MessageId, Upload)>,
    awaits_answer: bool,
}

impl Uploads {
    pub fn add(&mut self, id: MessageId, file: Vec<u8>) {
        self.forget(id);
        if self.all.len() == MAX_UPLOADS {
            self.all.pop_front();
        }
        let waiting_bytes: usize = self.waiting().map(|(_, file, _)| file.len()).sum();
        let upload = if waiting_bytes + file.len() > MAX_WAITING_BYTES {
            Upload::Failed("too many files wait for the relay".into())
        } else {
            Upload::Waiting { file, stored: 0 }
        };
        self.all.push_back((id, upload));
    }

    pub fn forget(&mut self, id: MessageId) {
        self.all.retain(|(other, _)| *other != id);
    }

    fn waiting(&self) -> impl Iterator<Item = (MessageId, &[u8], u32)> {
        self.all.iter().filter_map(|(id, upload)| match upload {
            Upload::Waiting { file, stored } => Some((*id, &file[..], *stored)),
            Upload::Failed(_) => None,
        })
    }

    fn find(&mut self, id: MessageId) -> Option<&mut Upload> {
        self.all.iter_mut().find(|(other, _)| *other == id).map(|(_, upload)| upload)
    }

    pub fn send_next(&mut self, link: &mut Link) {
        if link.takes_results() && !link.takes_files() {
            for (_, upload) in &mut self.all {
                *upload = Upload::Failed("the relay is too old to take files".into());
            }
        }
        if self.awaits_answer || !link.takes_files() {
            return;
        }
        let Some((id, file, stored)) = self.waiting().next() else { return };
        link.send(Upstream::File(Box::new(FilePart::of(id, file, stored))));
        self.awaits_answer = true;
    }

    /// Has the last part sent again.
    pub fn retry(&mut self) {
        self.awaits_answer = false;
    }

    pub fn note_stored(&mut self, id: MessageId, bytes: u32) {
        let Some(Upload::Waiting { file, stored }) = self.find(id) else { return };
        // That is the answer to a repeat.
        if bytes == *stored {
            return;
        }
        *stored = bytes;
        if bytes as usize >= file.len() {
            self.forget(id);
        }
        self.awaits_answer = false;
    }

    pub fn note_refused(&mut self, id: MessageId, reason: String) {
        if let Some(upload) = self.find(id) {
            *upload = Upload::Failed(reason);
            self.awaits_answer = false;
        }
    }

    /// The outcome as the relay is to hear it. Nothing, while its file is on its way.
    pub fn outcome_for(&mut self, id: MessageId, outcome: Outcome) -> Option<Outcome> {
        match self.find(id) {
            None => Some(outcome),
            Some(Upload::Waiting { .. }) => None,
            Some(Upload::Failed(reason)) => Some(Outcome::because(
                Verdict::Failed,
                format_args!("it ran, but its file is lost: {reason}"),
            )),
        }
    }
}

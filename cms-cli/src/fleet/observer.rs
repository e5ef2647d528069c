//! How an operation tells its caller what is going on before it returns.

/// An operation changes the same things whatever its observer does, so an observer may ignore everything.
pub trait Observer: Send + Sync {
    /// Something that whoever asked should know, and that is neither the result nor an error.
    fn notice(&self, text: &str);

    /// Begins a task of `total` steps, which ends when the handle is dropped. An operation has one at a time.
    fn begin(&self, task: Task, total: usize) -> Box<dyn Progress>;
}

#[derive(Clone, Copy)]
pub enum Task {
    /// A step is a file.
    Hashing,
    /// A step is a file.
    Copying,
    /// A step is a message.
    Sending,
    /// A step is a display's final outcome.
    Waiting,
}

pub trait Progress: Sync {
    fn advance(&self, steps: usize);

    /// Replaces the few words that say how the task is going.
    fn describe(&self, text: &str);

    /// Whether whoever asked has had enough of waiting. Only a wait heeds it.
    fn is_interrupted(&self) -> bool;
}

//! Tasks on one thread, under a clock that jumps to whichever is due next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub(crate) struct Task {
    /// The node that it pauses and dies with.
    pub(crate) node: Option<usize>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

/// A task only ever waits for the clock, so nothing needs a waker.
#[derive(Default)]
pub(crate) struct Scheduler {
    now: Cell<Duration>,
    /// When the running task wants to go on.
    alarm: Cell<Duration>,
    /// Breaks ties between tasks that are due together.
    tickets: Cell<u64>,
    tasks: RefCell<BTreeMap<(Duration, u64), Task>>,
}

impl Scheduler {
    pub(crate) fn now(&self) -> Duration {
        self.now.get()
    }

    pub(crate) fn spawn(&self, node: Option<usize>, future: impl Future<Output = ()> + 'static) {
        self.put_off(Task { node, future: Box::pin(future) }, self.now());
    }

    pub(crate) async fn sleep(&self, time: Duration) {
        let mut alarm = Some(self.now() + time);
        poll_fn(|_| match alarm.take() {
            Some(at) => {
                self.alarm.set(at);
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
    }

    /// Takes the next task, and moves the clock to its time.
    pub(crate) fn next(&self) -> Option<Task> {
        let ((at, _), task) = self.tasks.borrow_mut().pop_first()?;
        self.now.set(at);
        Some(task)
    }

    /// Runs a task as far as its next sleep.
    pub(crate) fn step(&self, mut task: Task) {
        if task.future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.put_off(task, self.alarm.get());
        }
    }

    pub(crate) fn put_off(&self, task: Task, until: Duration) {
        let ticket = self.tickets.replace(self.tickets.get() + 1);
        self.tasks.borrow_mut().insert((until, ticket), task);
    }

    pub(crate) fn kill(&self, node: usize) {
        self.tasks.borrow_mut().retain(|_, task| task.node != Some(node));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.tasks.borrow().is_empty()
    }
}

//! A plain TCP load balancer.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::Sandbox;

#[derive(Default)]
struct State {
    backends: Vec<SocketAddr>,
    turn: usize,
    /// Clients' ends, each with its backend.
    open: Vec<(SocketAddr, TcpStream)>,
}

/// Which backends take connections, and whose connections they have.
#[derive(Clone, Default)]
pub struct Rota(Arc<Mutex<State>>);

impl Rota {
    pub fn of(backends: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self(Arc::new(Mutex::new(State { backends: backends.into_iter().collect(), ..State::default() })))
    }

    pub fn next(&self) -> SocketAddr {
        let mut state = self.0.lock().unwrap();
        state.turn += 1;
        state.backends[state.turn % state.backends.len()]
    }

    /// To the next backend that answers.
    pub fn connect(&self) -> Option<TcpStream> {
        let (backend, stream) =
            (0..3).map(|_| self.next()).find_map(|at| Some((at, TcpStream::connect(at).ok()?)))?;
        stream.set_nodelay(true).unwrap();
        let mut state = self.0.lock().unwrap();
        state.open.push((backend, stream.try_clone().unwrap()));
        state.backends.contains(&backend).then_some(stream)
    }

    /// As when a health check fails: its connections are cut, and it gets no more.
    pub fn remove(&self, backend: SocketAddr) {
        let mut state = self.0.lock().unwrap();
        state.backends.retain(|other| *other != backend);
        state
            .open
            .extract_if(.., |(other, _)| *other == backend)
            .for_each(|(_, stream)| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn add(&self, backend: SocketAddr) {
        self.0.lock().unwrap().backends.push(backend);
    }

    /// Passes connections on for as long as the process lasts, and returns where it takes them.
    pub fn listen(&self, sandbox: &Sandbox) -> SocketAddr {
        let (listener, rota) = (TcpListener::bind((sandbox.ip, 0)).unwrap(), self.clone());
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for (client, backend) in
                listener.incoming().flatten().filter_map(|client| Some((client, rota.connect()?)))
            {
                for (mut from, mut to) in
                    [(client.try_clone().unwrap(), backend.try_clone().unwrap()), (backend, client)]
                {
                    std::thread::spawn(move || {
                        drop(std::io::copy(&mut from, &mut to));
                        to.shutdown(Shutdown::Both)
                    });
                }
            }
        });
        address
    }
}

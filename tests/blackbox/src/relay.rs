//! A TCP relay that can break connections, fall silent, or lead to another server.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct State {
    target: Option<String>,
    cut: CancellationToken,
    frozen: CancellationToken,
}

impl Relay {
    pub async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(Mutex::new(State { target: Some(target.into()), ..State::default() }));
        let shared = state.clone();
        let task = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, shared.lock().unwrap().clone()));
            }
        });
        Self { address, state, _task: AbortOnDropHandle::new(task) }
    }

    /// Where new connections go.
    pub fn point_at(&self, target: &str) {
        self.state.lock().unwrap().target = Some(target.into());
    }

    /// Breaks the connections that are open.
    pub fn cut(&self) {
        std::mem::take(&mut self.state.lock().unwrap().cut).cancel();
    }

    /// Breaks every connection until it is pointed at a server again.
    pub fn close(&self) {
        self.state.lock().unwrap().target = None;
        self.cut();
    }

    /// Stops forwarding on the connections that are open, without closing them.
    pub fn freeze(&self) {
        std::mem::take(&mut self.state.lock().unwrap().frozen).cancel();
    }
}

async fn carry(mut near: TcpStream, State { target, cut, frozen }: State) -> Option<()> {
    let mut far = TcpStream::connect(target?).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    tokio::select! {
        biased;
        () = cut.cancelled() => {}
        () = frozen.cancelled() => cut.cancelled().await,
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
    }
    Some(())
}

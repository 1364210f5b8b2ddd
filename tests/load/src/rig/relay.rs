//! A TCP load balancer that can break its connections.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::{sync::watch, task::JoinSet};

use crate::PATIENCE;

/// The replicas' present addresses.
pub type Backends = Arc<Mutex<Vec<SocketAddr>>>;

#[derive(Clone, Copy, PartialEq)]
enum Breakage {
    Cut,
    Silence,
}

/// Hands each connection to the next backend that takes it.
pub struct Relay {
    /// Where it listens.
    pub address: SocketAddr,
    breakage: watch::Sender<Breakage>,
    _accepting: JoinSet<()>,
}

impl Relay {
    /// The first connection goes to the backend `first`.
    pub async fn start(backends: Backends, first: usize) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, breakage) = (listener.local_addr()?, watch::Sender::new(Breakage::Cut));
        let (orders, mut accepting) = (breakage.clone(), JoinSet::new());
        accepting.spawn(async move {
            let (mut connections, mut next) = (JoinSet::new(), first);
            while let Ok((near, _)) = listener.accept().await {
                let mut backends = backends.lock().clone();
                let skipped = next % backends.len();
                backends.rotate_left(skipped);
                next += 1;
                connections.spawn(forward(near, backends, orders.subscribe()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, breakage, _accepting: accepting })
    }

    /// Closes the present connections.
    pub fn cut(&self) {
        self.breakage.send_replace(Breakage::Cut);
    }

    /// Leaves the present connections open, and passes nothing more on them.
    pub fn silence(&self) {
        self.breakage.send_replace(Breakage::Silence);
    }
}

async fn forward(
    mut near: TcpStream,
    backends: Vec<SocketAddr>,
    mut breakage: watch::Receiver<Breakage>,
) -> std::io::Result<()> {
    for backend in backends {
        let Ok(mut far) = TcpStream::connect(backend).await else { continue };
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        tokio::select! {
            copied = tokio::io::copy_bidirectional(&mut near, &mut far) => return copied.map(drop),
            _ = breakage.changed() => {}
        }
        if *breakage.borrow() == Breakage::Silence {
            // Longer than any check waits, so that only heartbeats can tell.
            tokio::time::sleep(PATIENCE * 2).await;
        }
        break;
    }
    Ok(())
}

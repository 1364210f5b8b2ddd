//! What the layers need to know of each RPC.

use crate::settings::Role;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// One turn, which takes a place on the server.
    Turn,
    /// Many turns, each of which takes its own.
    Turns,
    /// Anything else that a caller asks.
    Query,
    Work,
    Operate,
    Reflection,
    Health,
}

/// Each as `package.Service/Method`. The last stands for all that are unknown.
pub const METHODS: [(&str, Kind); 17] = [
    ("toolfan.v1.ExecutorService/ExecuteTurn", Kind::Turn),
    ("toolfan.v1.ExecutorService/StreamTurn", Kind::Turn),
    ("toolfan.v1.ExecutorService/FeedTurn", Kind::Turn),
    ("toolfan.v1.ExecutorService/MultiplexTurns", Kind::Turns),
    ("toolfan.v1.ExecutorService/CancelTurn", Kind::Query),
    ("toolfan.v1.ExecutorService/ListTools", Kind::Query),
    ("toolfan.v1.ExecutorService/InspectTurn", Kind::Query),
    ("toolfan.v1.ExecutorService/DescribeServer", Kind::Query),
    ("toolfan.v1.ExecutorService/CheckHistory", Kind::Query),
    ("toolfan.v1.WorkerService/Work", Kind::Work),
    ("toolfan.v1.OperatorService/ListWrites", Kind::Operate),
    ("toolfan.v1.OperatorService/ResolveWrite", Kind::Operate),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Kind::Reflection),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Kind::Reflection),
    ("grpc.health.v1.Health/Check", Kind::Health),
    ("grpc.health.v1.Health/Watch", Kind::Health),
    ("_OTHER", Kind::Query),
];

/// The method's index in [`METHODS`].
pub fn find(path: &str) -> usize {
    METHODS
        .iter()
        .position(|(name, _)| path.strip_prefix('/') == Some(name))
        .unwrap_or(METHODS.len() - 1)
}

impl Kind {
    /// The role that may call it. None means any.
    pub fn role(self) -> Option<Role> {
        match self {
            Self::Turn | Self::Turns | Self::Query => Some(Role::Caller),
            Self::Work => Some(Role::Worker),
            Self::Operate => Some(Role::Operator),
            Self::Reflection | Self::Health => None,
        }
    }
}

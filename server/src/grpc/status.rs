//! The one place where a refusal becomes a gRPC status.

use tonic::{Code, Status, metadata::MetadataValue};
use toolfan_proto::REFUSED_TRAILER;

use crate::{access::Denial, refusal::Refusal, service::Service};

/// Counts the refusal too.
pub fn refuse(service: &Service, refusal: Refusal) -> Status {
    service.observer.metrics.refused(refusal.reason());
    status(refusal)
}

pub fn status(refusal: Refusal) -> Status {
    let code = match refusal {
        Refusal::Malformed(_)
        | Refusal::BadOption(_)
        | Refusal::OverLimit { .. }
        | Refusal::IdInUse
        | Refusal::KeyReused => Code::InvalidArgument,
        Refusal::OtherRecord => Code::FailedPrecondition,
        Refusal::Overloaded { .. } | Refusal::RecordFull => Code::ResourceExhausted,
        Refusal::RecordUnreachable | Refusal::ShuttingDown => Code::Unavailable,
    };
    let mut status = Status::new(code, refusal.to_string());
    status.metadata_mut().insert(REFUSED_TRAILER, MetadataValue::from_static("true"));
    status
}

pub fn deny(denial: Denial) -> Status {
    match denial {
        Denial::Missing | Denial::Unknown => Status::unauthenticated(denial.to_string()),
        Denial::NotAWorker | Denial::NotACaller => Status::permission_denied(denial.to_string()),
    }
}

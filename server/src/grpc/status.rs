//! The one place where a refusal becomes a gRPC status.

use tonic::{Code, Status, metadata::MetadataValue};
use toolfan_proto::REFUSED_TRAILER;

use crate::model::RecordFault;
use crate::{access::Denial, refusal::Refusal, service::Service, turn::StartRefusal};

/// Counts the refusal too.
pub fn refuse(service: &Service, refusal: Refusal) -> Status {
    service.observer.metrics.refused(refusal.reason());
    status(refusal)
}

pub fn code(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::Malformed(_)
        | Refusal::BadOption(_)
        | Refusal::OverLimit { .. }
        | Refusal::IdInUse
        | Refusal::Start(StartRefusal::Reused) => Code::InvalidArgument,
        Refusal::OtherRecord => Code::FailedPrecondition,
        Refusal::Overloaded { .. } => Code::ResourceExhausted,
        Refusal::Start(StartRefusal::Record(fault)) => code_of_fault(*fault),
        Refusal::ShuttingDown => Code::Unavailable,
    }
}

/// SDKs keep trying only after `UNAVAILABLE`.
pub fn code_of_fault(fault: RecordFault) -> Code {
    match fault {
        RecordFault::Damaged => Code::DataLoss,
        _ if fault.is_lack_of_room() => Code::ResourceExhausted,
        _ => Code::Unavailable,
    }
}

pub fn status(refusal: Refusal) -> Status {
    let mut status = Status::new(code(&refusal), refusal.to_string());
    status.metadata_mut().insert(REFUSED_TRAILER, MetadataValue::from_static("true"));
    status
}

pub fn deny(denial: Denial) -> Status {
    match denial {
        Denial::Missing | Denial::UnknownName(_) | Denial::Unknown => {
            Status::unauthenticated(denial.to_string())
        }
        Denial::OtherRole { .. } => Status::permission_denied(denial.to_string()),
    }
}

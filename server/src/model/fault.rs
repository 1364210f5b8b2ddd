//! Why the record did not do what it was asked.

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum RecordFault {
    #[error("the record of idempotency keys is full (max_record_bytes); try again later")]
    Full,
    #[error("the record is out of reach, so no write can start")]
    Unreachable,
    #[error("the disk of the server's data_dir is full, so no write can start until room is made")]
    DiskFull,
    #[error(
        "the server cannot write to its data_dir, so no write can start; its log has the cause"
    )]
    DiskFailed,
    #[error("the store in the server's data_dir is damaged, so no write can start")]
    Damaged,
    #[error(
        "a later version of toolfan has taken this idempotency key, so this server cannot act on it"
    )]
    LaterFormat,
}

impl RecordFault {
    /// A write that fails for another reason than a full disk has most often met a quota.
    pub fn is_lack_of_room(self) -> bool {
        matches!(self, Self::Full | Self::DiskFull | Self::DiskFailed)
    }
}

//! `OperatorService`: each RPC hands its request to the engine.

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use tonic::{Code, Request, Response, Status};
use toolfan_proto::operator_service_server::OperatorService;
use toolfan_proto::{
    ListWritesRequest, ListWritesResponse, ResolveWriteRequest, ResolveWriteResponse,
};

use super::{guard::Admitted, status::code_of_fault};
use crate::engine::LedgerError;

pub struct Operator;

#[tonic::async_trait]
impl OperatorService for Operator {
    type ListWritesStream = BoxStream<'static, Result<ListWritesResponse, Status>>;

    async fn list_writes(
        &self,
        mut request: Request<ListWritesRequest>,
    ) -> Result<Response<Self::ListWritesStream>, Status> {
        let scope = Admitted::take(&mut request).pass.scope;
        let pages = scope.namespace.engine.list_writes(request.into_inner(), scope.grant.clone());
        Ok(Response::new(pages.map_err(status)?.map_err(status).boxed()))
    }

    async fn resolve_write(
        &self,
        mut request: Request<ResolveWriteRequest>,
    ) -> Result<Response<ResolveWriteResponse>, Status> {
        let scope = Admitted::take(&mut request).pass.scope;
        let write = scope.namespace.engine.resolve_write(request.into_inner(), &scope.grant).await;
        Ok(Response::new(ResolveWriteResponse { write: Some(write.map_err(status)?) }))
    }
}

fn status(error: LedgerError) -> Status {
    let code = match &error {
        LedgerError::Invalid(_) => Code::InvalidArgument,
        LedgerError::NoSuchWrite => Code::NotFound,
        LedgerError::NotInDoubt(_) => Code::FailedPrecondition,
        LedgerError::Record(fault) => code_of_fault(*fault),
        LedgerError::Unreachable => Code::Unavailable,
    };
    Status::new(code, error.to_string())
}

//! What a client can do with an operator's credential.

use futures_util::{Stream, TryStreamExt};
use toolfan_proto::{ListWritesRequest, ListWritesResponse, ResolveWriteRequest, Write};

use super::Client;
use crate::{Error, wire::Failure};

impl Client {
    /// Reads the ledger, newest write first, as the server finds the rows.
    pub async fn list_writes(
        &self,
        request: ListWritesRequest,
    ) -> Result<impl Stream<Item = Result<ListWritesResponse, Error>> + use<>, Error> {
        let server = self.dialer.server.clone();
        let pages =
            self.ask(request, async |link, request| link.operator().list_writes(request).await);
        Ok(pages.await?.map_err(move |status| server.error(Failure::before_any_turn(status))))
    }

    /// Says whether a write in doubt took effect, and returns its row.
    pub async fn resolve_write(&self, request: ResolveWriteRequest) -> Result<Write, Error> {
        let resolved =
            self.ask(request, async |link, request| link.operator().resolve_write(request).await);
        Ok(resolved.await?.write.unwrap_or_default())
    }
}

//! A worker with one tool.

use toolfan_client::{Server, Tool, Worker};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Note {
    /// Where to save it.
    path: String,
    text: String,
}

#[tokio::main]
async fn main() -> Result<(), toolfan_client::Error> {
    let save = Tool::write("save_note", "Saves a note.", async |note: Note, call| {
        call.progress("saving", None);
        Ok(format!("Saved {} bytes as {}.", note.text.len(), note.path))
    });
    Worker::new("notes").tool(save.resource("files", "/path")).run(Server::from_env()).await
}

//! `toolfan tools`

use toolfan_proto::{Effect, ListToolsRequest, Tool};

use super::{FormatName, print, print_json, table, target::Target};
use crate::{catalog::tool_key, telemetry::Observer, text::printable};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print this provider's `tools` JSON instead of a table
    #[arg(long)]
    format: Option<FormatName>,
    /// Print Anthropic's `tools` JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Also list batch_tool
    #[arg(long)]
    batch: bool,
}

pub async fn list(args: Args, observer: Observer) -> anyhow::Result<()> {
    let format =
        args.format.or(args.json.then_some(FormatName::Anthropic)).map(toolfan_proto::Format::from);
    let request = ListToolsRequest {
        format: format.unwrap_or_default().into(),
        include_batch_tool: args.batch,
        ..Default::default()
    };
    let listed = args
        .target
        .with_client(observer, async |client| Ok(client.list_tools(request).await?))
        .await?;
    for (name, reason) in listed.left_out.iter().collect::<std::collections::BTreeMap<_, _>>() {
        eprintln!(
            "{} is left out of the provider's list: {}",
            printable(name, 128),
            printable(reason, 300)
        );
    }
    match format {
        Some(_) => print_json(&listed.tools_json),
        None => print(table_of(&listed.tools)),
    }
}

fn table_of(tools: &[Tool]) -> String {
    let row = |tool: &Tool| {
        let resources: Vec<_> = tool
            .resources
            .iter()
            .map(|resource| format!("{}{}", resource.scope, resource.key_pointer))
            .collect();
        [
            printable(&tool_key(&tool.toolset, &tool.name), 260),
            if tool.effect() == Effect::Read { "read" } else { "write" }.into(),
            if resources.is_empty() {
                "anything".into()
            } else {
                printable(&resources.join(", "), 40)
            },
            printable(tool.description.lines().next().unwrap_or_default(), 70),
        ]
    };
    table(["TOOL", "EFFECT", "TOUCHES", "DESCRIPTION"], tools.iter().map(row).collect())
}

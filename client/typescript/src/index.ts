/** Run a model's tool calls concurrently on toolfan, and offer functions as its tools. */

export type {
  Approver,
  InspectedCall,
  LocalTool,
  LocalToolWithOptions,
  PendingCall,
} from "./caller/answers.js";
export {
  type AnthropicTool,
  Client,
  type ClientOptions,
  type ExecuteOptions,
  type Finding,
  type HistoryReport,
  type InspectOptions,
  type ToolsOptions,
  type TurnName,
} from "./caller/client.js";
export { fallbackMessages } from "./caller/fallback.js";
export type { Feed } from "./caller/feed.js";
export type { Resolution, Write, WritesOptions } from "./caller/ledger.js";
export type { Format, Policy, TurnOptions } from "./caller/options.js";
export {
  type AnthropicReply,
  type Outcome,
  type Position,
  type ResultContent,
  type ToolResult,
  type Turn,
  TurnError,
  type TurnEvent,
} from "./caller/turn.js";
export type { ConnectOptions } from "./net/endpoint.js";
export { type Code, OutcomeUnknownError, ToolError, ToolfanError } from "./errors.js";
export { local, type LocalClient, type LocalOptions } from "./local.js";
export { content, type Piece, type Pieces } from "./output.js";
export type { Call, JsonSchema, ToolDefinition, ToolOptions } from "./worker/tool.js";
export { type RunOptions, Worker, type WorkerOptions } from "./worker/worker.js";

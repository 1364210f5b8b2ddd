//! A tool: its definition, and the function behind it.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, FutureExt};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use toolfan_proto::{self as proto, Content, Effect, Resource};

use super::{Call, ToolError};

pub(super) type Outcome = Result<Vec<Content>, ToolError>;

/// A tool that a worker offers.
#[derive(Clone)]
pub struct Tool {
    pub(super) spec: proto::Tool,
    pub(super) stops_itself: bool,
    pub(super) handler: Arc<dyn Fn(Call) -> BoxFuture<'static, Outcome> + Send + Sync>,
}

impl Tool {
    /// A tool that changes nothing. It runs beside others, runs again if its worker is lost, and
    /// its future is dropped when the call is cancelled. Its schema is derived from `I`.
    pub fn read<I, O, F>(
        name: &str,
        description: &str,
        handler: impl Fn(I, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: IntoContent,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let generator = SchemaSettings::draft2020_12()
            .with(|settings| settings.meta_schema = None)
            .into_generator();
        let mut schema = generator.into_root_schema_for::<I>();
        schema.remove("title");
        // `()` stands for no input, which the model writes as an empty object.
        let takes_nothing = schema.get("type").is_some_and(|kind| kind == "null");
        if takes_nothing {
            schema.insert("type".into(), "object".into());
        }
        let spec = proto::Tool {
            name: name.into(),
            description: description.into(),
            input_schema_json: schema.to_value().to_string(),
            effect: Effect::Read.into(),
            ..proto::Tool::default()
        };
        Self::raw(spec, move |call| {
            let input =
                serde_json::from_str(if takes_nothing { "null" } else { call.input_json() });
            let running = input.map(|input| handler(input, call));
            async {
                running
                    .map_err(|error| format!("Not executed: invalid input: {error}."))?
                    .await?
                    .into_content()
            }
        })
    }

    /// A tool that changes something. A call reaches it at most once, and is never interrupted:
    /// it can watch [`Call::cancelled`].
    pub fn write<I, O, F>(
        name: &str,
        description: &str,
        handler: impl Fn(I, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: IntoContent,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        Self::read(name, description, handler).with(|spec| spec.set_effect(Effect::Write))
    }

    /// A tool with a definition that is written out, which reads [`Call::input_json`] itself.
    pub fn raw<O, F>(spec: proto::Tool, handler: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        O: IntoContent,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let handler = move |call| handler(call).map(|outcome| outcome?.into_content()).boxed();
        Self { spec, stops_itself: false, handler: Arc::new(handler) }
    }

    /// Says what the tool touches, so that calls on other things can overlap with it.
    /// `key_pointer` is a JSON Pointer into the input, such as `/path`, or empty for the whole scope.
    pub fn resource(self, scope: &str, key_pointer: &str) -> Self {
        self.with(|spec| {
            spec.resources.push(Resource { scope: scope.into(), key_pointer: key_pointer.into() })
        })
    }

    /// The longest that a call may take.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|spec| spec.timeout = Some(proto::duration(timeout)))
    }

    /// Keeps the calls of one conversation on one worker.
    pub fn stateful(self) -> Self {
        self.with(|spec| spec.stateful = true)
    }

    /// Also sends an unusually slow read to a second worker.
    pub fn hedged(self) -> Self {
        self.with(|spec| spec.hedge = true)
    }

    /// Lets a cancelled read run on, for one that must tell its own backend to stop.
    pub fn stops_itself(self) -> Self {
        Self { stops_itself: true, ..self }
    }

    /// Changes any other part of the definition.
    pub fn with(mut self, change: impl FnOnce(&mut proto::Tool)) -> Self {
        change(&mut self.spec);
        self
    }

    /// The definition that the server is given.
    pub fn spec(&self) -> &proto::Tool {
        &self.spec
    }
}

/// What a tool can return.
pub trait IntoContent: Send + 'static {
    /// The blocks of the result.
    fn into_content(self) -> Result<Vec<Content>, ToolError>;
}

/// Returns a value as JSON text.
pub struct Json<T>(pub T);

impl<T: Serialize + Send + 'static> IntoContent for Json<T> {
    fn into_content(self) -> Outcome {
        let unwritable = |error| {
            tracing::error!(%error, "a tool's result cannot be written as JSON");
            ToolError::of_result("The tool ran, but its result cannot be written as JSON.")
        };
        serde_json::to_string(&self.0).map_err(unwritable)?.into_content()
    }
}

impl IntoContent for serde_json::Value {
    fn into_content(self) -> Outcome {
        Json(self).into_content()
    }
}

impl IntoContent for Vec<Content> {
    fn into_content(self) -> Outcome {
        Ok(self)
    }
}

impl IntoContent for Content {
    fn into_content(self) -> Outcome {
        Ok(vec![self])
    }
}

impl IntoContent for String {
    fn into_content(self) -> Outcome {
        Content::text(self).into_content()
    }
}

impl IntoContent for &'static str {
    fn into_content(self) -> Outcome {
        Content::text(self).into_content()
    }
}

impl IntoContent for () {
    fn into_content(self) -> Outcome {
        Ok(Vec::new())
    }
}

//! The registry of exporter types.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Exporter;
use crate::config::Component;

/// Declares the enum of exporter types. A variant's name, in snake case, is the type's.
macro_rules! exporter_types {
    ($($name:ident($config:ty),)*) => {
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        enum Type {
            $($name(Box<$config>),)*
        }

        impl ExporterConfig {
            pub(super) fn exporter(&self) -> &dyn Exporter {
                match &self.0 {
                    $(Type::$name(config) => &**config,)*
                }
            }
        }
    };
}

exporter_types! {
    OtlpGrpc(super::otlp::Grpc),
    OtlpHttp(super::otlp::Http),
    Phoenix(super::backend::Phoenix),
    Langfuse(super::backend::Langfuse),
    Prometheus(super::prometheus::Prometheus),
    Report(super::report::Page),
    File(super::file::File),
    Scores(super::scores::Scores),
    Debug(super::debug::Console),
}

/// One exporter's type and settings.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct ExporterConfig(Type);

impl JsonSchema for ExporterConfig {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Exporter".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Type::json_schema(generator)
    }
}

impl Component for ExporterConfig {
    const NOUN: &'static str = "exporter";
    const ALIASES: &'static [(&'static str, &'static str)] =
        &[("otlp", "otlp_grpc"), ("otlphttp", "otlp_http")];
}

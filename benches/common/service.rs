//! The `service` workload: microservice spans with 10 small attributes each, 380 bytes a span.

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};

use super::spans::{Tracer, int, text, weighted};
use super::workload::WorkloadShape;

pub const SERVICES: &[&str] = &["storefront", "orders", "payments", "shipping"];

const ROUTES: [(u32, &str); 3] = [(6, "/orders/{id}"), (3, "/cart/{id}"), (1, "/returns/{id}")];
const STEPS: [(u32, &str); 6] = [
    (100, "lookup_order"),
    (70, "price_items"),
    (60, "check_stock"),
    (40, "get_customer"),
    (29, "track_parcel"),
    (1, "delete_database"),
];
const TABLES: [(u32, &str); 3] = [(5, "orders"), (3, "items"), (2, "users")];

/// A request handled in steps, each of which reads a database and calls another service.
pub fn trace(rng: &mut Rng, shape: WorkloadShape) -> Vec<Span> {
    let route = weighted(rng, &ROUTES);
    let root = server_attributes(rng, route);

    let mut tracer = Tracer::new(rng);
    tracer.start(format!("GET {route}"), SpanKind::Server, root);
    for _ in 0..shape.steps {
        let step = weighted(tracer.rng, &STEPS);
        let attributes = step_attributes(tracer.rng, step);
        tracer.start(step, SpanKind::Internal, attributes);

        let table = weighted(tracer.rng, &TABLES);
        let attributes = query_attributes(tracer.rng, table);
        tracer.start(format!("SELECT {table}"), SpanKind::Client, attributes);
        tracer.end(30.0);

        let attributes = client_attributes(tracer.rng);
        tracer.start("GET", SpanKind::Client, attributes);
        tracer.end(200.0);

        if !shape.nested {
            tracer.end(1.0);
        }
    }
    tracer.finish()
}

fn server_attributes(rng: &mut Rng, route: &str) -> Vec<KeyValue> {
    let caller = if rng.u8(..10) > 0 { "user.id" } else { "app.guest.id" };
    vec![
        text("http.request.method", "GET"),
        text("http.route", route),
        text("url.path", route.replace("{id}", &rng.u32(..1_000_000).to_string())),
        text("url.scheme", "https"),
        int("http.response.status_code", 200),
        text("client.address", format!("192.0.2.{}", rng.u8(1..255))),
        int("server.port", 8443),
        text("network.protocol.version", "2"),
        text(caller, rng.u32(..1_000_000).to_string()),
        text("session.id", format!("{:016x}", rng.u64(..))),
    ]
}

fn step_attributes(rng: &mut Rng, step: &str) -> Vec<KeyValue> {
    vec![
        text("code.function.name", step),
        text("code.file.path", "shop/steps.py"),
        int("code.line.number", rng.i64(1..900)),
        int("thread.id", rng.i64(1..64)),
        text("thread.name", "worker"),
        int("app.order.id", rng.i64(0..1_000_000)),
        int("app.item.count", rng.i64(1..9)),
        text("app.currency", "EUR"),
        text("app.region", "eu-west-1"),
        text("app.request.id", format!("{:016x}", rng.u64(..))),
    ]
}

fn query_attributes(rng: &mut Rng, table: &str) -> Vec<KeyValue> {
    vec![
        text("db.system.name", "postgresql"),
        text("db.namespace", "shop"),
        text("db.collection.name", table),
        text("db.operation.name", "SELECT"),
        text("db.query.text", format!("SELECT * FROM {table} WHERE id = $1")),
        int("db.response.returned_rows", rng.i64(0..50)),
        text("server.address", "db-1.prod.shop.example"),
        int("server.port", 5432),
        int("thread.id", rng.i64(1..64)),
        text("thread.name", "worker"),
    ]
}

fn client_attributes(rng: &mut Rng) -> Vec<KeyValue> {
    vec![
        text("http.request.method", "GET"),
        text("url.full", format!("http://stock.shop.example/v1/items/{}", rng.u32(..1_000_000))),
        int("http.response.status_code", 200),
        int("http.response.body.size", rng.i64(100..9000)),
        text("server.address", "stock.shop.example"),
        int("server.port", 80),
        text("network.protocol.version", "1.1"),
        text("network.transport", "tcp"),
        int("thread.id", rng.i64(1..64)),
        text("thread.name", "worker"),
    ]
}

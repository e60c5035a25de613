//! The tools that a schema makes.

use std::collections::HashMap;
use std::sync::Arc;

use apollo_compiler::Schema;
use apollo_compiler::ast::OperationType;
use effectgate_core::policy::Selector;
use effectgate_core::tool::Effect;
use effectgate_openapi::tool_names;

use super::composite::{self, Fields};
use super::field::{FieldTool, RootField};
use super::schema::is_root;
use super::selection::fields_of;
use super::{METHOD, Service};
use crate::config::{Config, SetupError, SourceEntry};
use crate::source::SkippedOperation;
use crate::source::tool::CatalogTool;
use crate::source::tool::offer::Offer;
use crate::source::tool::overrides::Overrides;

/// The queries that every schema has, by which clients ask about it.
const INTROSPECTING: [&str; 2] = ["__schema", "__type"];

/// One schema, with its tools.
pub(super) struct Api {
    pub(super) schema: Arc<Schema>,
    fields: Arc<Fields>,
    composites: [Arc<CatalogTool>; 2],
    /// Each root field, by its coordinate.
    by_coordinate: HashMap<String, Arc<RootField>>,
}

impl Api {
    /// `tenant` is the one that has the schema, if each has its own.
    pub(super) fn new(
        service: &Arc<Service>,
        schema: Schema,
        config: &Config,
        entry: &SourceEntry,
        tenant: Option<&str>,
    ) -> Result<(Self, Vec<SkippedOperation>), SetupError> {
        let (schema, source) = (Arc::new(schema), &service.name);
        let (roots, skipped) = root_fields(source, &schema);
        let offers: Vec<_> = roots.iter().map(|it| it as &dyn Offer).collect();
        let skipped_names: Vec<_> = skipped
            .iter()
            .flat_map(|it| [&*it.path, it.path.rsplit('.').next().unwrap_or_default()])
            .map(str::to_owned)
            .collect();
        let overrides = Overrides::compile(config, entry, &offers, &skipped_names)?;

        let tenants = tenant.map_or_else(|| entry.tenants(), |tenant| Selector::new([tenant]));
        let of_tenant = |mut tool: CatalogTool| {
            tool.tenant = tenant.map(str::to_owned);
            Arc::new(tool)
        };
        let with_tool = |field: &Arc<RootField>| {
            let adapt = |field| Box::new(FieldTool { service: Arc::clone(service), field }) as _;
            let tool = overrides.of(field).into_catalog_tool(
                source,
                &tenants,
                Arc::clone(field),
                None,
                adapt,
            );
            field.judge_by(tool.replies());
            (field.tool.clone(), (Arc::clone(field), of_tenant(tool)))
        };
        let fields = Arc::new(roots.iter().map(with_tool).collect());
        let composites = [Effect::Read, Effect::Write]
            .map(|effect| of_tenant(composite::tool(service, &fields, effect, &tenants)));
        let by_coordinate = roots
            .into_iter()
            .map(|it| (RootField::coordinate(it.operation, &it.definition.name), it))
            .collect();
        Ok((Self { schema, fields, composites, by_coordinate }, skipped))
    }

    pub(super) fn tools(&self) -> Vec<Arc<CatalogTool>> {
        self.fields.values().map(|(_, tool)| tool).chain(&self.composites).cloned().collect()
    }

    /// The root field with this name, if it is a tool.
    pub(super) fn field(&self, operation: OperationType, name: &str) -> Option<&Arc<RootField>> {
        self.by_coordinate.get(&RootField::coordinate(operation, name))
    }
}

/// Subscriptions are left out with no word, since no call could be one.
fn root_fields(source: &str, schema: &Arc<Schema>) -> (Vec<Arc<RootField>>, Vec<SkippedOperation>) {
    let (mut found, mut skipped) = (Vec::new(), Vec::new());
    for operation in [OperationType::Query, OperationType::Mutation] {
        let Some(root) = schema.root_operation(operation) else { continue };
        let introspecting =
            INTROSPECTING.iter().filter_map(|name| schema.type_field(root, name).ok());
        for definition in fields_of(schema, root).chain(introspecting.map(|it| &it.node)) {
            let ty = definition.ty.inner_named_type();
            let reason = if is_root(schema, ty) {
                "it leads back to the root fields, each of which is a tool of its own".to_owned()
            } else if !schema.types.contains_key(ty) {
                format!("the schema does not define {ty}; give the whole schema, in one file")
            } else {
                found.push((operation, definition));
                continue;
            };
            let path = RootField::coordinate(operation, &definition.name);
            skipped.push(SkippedOperation {
                source: source.to_owned(),
                method: METHOD.to_owned(),
                path,
                reason,
            });
        }
    }

    let names = names(source, found.iter().map(|(operation, it)| (*operation, it.name.as_str())));
    let fields = found.into_iter().zip(names).map(|((operation, definition), name)| {
        Arc::new(RootField::new(Arc::clone(schema), operation, definition.clone(), name))
    });
    (fields.collect(), skipped)
}

/// The name of each field's tool. Where two would have one name, neither gets it, so that a rule which was meant for one
/// cannot reach the other.
fn names<'a>(source: &str, fields: impl Iterator<Item = (OperationType, &'a str)>) -> Vec<String> {
    let candidates = |(operation, name): (OperationType, &str)| {
        let [usual, _] = tool_names(source, name);
        let [qualified, hashed] = tool_names(source, &format!("{operation} {name}"));
        [
            if INTROSPECTING.contains(&name) { format!("{source}{name}") } else { usual },
            qualified,
            hashed,
        ]
    };
    let candidates: Vec<_> = fields.map(candidates).collect();
    let mut uses = HashMap::<_, usize>::new();
    candidates.iter().flatten().for_each(|name| *uses.entry(name).or_default() += 1);
    let best = |all @ [.., hashed]: &[String; 3]| {
        all.iter().find(|it| uses[it] == 1).unwrap_or(hashed).clone()
    };
    candidates.iter().map(best).collect()
}

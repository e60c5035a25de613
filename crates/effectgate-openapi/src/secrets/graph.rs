//! Which schemas lie inside which, in a description's replies.
//!
//! Each schema is read once, however often it is used. The search then goes upward from the few
//! secret fields, since going down from each of thousands of operations would read most schemas each time.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::document::{Document, Node, NodeId};

/// The most links that are followed upward, for one description.
const MAX_WORK: usize = 50_000_000;

/// A field's exact places are given up beyond this many links, this many places, or this depth.
const MAX_EXACT_WORK: usize = 2000;
const MAX_EXACT_PLACES: usize = 8;
const MAX_EXACT_DEPTH: usize = 32;

/// The most lists and maps between a field and the nearest name above it.
const MAX_UNNAMED_STEPS: usize = 3;

/// A longer name is taken for any name, which keeps paths short.
const MAX_NAME_BYTES: usize = 200;

/// One step down into a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Segment<'d> {
    Member(&'d str),
    AnyMember,
    Item,
}

/// Where a field lies in a reply.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FieldPath<'d> {
    /// The steps start anywhere, and not only at the root.
    pub(super) at_any_depth: bool,
    pub(super) steps: Vec<Segment<'d>>,
}

/// Places, each with the operations whose replies have it.
type FieldPaths<'d> = BTreeMap<FieldPath<'d>, BTreeSet<usize>>;

/// A named member of a schema.
pub(super) struct Property<'d> {
    pub(super) name: &'d str,
    pub(super) schema: Node<'d>,
    /// The schema that declares it.
    pub(super) owner: Node<'d>,
    /// What a reference or a property calls the owner.
    pub(super) owner_name: &'d str,
    vertex: usize,
}

pub(super) struct Graph<'d> {
    document: &'d Document<'d>,
    vertices: Vec<Vertex<'d>>,
    by_node: HashMap<NodeId, usize>,
    work_left: Cell<usize>,
}

struct Vertex<'d> {
    schema: Node<'d>,
    name: &'d str,
    /// The schemas that contain it, each with the step between them, if they describe different values.
    parents: Vec<(usize, Option<Segment<'d>>)>,
    /// The operations whose whole reply it describes.
    operations: Vec<usize>,
}

impl<'d> Graph<'d> {
    pub(super) fn new(document: &'d Document<'d>) -> Self {
        let work_left = Cell::new(MAX_WORK);
        Self { document, vertices: Vec::new(), by_node: HashMap::new(), work_left }
    }

    /// Adds a reply's schema, and all inside it that is new.
    pub(super) fn add_reply(&mut self, operation: usize, schema: Node<'d>) {
        let mut next = self.vertices.len();
        let root = self.vertex(schema, "");
        self.vertices[root].operations.push(operation);
        while let Some(&Vertex { schema, name, .. }) = self.vertices.get(next) {
            for (child, name, step) in children(self.document, schema, name) {
                let child = self.vertex(child, name);
                self.vertices[child].parents.push((next, step));
            }
            next += 1;
        }
    }

    pub(super) fn properties(&self) -> impl Iterator<Item = Property<'d>> {
        self.vertices.iter().enumerate().flat_map(|(vertex, it)| {
            let (owner, owner_name) = (it.schema, it.name);
            let members = owner.get("properties").members();
            members
                .filter(|(name, _)| name.len() <= MAX_NAME_BYTES)
                .map(move |(name, schema)| Property { name, schema, owner, owner_name, vertex })
        })
    }

    /// Adds where `properties` lie to `places`. It gives none if it has stopped early, at `max_places` or
    /// at the limit on its work. A name that `is_telling` needs no name above it to be told from others.
    pub(super) fn locate(
        &self,
        properties: &[Property<'d>],
        is_telling: impl Fn(&str) -> bool,
        places: &mut FieldPaths<'d>,
        max_places: usize,
    ) -> Option<()> {
        // The last steps to fields that lie in too many places, and the schemas where those steps start.
        let mut endings = BTreeMap::<Vec<Segment<'d>>, Vec<usize>>::new();
        for &Property { name, vertex, .. } in properties {
            let (mut exact, mut work) = (FieldPaths::new(), MAX_EXACT_WORK);
            let is_exact = self.climb(vertex, &[Segment::Member(name)], 0, &mut work, &mut exact);
            self.spend(MAX_EXACT_WORK - work)?;
            match is_exact {
                Some(()) => exact.into_iter().for_each(|(place, operations)| {
                    places.entry(place).or_default().extend(operations);
                }),
                None if is_telling(name) => {
                    endings.entry(vec![Segment::Member(name)]).or_default().push(vertex);
                }
                None => self.climb_to_names(vertex, name, places, &mut endings)?,
            }
            (places.len() + endings.len() <= max_places).then_some(())?;
        }
        for (steps, starts) in endings {
            places.insert(FieldPath { at_any_depth: true, steps }, self.operations_above(starts)?);
        }
        Some(())
    }

    fn vertex(&mut self, schema: Node<'d>, name: &'d str) -> usize {
        *self.by_node.entry(schema.id()).or_insert_with(|| {
            let vertex = Vertex { schema, name, parents: Vec::new(), operations: Vec::new() };
            self.vertices.push(vertex);
            self.vertices.len() - 1
        })
    }

    /// Finds every way from a reply down to `vertex`, unless there are too many, as in a cycle.
    fn climb(
        &self,
        vertex: usize,
        below: &[Segment<'d>],
        depth: usize,
        work: &mut usize,
        places: &mut FieldPaths<'d>,
    ) -> Option<()> {
        let Vertex { parents, operations, .. } = &self.vertices[vertex];
        *work = work.checked_sub(1 + operations.len())?;
        self.note_replies(vertex, below, places);
        (depth < MAX_EXACT_DEPTH && places.len() <= MAX_EXACT_PLACES).then_some(())?;
        parents.iter().try_for_each(|(parent, step)| {
            self.climb(*parent, &[step.as_slice(), below].concat(), depth + 1, work, places)
        })
    }

    /// Climbs from the field `name` only as far as the nearest names above it.
    fn climb_to_names(
        &self,
        vertex: usize,
        name: &'d str,
        places: &mut FieldPaths<'d>,
        endings: &mut BTreeMap<Vec<Segment<'d>>, Vec<usize>>,
    ) -> Option<()> {
        let (mut open, mut seen) = (vec![(vertex, vec![Segment::Member(name)])], HashSet::new());
        while let Some((vertex, below)) = open.pop() {
            let Vertex { parents, operations, .. } = &self.vertices[vertex];
            // Each of these links costs an allocation, and may be kept.
            self.spend(50 * parents.len() + 10 * operations.len())?;
            self.note_replies(vertex, &below, places);
            for &(parent, step) in parents {
                let steps = [step.as_slice(), &below].concat();
                if matches!(step, Some(Segment::Member(_))) || steps.len() > 1 + MAX_UNNAMED_STEPS {
                    endings.entry(steps).or_default().push(parent);
                } else if seen.insert((parent, steps.clone())) {
                    open.push((parent, steps));
                }
            }
        }
        Some(())
    }

    fn note_replies(&self, vertex: usize, steps: &[Segment<'d>], places: &mut FieldPaths<'d>) {
        let operations = &self.vertices[vertex].operations;
        if !operations.is_empty() {
            let place = FieldPath { at_any_depth: false, steps: steps.to_vec() };
            places.entry(place).or_default().extend(operations);
        }
    }

    /// The operations whose replies contain any of these schemas.
    fn operations_above(&self, mut open: Vec<usize>) -> Option<BTreeSet<usize>> {
        self.spend(self.vertices.len() / 64)?;
        let (mut seen, mut found) = (vec![false; self.vertices.len()], Vec::new());
        while let Some(vertex) = open.pop() {
            if !std::mem::replace(&mut seen[vertex], true) {
                let Vertex { parents, operations, .. } = &self.vertices[vertex];
                self.spend(parents.len() + 10 * operations.len())?;
                found.extend_from_slice(operations);
                open.extend(parents.iter().map(|(parent, _)| parent));
            }
        }
        Some(found.into_iter().collect())
    }

    fn spend(&self, work: usize) -> Option<()> {
        self.work_left.get().checked_sub(work).map(|left| self.work_left.set(left))
    }
}

/// The schemas directly inside `schema`, which is called `name`, each with its own name and the step to it.
fn children<'d>(
    document: &'d Document<'d>,
    schema: Node<'d>,
    name: &'d str,
) -> Vec<(Node<'d>, &'d str, Option<Segment<'d>>)> {
    let mut children = Vec::new();
    for (keyword, value) in schema.members() {
        let one_or_many = || value.items().chain([value]);
        match keyword {
            "$ref" if value.as_str().is_some() => {
                let name = value.text().rsplit('/').next().unwrap_or_default();
                let name = name.trim_end_matches(".yaml").trim_end_matches(".yml");
                let name = name.trim_end_matches(".json");
                children.extend(document.target(value).ok().map(|it| (it, name, None)));
            }
            "allOf" | "anyOf" | "oneOf" | "then" | "else" => {
                children.extend(one_or_many().map(|it| (it, name, None)));
            }
            "items" | "prefixItems" => {
                children.extend(one_or_many().map(|it| (it, name, Some(Segment::Item))));
            }
            "additionalProperties" => children.push((value, name, Some(Segment::AnyMember))),
            "patternProperties" => {
                children
                    .extend(value.members().map(|(_, it)| (it, name, Some(Segment::AnyMember))));
            }
            "properties" => children.extend(value.members().map(|(name, it)| match name.len() {
                ..=MAX_NAME_BYTES => (it, name, Some(Segment::Member(name))),
                _ => (it, "", Some(Segment::AnyMember)),
            })),
            _ => {}
        }
    }
    children.retain(|(child, ..)| child.is_object());
    children
}

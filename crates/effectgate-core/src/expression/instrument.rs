//! Rewriting an expression so that it counts its own steps, since the interpreter has no limit.
//!
//! Outside loops, only work on large values costs much. So each operand that the interpreter may
//! scan or copy first passes through one of the [`metered`](super::metered) functions, which pays
//! for that or fails. A loop pays for all its rounds before the first. The loops that `map` and
//! `filter` expand to keep their shape, by which the interpreter knows to append in place.

use std::mem;

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, ListExpr, LiteralValue, operators as op,
};

use super::children;
use super::metered::{
    CONTAINS, DISTINCT, EQUALS, KEEP, KEY, MATCHES, OPERANDS, OPTIONAL, RANGE, READ, TEXT,
};

/// The variable in which a macro builds its result. An expression cannot name it.
const ACCUMULATOR: &str = "@result";

/// `tree`, which gives the same values, and counts its steps.
pub(super) fn metered(tree: &IdedExpr) -> IdedExpr {
    let mut metered = tree.clone();
    Rewriter { has_optionals: has_optionals(tree) }.visit(&mut metered);
    metered
}

struct Rewriter {
    /// Selecting from an optional copies what is selected.
    has_optionals: bool,
}

impl Rewriter {
    fn visit(&self, node: &mut IdedExpr) {
        match &mut node.expr {
            Expr::Call(call) => {
                operands(call).for_each(|operand| self.visit(operand));
                *node = self.call(mem::take(call));
            }
            Expr::Select(select) => {
                self.visit(&mut select.operand);
                self.select_from(&mut select.operand);
            }
            Expr::List(list) => list.elements.iter_mut().for_each(|it| self.element(it)),
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.element(&mut entry.key);
                        self.element(&mut entry.value);
                    }
                }
            }
            Expr::Comprehension(each) => {
                let ComprehensionExpr {
                    iter_range, accu_init, loop_cond, loop_step, result, ..
                } = &mut **each;
                for part in [&mut *iter_range, accu_init, loop_cond, loop_step, result] {
                    self.visit(part);
                }
                pay(READ, accu_init);
                pay(READ, result);
                let nodes = int(size(loop_cond) + size(loop_step));
                *iter_range = global(RANGE, vec![mem::take(iter_range), nodes]);
            }
            // No struct type is declared, so the interpreter refuses one before it looks inside.
            Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
        }
    }

    /// `node` is stored in a list or a map, which a loop may pile up.
    fn element(&self, node: &mut IdedExpr) {
        self.visit(node);
        pay(KEEP, node);
    }

    fn select_from(&self, operand: &mut IdedExpr) {
        if self.has_optionals && !is_type_name(operand) {
            pay(OPTIONAL, operand);
        }
    }

    fn call(&self, mut call: CallExpr) -> IdedExpr {
        let is_member = call.target.is_some();
        match (call.func_name.as_str(), call.args.as_mut_slice()) {
            (op::CONDITIONAL | op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, _)
            | (op::NOT_STRICTLY_FALSE | "type" | "dyn", _)
            | ("hasValue" | "value" | "or" | "orValue", _) => {}
            (op::EQUALS | op::NOT_EQUALS, [_, IdedExpr { expr: Expr::Literal(_), .. }]) => {}
            (op::EQUALS, _) => return global(EQUALS, call.args),
            (op::NOT_EQUALS, _) => return global(op::LOGICAL_NOT, vec![global(EQUALS, call.args)]),
            (op::IN, _) => return global(CONTAINS, call.args),
            (op::INDEX, [container, key]) => {
                self.select_from(container);
                *key = global(KEY, vec![mem::take(key)]);
            }
            (op::OPT_INDEX | op::OPT_SELECT, [_, key]) => {
                *key = global(KEY, vec![mem::take(key)]);
                return global(READ, vec![node(Expr::Call(call))]);
            }
            ("size", _) => operands(&mut call).for_each(|it| pay(TEXT, it)),
            ("startsWith" | "endsWith", arguments) => {
                arguments.iter_mut().for_each(|it| pay(READ, it));
            }
            (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS | "contains", _) => {
                operands(&mut call).for_each(|it| pay(READ, it));
            }
            ("distinct", []) if is_member => return global(DISTINCT, take_operands(&mut call)),
            ("matches", arguments) if arguments.len() + usize::from(is_member) == 2 => {
                return global(MATCHES, take_operands(&mut call));
            }
            (name, _) if super::metered::is_superlinear(name) => return priced(call),
            // Any other function takes time, and gives a value, in proportion to its operands.
            _ => operands(&mut call).for_each(|it| pay(KEEP, it)),
        }
        node(Expr::Call(call))
    }
}

/// `call`, on operands that are first put in a list, so that they can be priced together.
fn priced(mut call: CallExpr) -> IdedExpr {
    let mut values = Vec::new();
    for (index, operand) in operands(&mut call).enumerate() {
        let place = global(op::INDEX, vec![node(Expr::Ident(OPERANDS.into())), int(index)]);
        values.push(global(KEEP, vec![mem::replace(operand, place)]));
    }
    let name = node(Expr::Literal(LiteralValue::String(call.func_name.clone().into())));
    // A loop of no rounds is how CEL binds a variable.
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::default())),
        accu_var: OPERANDS.into(),
        accu_init: global(OPERANDS, vec![node(Expr::List(ListExpr::new(values))), name]),
        result: node(Expr::Call(call)),
        ..ComprehensionExpr::default()
    })))
}

/// Has `operand` pass through `meter`, unless its size is known to be small or paid for.
fn pay(meter: &str, operand: &mut IdedExpr) {
    match &operand.expr {
        Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => {}
        Expr::Ident(name) if name == ACCUMULATOR => {}
        _ => *operand = global(meter, vec![mem::take(operand)]),
    }
}

/// The values that `call` is given, which leaves out the `math` of `math.abs(n)`.
fn operands(call: &mut CallExpr) -> impl Iterator<Item = &mut IdedExpr> {
    let is_namespace = |target: &IdedExpr| match &target.expr {
        Expr::Ident(name) => matches!(
            (name.as_str(), call.func_name.as_str()),
            ("math", _)
                | ("optional", "none" | "of" | "ofNonZeroValue")
                | ("lists", "range")
                | ("strings", "quote")
        ),
        _ => false,
    };
    let target = call.target.as_deref_mut().filter(|target| !is_namespace(target));
    target.into_iter().chain(&mut call.args)
}

fn take_operands(call: &mut CallExpr) -> Vec<IdedExpr> {
    call.target.take().map(|target| *target).into_iter().chain(call.args.drain(..)).collect()
}

/// Whether `node` begins a name such as `google.protobuf.Timestamp`, which must stay in one piece.
fn is_type_name(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Ident(name) => name == "google",
        Expr::Select(select) => is_type_name(&select.operand),
        _ => false,
    }
}

fn has_optionals(node: &IdedExpr) -> bool {
    let makers = [op::OPT_INDEX, op::OPT_SELECT, "of", "ofNonZeroValue"];
    matches!(&node.expr, Expr::Call(call) if makers.contains(&call.func_name.as_str()))
        || children(node).into_iter().any(has_optionals)
}

/// The nodes that one evaluation of `node` may visit, apart from the rounds of its loops. A literal
/// counts for as many as pay for keeping a copy of it.
fn size(node: &IdedExpr) -> usize {
    match &node.expr {
        Expr::Comprehension(each) => {
            4 + size(&each.iter_range) + size(&each.accu_init) + size(&each.result)
        }
        Expr::Literal(LiteralValue::String(text)) => 2 + text.len() / 16,
        Expr::Literal(LiteralValue::Bytes(bytes)) => 2 + bytes.inner().len() / 16,
        Expr::Map(_) => 16 + children(node).into_iter().map(size).sum::<usize>(),
        _ => 1 + children(node).into_iter().map(size).sum::<usize>(),
    }
}

fn global(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args }))
}

fn int(number: usize) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Int((number as i64).into())))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

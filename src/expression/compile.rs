//! Parses an expression, refuses names that cannot work, and puts the meter into it.

use std::mem::take;
use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::operators::{
    ADD, CONDITIONAL, DIVIDE, EQUALS, IN, INDEX, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, MULTIPLY,
    NOT_EQUALS, NOT_STRICTLY_FALSE, OPT_INDEX, OPT_SELECT, SUBSTRACT,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr};
use indexmap::IndexSet;

use super::functions::{Compiled, ENVIRONMENT, FROM_END, LIBRARY, LOOP, OR_NULL, OWN, WEIGH};
use super::macros::{self, call, integer, variable};
use super::meter::BYTES_PER_UNIT;
use super::shape::Shape;
use super::span::OWN_FIELDS;
use crate::config::{EvalDuration, suggest};
use crate::query::Pattern;

const LONGEST: usize = 8 << 10;
/// The interpreter recurses once a level, with 35 KiB of a worker's 2 MiB stack in a debug build.
pub(super) const DEEPEST: usize = 40;
/// The parser recurses many times a level, and once a link of a chain such as `a + b + c`.
const PARSER_STACK: usize = 128 << 20;
const OPERATIONS_PER_UNIT: usize = 8;

/// What an expression needs from its context.
#[derive(Debug, Clone, Default)]
pub(super) struct Uses {
    pub variables: Vec<String>,
    pub root: bool,
    pub spans: bool,
    /// Whether it can reach a span other than the root.
    pub tree: bool,
    pub known: bool,
    pub patterns: Vec<(String, Compiled)>,
    pub keys: Option<Vec<String>>,
}

/// The variable that `known(name)` becomes.
pub(super) fn known_variable(name: &str) -> String {
    format!("@known_{name}")
}

pub(super) fn compile(source: &str) -> Result<(IdedExpr, Uses), String> {
    if source.len() > LONGEST {
        return Err(format!("an expression can be at most {} KiB", LONGEST >> 10));
    }
    let failed = || "the expression could not be parsed".to_owned();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK);
        let parsing = thread.spawn_scoped(scope, || parse_and_check(source));
        parsing.map_err(|error| format!("{}: {error}", failed()))?.join().map_err(|_| failed())?
    })
}

fn parse_and_check(source: &str) -> Result<(IdedExpr, Uses), String> {
    let parser = ENVIRONMENT.parser().max_recursion_depth(DEEPEST as u16);
    let mut tree = parser.parse(source).map_err(|errors| {
        let first = errors.errors.first().map(ToString::to_string).unwrap_or_default();
        format!("not a CEL expression, at {}", first.trim_start_matches("ERROR: <input>:"))
    })?;
    let mut compiler = Compiler::default();
    compiler.uses.keys = written_keys(&tree);
    compiler.visit(&mut tree)?;
    Ok((tree, compiler.uses))
}

/// The keys of the map that `tree` ends in, also inside `cel.bind` or in the branches of a condition.
fn written_keys(tree: &IdedExpr) -> Option<Vec<String>> {
    match &tree.expr {
        Expr::Map(map) => {
            let keys = map.entries.iter().map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => written_text(&entry.key).map(str::to_owned),
                EntryExpr::StructField(_) => None,
            });
            keys.collect()
        }
        Expr::Comprehension(binding) => written_keys(&binding.result),
        Expr::Call(choice) if choice.func_name == CONDITIONAL => {
            let gives_result =
                |branch: &&IdedExpr| !matches!(branch.expr, Expr::Literal(LiteralValue::Null));
            let branches = choice.args[1..].iter().filter(gives_result).map(written_keys);
            let keys: IndexSet<_> =
                branches.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
            (!keys.is_empty()).then(|| keys.into_iter().collect())
        }
        _ => None,
    }
}

/// `duration("1m30s")` as seconds, which is what every duration here is.
fn seconds(call: &CallExpr) -> Result<IdedExpr, String> {
    let written = call.args.first().filter(|_| call.args.len() == 1 && call.target.is_none());
    let written = written.and_then(written_text).ok_or("write a duration as `duration(\"2s\")`")?;
    let EvalDuration(duration) = written.to_owned().try_into()?;
    Ok(macros::literal(LiteralValue::Double(duration.as_secs_f64().into())))
}

fn written_text(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

#[derive(Default)]
struct Compiler {
    uses: Uses,
    /// The variables of the loops around the current node, innermost last.
    bound: Vec<(String, Shape)>,
    depth: usize,
    /// Operations so far. Building an item of a list or map counts as a whole unit of them.
    operations: usize,
}

impl Compiler {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<Shape, String> {
        self.operations += 1;
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err("the expression is nested or chained too deeply".to_owned());
        }
        let shape = match &mut node.expr {
            Expr::Literal(_) => Shape::Other,
            Expr::Ident(name) => self.identifier(name),
            Expr::Select(select) => self.select(select)?,
            Expr::Call(test) if test.func_name == "known" => {
                *node = self.known(test)?;
                Shape::Other
            }
            Expr::Call(length) if length.func_name == "duration" => {
                *node = seconds(length)?;
                Shape::Other
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(looped) => self.comprehension(looped)?,
            Expr::List(list) => {
                self.operations += list.elements.len() * OPERATIONS_PER_UNIT;
                let shapes = list.elements.iter_mut().map(|element| self.weighed(element));
                let shapes = shapes.collect::<Result<Vec<_>, _>>()?;
                if shapes == [Shape::Span] { Shape::Spans } else { Shape::Other }
            }
            Expr::Map(map) => {
                self.operations += map.entries.len() * OPERATIONS_PER_UNIT;
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.weighed(&mut entry.key)?;
                        self.weighed(&mut entry.value)?;
                    }
                }
                Shape::Other
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("there are no message types; write a map as `{\"key\": value}`".into());
            }
        };
        self.depth -= 1;
        Ok(shape)
    }

    /// Visits a node whose whole value may be read or copied.
    fn weighed(&mut self, node: &mut IdedExpr) -> Result<Shape, String> {
        let is_paid_for = match &node.expr {
            Expr::Literal(LiteralValue::String(text)) => text.inner().len() < BYTES_PER_UNIT,
            Expr::Literal(LiteralValue::Bytes(_)) => false,
            Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => true,
            // A loop adds to its result in place only while that stands bare.
            Expr::Ident(name) => name.starts_with('@'),
            // The operands of these were weighed, and the result is no larger.
            Expr::Call(call) => !is_free(&call.func_name) && call.func_name.starts_with('_'),
            _ => false,
        };
        if is_paid_for {
            return self.visit(node);
        }
        let shape = self.visit_under_meter(node)?;
        *node = call(WEIGH, [take(node)]);
        Ok(shape)
    }

    /// Visits a node that the caller will wrap in a call of the meter, which is a level too.
    fn visit_under_meter(&mut self, node: &mut IdedExpr) -> Result<Shape, String> {
        self.depth += 1;
        let shape = self.visit(node);
        self.depth -= 1;
        shape
    }

    fn identifier(&mut self, name: &str) -> Shape {
        if let Some((_, shape)) = self.bound.iter().rfind(|(bound, _)| bound == name) {
            return *shape;
        }
        match name {
            "root" => {
                (self.uses.root, self.uses.tree) = (true, true);
                return Shape::Span;
            }
            "spans" => {
                (self.uses.spans, self.uses.tree) = (true, true);
                return Shape::Spans;
            }
            _ if name.starts_with('@') || ENVIRONMENT.types().find_type(name).is_some() => {}
            _ if self.uses.variables.iter().any(|used| used == name) => {}
            _ => self.uses.variables.push(name.to_owned()),
        }
        Shape::Other
    }

    fn known(&mut self, test: &CallExpr) -> Result<IdedExpr, String> {
        if let [IdedExpr { expr: Expr::Ident(name), .. }] = &test.args[..]
            && self.identifier(name) == Shape::Other
            && self.uses.variables.contains(name)
        {
            self.uses.known = true;
            return Ok(variable(&known_variable(name)));
        }
        Err("`known` takes a variable, as in `known(expected_output)`; for a key use `has`".into())
    }

    fn select(&mut self, select: &mut SelectExpr) -> Result<Shape, String> {
        let (field, read_tree) = (select.field.as_str(), self.uses.tree);
        let shape = self.visit(&mut select.operand)?.field(field)?;
        // `root.name` can be read in a partial trace too, but a case's field may only seem absent there.
        if matches!(select.operand.expr, Expr::Ident(_))
            && !matches!(shape, Shape::Span | Shape::Spans)
            && (!select.test || OWN_FIELDS.contains(&field))
        {
            self.uses.tree = read_tree;
        }
        Ok(shape)
    }

    /// Whether `node` is a path into a variable, where `attributes` is a key like any other.
    fn is_in_variable(&self, node: &IdedExpr) -> bool {
        match &node.expr {
            Expr::Select(select) => self.is_in_variable(&select.operand),
            Expr::Call(index) if index.func_name == INDEX => self.is_in_variable(&index.args[0]),
            Expr::Ident(name) => {
                !matches!(name.as_str(), "root" | "spans")
                    && self.bound.iter().all(|(bound, _)| bound != name)
            }
            _ => false,
        }
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<Shape, String> {
        if call.func_name.starts_with(char::is_alphabetic) {
            self.resolve(call)?;
        }
        if call.func_name == INDEX
            && let Expr::Literal(LiteralValue::Int(index)) = &call.args[1].expr
            && let index @ ..0 = *index.inner()
        {
            call.func_name = FROM_END.to_owned();
            call.args[1] = integer(index.saturating_neg());
        }
        let name = call.func_name.as_str();
        // The left operand decides, and the interpreter's own maps equal only each other.
        if matches!(name, EQUALS | NOT_EQUALS) && is_attributes(&call.args[1]) {
            call.args.swap(0, 1);
        }
        let target = call.target.as_deref_mut().filter(|target| namespace(target).is_none());
        let mut shapes = Vec::new();
        for (at, operand) in target.into_iter().chain(&mut call.args).enumerate() {
            let is_compared = matches!((name, at), (EQUALS | NOT_EQUALS, _) | (IN, 0));
            if is_compared && !self.is_in_variable(operand) {
                let_attribute_be_null(operand);
            }
            let is_only_passed_on = is_free(name) && !matches!((name, at), (INDEX, 1));
            shapes.push(if is_only_passed_on {
                self.visit(operand)
            } else {
                self.weighed(operand)
            }?);
        }
        check_written_words(call, &shapes)?;
        if matches!(name, ADD | SUBSTRACT | MULTIPLY | DIVIDE) && !is_result_so_far(&call.args[0]) {
            call.func_name = format!("@{name}");
            return Ok(Shape::Other);
        }
        Ok(match (name, &shapes[..]) {
            (INDEX | FROM_END, [Shape::Spans, _]) => Shape::Span,
            // The steps of `filter`, `find` and `first`.
            (CONDITIONAL, [_, shape, _]) if is_result_so_far(&call.args[2]) => *shape,
            (ADD, [_, Shape::Spans]) if is_result_so_far(&call.args[0]) => Shape::Spans,
            _ => Shape::Other,
        })
    }

    /// Checks that a named function exists, and points a call of one of ours at it.
    fn resolve(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let name = match call.target.as_deref().and_then(namespace) {
            Some(namespace) => format!("{namespace}.{}", call.func_name),
            None => call.func_name.clone(),
        };
        let count = call.args.len();
        let is_method = call.target.is_some() && !name.contains('.');
        let arity = count + usize::from(is_method);
        let declared = ENVIRONMENT.function(&name).filter(|_| LIBRARY.contains(&name.as_str()));
        if declared.into_iter().flat_map(|function| function.overloads()).any(|overload| {
            overload.is_member_function() == is_method && overload.arg_types().len() == arity
        }) {
            return Ok(());
        }
        if !OWN.iter().any(|&(own, takes, _)| (own, takes) == (&name, arity)) {
            let loops =
                macros::NAMES.iter().chain(&["all", "exists", "exists_one", "filter", "map"]);
            let mut known =
                LIBRARY.iter().chain(OWN.iter().map(|(own, ..)| own)).chain(loops.clone());
            return Err(match &name {
                _ if loops.clone().any(|known| *known == name) => {
                    format!("write `list.{name}(item, ...)`")
                }
                _ if known.clone().any(|known| *known == name) => {
                    let form = if is_method { "a method" } else { "a function" };
                    format!("`{name}` cannot be called as {form} with {count} arguments")
                }
                // What `math.greatest` and `math.least` have been expanded to.
                _ if let Some(extreme) = name.strip_prefix("math.@") => {
                    format!("there is no such function; write `[a, b].{extreme}()`")
                }
                _ if name == "len" => "unknown function `len`; did you mean `size`?".to_owned(),
                _ => format!("unknown function `{name}`; {}", suggest(&name, &mut known)),
            });
        }
        call.args.splice(..0, call.target.take().map(|target| *target));
        call.func_name = format!("@{name}");
        if name == "matches" {
            let source =
                written_text(&call.args[1]).ok_or("write the pattern of `matches` in quotes")?;
            let name = format!("@pattern{}", self.uses.patterns.len());
            let pattern = Compiled(Arc::new(Pattern::try_from(source.to_owned())?));
            call.args[1] = variable(&name);
            self.uses.patterns.push((name, pattern));
        }
        Ok(())
    }

    fn comprehension(&mut self, looped: &mut ComprehensionExpr) -> Result<Shape, String> {
        let range = self.visit_under_meter(&mut looped.iter_range)?;
        let initial = self.weighed(&mut looped.accu_init)?;
        let item = if range == Shape::Spans { Shape::Span } else { Shape::Other };
        self.bound.extend([(looped.accu_var.clone(), initial), (looped.iter_var.clone(), item)]);
        let before = self.operations;
        self.visit(&mut looped.loop_cond)?;
        let step = self.visit(&mut looped.loop_step)?;
        let each = 1 + (self.operations - before) / OPERATIONS_PER_UNIT;
        looped.iter_range = call(LOOP, [take(&mut looped.iter_range), integer(each as i64)]);
        self.bound.pop();
        let is_loop = is_result_so_far(&looped.result);
        let result = self.weighed(&mut looped.result)?;
        self.bound.pop();
        Ok(if is_loop { step } else { result })
    }
}

/// Checks the texts that are compared with a field of a span, or that name one.
fn check_written_words(call: &CallExpr, shapes: &[Shape]) -> Result<(), String> {
    let ([left, right], &[left_shape, right_shape]) = (&call.args[..], shapes) else {
        return Ok(());
    };
    let compare =
        |shape: Shape, other| written_text(other).map_or(Ok(()), |it| shape.can_equal(it));
    match (call.func_name.as_str(), &right.expr) {
        (EQUALS | NOT_EQUALS, _) => compare(left_shape, right).and(compare(right_shape, left)),
        (IN, Expr::List(list)) => list.elements.iter().try_for_each(|it| compare(left_shape, it)),
        (INDEX | OPT_INDEX | OPT_SELECT, _) => {
            written_text(right).map_or(Ok(()), |field| left_shape.field(field).map(drop))
        }
        _ => Ok(()),
    }
}

/// Whether this operator takes no longer on a larger operand.
fn is_free(operator: &str) -> bool {
    matches!(
        operator,
        CONDITIONAL | LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE | INDEX
    )
}

fn is_attributes(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Select(of) if matches!(of.field.as_str(), "attributes" | "resource"))
}

fn is_result_so_far(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == macros::SO_FAR)
}

fn namespace(target: &IdedExpr) -> Option<&str> {
    match &target.expr {
        Expr::Ident(name) if matches!(name.as_str(), "math" | "optional") => Some(name),
        _ => None,
    }
}

/// In a comparison a missing attribute is `null`, as in a span query. In plain CEL it is an error,
/// which would spoil `spans.count(s, s.attributes["k"] == 1)` in nearly every trace.
fn let_attribute_be_null(operand: &mut IdedExpr) {
    let lookup = match &mut operand.expr {
        Expr::Call(index) if index.func_name == INDEX && is_attributes(&index.args[0]) => {
            take(&mut index.args)
        }
        Expr::Select(select) if !select.test && is_attributes(&select.operand) => {
            let key = LiteralValue::String(take(&mut select.field).into());
            vec![take(&mut *select.operand), macros::literal(key)]
        }
        _ => return,
    };
    *operand = call(OR_NULL, [call(OPT_INDEX, lookup)]);
}

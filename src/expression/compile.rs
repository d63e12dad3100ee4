//! Parses an expression, checks its names, and inserts the calls that meter its cost.

use std::mem::take;
use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::operators::{
    ADD, CONDITIONAL, DIVIDE, EQUALS, IN, INDEX, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, MULTIPLY,
    NOT_EQUALS, NOT_STRICTLY_FALSE, OPT_INDEX, OPT_SELECT, SUBSTRACT,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr};
use indexmap::IndexSet;

use super::functions::{
    CEL_FUNCTIONS, CUSTOM_FUNCTIONS, CompiledPattern, ENVIRONMENT, FROM_END, METER_LOOP,
    METER_VALUE, OR_NULL,
};
use super::macros::{self, call, integer, variable};
use super::meter::BYTES_PER_UNIT;
use super::span::SPAN_FIELDS;
use super::static_type::StaticType;
use crate::config::{EvalDuration, suggest};
use crate::query::Pattern;

const MAX_SOURCE_BYTES: usize = 8 << 10;
/// The interpreter recurses for each level. In a debug build, a level takes 35 KiB of a worker's 2
/// MiB stack.
pub(super) const MAX_DEPTH: usize = 40;
/// The parser recurses many times for each level, and once for each link of a chain such as `a + b
/// + c`, so it runs on a thread with a large stack.
const PARSER_STACK_BYTES: usize = 128 << 20;
const OPERATIONS_PER_UNIT: usize = 8;

/// What an expression needs from its context.
#[derive(Debug, Clone, Default)]
pub(super) struct Uses {
    pub variables: Vec<String>,
    pub root: bool,
    pub spans: bool,
    /// Whether it can reach a span other than the root.
    pub tree: bool,
    /// Whether it calls `known`.
    pub known: bool,
    /// The pattern of each `matches` call, with the name of the variable that replaces it.
    pub patterns: Vec<(String, CompiledPattern)>,
    /// The keys of the result, if that is a map literal.
    pub keys: Option<Vec<String>>,
}

/// The variable that `known(name)` becomes.
pub(super) fn known_variable(name: &str) -> String {
    format!("@known_{name}")
}

pub(super) fn compile(source: &str) -> Result<(IdedExpr, Uses), String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("an expression can be at most {} KiB", MAX_SOURCE_BYTES >> 10));
    }
    let failed = || "the expression could not be parsed".to_owned();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parsing = thread.spawn_scoped(scope, || parse_and_check(source));
        parsing.map_err(|error| format!("{}: {error}", failed()))?.join().map_err(|_| failed())?
    })
}

fn parse_and_check(source: &str) -> Result<(IdedExpr, Uses), String> {
    let parser = ENVIRONMENT.parser().max_recursion_depth(MAX_DEPTH as u16);
    let mut tree = parser.parse(source).map_err(|errors| {
        let first = errors.errors.first().map(ToString::to_string).unwrap_or_default();
        format!("not a CEL expression, at {}", first.trim_start_matches("ERROR: <input>:"))
    })?;
    let mut compiler = Compiler::default();
    compiler.uses.keys = literal_keys(&tree);
    compiler.visit(&mut tree)?;
    Ok((tree, compiler.uses))
}

/// The keys of the map that `tree` ends in, also inside `cel.bind` or in the branches of a condition.
fn literal_keys(tree: &IdedExpr) -> Option<Vec<String>> {
    match &tree.expr {
        Expr::Map(map) => {
            let keys = map.entries.iter().map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => string_literal(&entry.key).map(str::to_owned),
                EntryExpr::StructField(_) => None,
            });
            keys.collect()
        }
        Expr::Comprehension(binding) => literal_keys(&binding.result),
        Expr::Call(choice) if choice.func_name == CONDITIONAL => {
            let gives_result =
                |branch: &&IdedExpr| !matches!(branch.expr, Expr::Literal(LiteralValue::Null));
            let branches = choice.args[1..].iter().filter(gives_result).map(literal_keys);
            let keys: IndexSet<_> =
                branches.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
            (!keys.is_empty()).then(|| keys.into_iter().collect())
        }
        _ => None,
    }
}

/// Replaces `duration("1m30s")` with a number of seconds, the type of all durations in expressions.
fn seconds(call: &CallExpr) -> Result<IdedExpr, String> {
    let written = call.args.first().filter(|_| call.args.len() == 1 && call.target.is_none());
    let written =
        written.and_then(string_literal).ok_or("write a duration as `duration(\"2s\")`")?;
    let EvalDuration(duration) = written.to_owned().try_into()?;
    Ok(macros::literal(LiteralValue::Double(duration.as_secs_f64().into())))
}

fn string_literal(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

#[derive(Default)]
struct Compiler {
    uses: Uses,
    /// The variables of the loops around the current node, innermost last.
    bound: Vec<(String, StaticType)>,
    depth: usize,
    /// The operations counted so far. Building an item of a list or map counts as a whole unit.
    operations: usize,
}

impl Compiler {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<StaticType, String> {
        self.operations += 1;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err("the expression is nested or chained too deeply".to_owned());
        }
        let static_type = match &mut node.expr {
            Expr::Literal(_) => StaticType::Other,
            Expr::Ident(name) => self.identifier(name),
            Expr::Select(select) => self.select(select)?,
            Expr::Call(test) if test.func_name == "known" => {
                *node = self.known(test)?;
                StaticType::Other
            }
            Expr::Call(length) if length.func_name == "duration" => {
                *node = seconds(length)?;
                StaticType::Other
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => {
                self.operations += list.elements.len() * OPERATIONS_PER_UNIT;
                let types = list.elements.iter_mut().map(|element| self.visit_metered(element));
                let types = types.collect::<Result<Vec<_>, _>>()?;
                if types == [StaticType::Span] { StaticType::Spans } else { StaticType::Other }
            }
            Expr::Map(map) => {
                self.operations += map.entries.len() * OPERATIONS_PER_UNIT;
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit_metered(&mut entry.key)?;
                        self.visit_metered(&mut entry.value)?;
                    }
                }
                StaticType::Other
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("there are no message types; write a map as `{\"key\": value}`".into());
            }
        };
        self.depth -= 1;
        Ok(static_type)
    }

    /// Visits a node whose whole value may be read or copied, and makes it charge for its size.
    fn visit_metered(&mut self, node: &mut IdedExpr) -> Result<StaticType, String> {
        let is_charged = match &node.expr {
            Expr::Literal(LiteralValue::String(text)) => text.inner().len() < BYTES_PER_UNIT,
            Expr::Literal(LiteralValue::Bytes(_)) => false,
            Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => true,
            // The interpreter appends to a loop's accumulator in place only if no call wraps it.
            Expr::Ident(name) => name.starts_with('@'),
            // An operator's operands are metered, and its result is no larger than they are.
            Expr::Call(call) => {
                !has_constant_cost(&call.func_name) && call.func_name.starts_with('_')
            }
            _ => false,
        };
        if is_charged {
            return self.visit(node);
        }
        let static_type = self.visit_nested(node)?;
        *node = call(METER_VALUE, [take(node)]);
        Ok(static_type)
    }

    /// Visits a node that the caller will wrap in a metering call, which adds a level of depth.
    fn visit_nested(&mut self, node: &mut IdedExpr) -> Result<StaticType, String> {
        self.depth += 1;
        let static_type = self.visit(node);
        self.depth -= 1;
        static_type
    }

    fn identifier(&mut self, name: &str) -> StaticType {
        if let Some((_, static_type)) = self.bound.iter().rfind(|(bound, _)| bound == name) {
            return *static_type;
        }
        match name {
            "root" => {
                (self.uses.root, self.uses.tree) = (true, true);
                return StaticType::Span;
            }
            "spans" => {
                (self.uses.spans, self.uses.tree) = (true, true);
                return StaticType::Spans;
            }
            _ if name.starts_with('@') || ENVIRONMENT.types().find_type(name).is_some() => {}
            _ if self.uses.variables.iter().any(|used| used == name) => {}
            _ => self.uses.variables.push(name.to_owned()),
        }
        StaticType::Other
    }

    fn known(&mut self, test: &CallExpr) -> Result<IdedExpr, String> {
        if let [IdedExpr { expr: Expr::Ident(name), .. }] = &test.args[..]
            && self.identifier(name) == StaticType::Other
            && self.uses.variables.contains(name)
        {
            self.uses.known = true;
            return Ok(variable(&known_variable(name)));
        }
        Err("`known` takes a variable, as in `known(expected_output)`; for a key use `has`".into())
    }

    fn select(&mut self, select: &mut SelectExpr) -> Result<StaticType, String> {
        let (field, read_tree) = (select.field.as_str(), self.uses.tree);
        let static_type = self.visit(&mut select.operand)?.field(field)?;
        // A span's own field, such as `root.name`, can be read in a partial trace. But `has` on a
        // field of the case needs the whole trace, since the value may be in a missing span.
        if matches!(select.operand.expr, Expr::Ident(_))
            && !matches!(static_type, StaticType::Span | StaticType::Spans)
            && (!select.test || SPAN_FIELDS.contains(&field))
        {
            self.uses.tree = read_tree;
        }
        Ok(static_type)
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

    fn call(&mut self, call: &mut CallExpr) -> Result<StaticType, String> {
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
        // Equality is up to the left operand, and the interpreter's maps equal only each other. So
        // our view of attributes must be on the left.
        if matches!(name, EQUALS | NOT_EQUALS) && is_attributes(&call.args[1]) {
            call.args.swap(0, 1);
        }
        let target = call.target.as_deref_mut().filter(|target| namespace(target).is_none());
        let mut types = Vec::new();
        for (at, operand) in target.into_iter().chain(&mut call.args).enumerate() {
            let is_compared = matches!((name, at), (EQUALS | NOT_EQUALS, _) | (IN, 0));
            if is_compared && !self.is_in_variable(operand) {
                make_missing_attribute_null(operand);
            }
            let is_only_passed_on = has_constant_cost(name) && !matches!((name, at), (INDEX, 1));
            types.push(if is_only_passed_on {
                self.visit(operand)
            } else {
                self.visit_metered(operand)
            }?);
        }
        check_string_literals(call, &types)?;
        if matches!(name, ADD | SUBSTRACT | MULTIPLY | DIVIDE) && !is_accumulator(&call.args[0]) {
            call.func_name = format!("@{name}");
            return Ok(StaticType::Other);
        }
        Ok(match (name, &types[..]) {
            (INDEX | FROM_END, [StaticType::Spans, _]) => StaticType::Span,
            // The steps of `filter`, `find` and `first`.
            (CONDITIONAL, [_, static_type, _]) if is_accumulator(&call.args[2]) => *static_type,
            (ADD, [_, StaticType::Spans]) if is_accumulator(&call.args[0]) => StaticType::Spans,
            _ => StaticType::Other,
        })
    }

    /// Checks that a named function exists, and rewrites a call of a custom one to its internal
    /// name.
    fn resolve(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let name = match call.target.as_deref().and_then(namespace) {
            Some(namespace) => format!("{namespace}.{}", call.func_name),
            None => call.func_name.clone(),
        };
        let count = call.args.len();
        let is_method = call.target.is_some() && !name.contains('.');
        let arity = count + usize::from(is_method);
        let declared =
            ENVIRONMENT.function(&name).filter(|_| CEL_FUNCTIONS.contains(&name.as_str()));
        if declared.into_iter().flat_map(|function| function.overloads()).any(|overload| {
            overload.is_member_function() == is_method && overload.arg_types().len() == arity
        }) {
            return Ok(());
        }
        if !CUSTOM_FUNCTIONS.iter().any(|&(custom, takes, _)| (custom, takes) == (&name, arity)) {
            let loops =
                macros::NAMES.iter().chain(&["all", "exists", "exists_one", "filter", "map"]);
            let mut known = CEL_FUNCTIONS
                .iter()
                .chain(CUSTOM_FUNCTIONS.iter().map(|(custom, ..)| custom))
                .chain(loops.clone());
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
                string_literal(&call.args[1]).ok_or("write the pattern of `matches` in quotes")?;
            let name = format!("@pattern{}", self.uses.patterns.len());
            let pattern = CompiledPattern(Arc::new(Pattern::try_from(source.to_owned())?));
            call.args[1] = variable(&name);
            self.uses.patterns.push((name, pattern));
        }
        Ok(())
    }

    fn comprehension(&mut self, node: &mut ComprehensionExpr) -> Result<StaticType, String> {
        let range = self.visit_nested(&mut node.iter_range)?;
        let initial = self.visit_metered(&mut node.accu_init)?;
        let item = if range == StaticType::Spans { StaticType::Span } else { StaticType::Other };
        self.bound.extend([(node.accu_var.clone(), initial), (node.iter_var.clone(), item)]);
        let before = self.operations;
        self.visit(&mut node.loop_cond)?;
        let step = self.visit(&mut node.loop_step)?;
        let units_per_item = 1 + (self.operations - before) / OPERATIONS_PER_UNIT;
        node.iter_range =
            call(METER_LOOP, [take(&mut node.iter_range), integer(units_per_item as i64)]);
        self.bound.pop();
        let is_loop = is_accumulator(&node.result);
        let result = self.visit_metered(&mut node.result)?;
        self.bound.pop();
        Ok(if is_loop { step } else { result })
    }
}

/// Checks the string literals that are compared with a span's field or that name a field.
fn check_string_literals(call: &CallExpr, types: &[StaticType]) -> Result<(), String> {
    let ([left, right], &[left_type, right_type]) = (&call.args[..], types) else {
        return Ok(());
    };
    let compare = |static_type: StaticType, other| {
        string_literal(other).map_or(Ok(()), |it| static_type.check_can_equal(it))
    };
    match (call.func_name.as_str(), &right.expr) {
        (EQUALS | NOT_EQUALS, _) => compare(left_type, right).and(compare(right_type, left)),
        (IN, Expr::List(list)) => list.elements.iter().try_for_each(|it| compare(left_type, it)),
        (INDEX | OPT_INDEX | OPT_SELECT, _) => {
            string_literal(right).map_or(Ok(()), |field| left_type.field(field).map(drop))
        }
        _ => Ok(()),
    }
}

/// Whether this operator takes no longer on a larger operand.
fn has_constant_cost(operator: &str) -> bool {
    matches!(
        operator,
        CONDITIONAL | LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE | INDEX
    )
}

fn is_attributes(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Select(of) if matches!(of.field.as_str(), "attributes" | "resource"))
}

fn is_accumulator(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == macros::ACCUMULATOR)
}

fn namespace(target: &IdedExpr) -> Option<&str> {
    match &target.expr {
        Expr::Ident(name) if matches!(name.as_str(), "math" | "optional") => Some(name),
        _ => None,
    }
}

/// In a comparison a missing attribute is `null`, as in a span query. In plain CEL it is an error,
/// which would spoil `spans.count(s, s.attributes["k"] == 1)` in nearly every trace.
fn make_missing_attribute_null(operand: &mut IdedExpr) {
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

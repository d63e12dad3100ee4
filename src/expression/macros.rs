//! `any`, `count`, `find` and `first`, which expand to loops as CEL's own `all` does.

use cel::IdedExpr;
use cel::common::ast::operators::{
    ADD, CONDITIONAL, EQUALS, LOGICAL_NOT, LOGICAL_OR, NOT_STRICTLY_FALSE,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue};
use cel::parser::Macro;

pub(super) const NAMES: [&str; 4] = ["any", "count", "find", "first"];
/// The interpreter's name for a loop's accumulator.
pub(super) const ACCUMULATOR: &str = "@result";

pub(super) fn all() -> impl Iterator<Item = Macro> {
    NAMES.into_iter().map(|name| {
        Macro::receiver(name, 2, move |helper, target, arguments| {
            let (Some(test), Some(variable)) = (arguments.pop(), arguments.pop()) else {
                return Ok(None);
            };
            let Expr::Ident(item) = variable.expr else {
                return Err(helper.new_error(variable.id, format!("write `{name}(item, test)`")));
            };
            let looped = expand(name, target.take().unwrap_or_default(), item, test);
            Ok(Some(helper.next_expr(Expr::Comprehension(Box::new(looped)))))
        })
    })
}

fn expand(name: &str, range: IdedExpr, item: String, test: IdedExpr) -> ComprehensionExpr {
    let so_far = || variable(ACCUMULATOR);
    let list = |elements| node(Expr::List(ListExpr::new(elements)));
    let [no, yes] = [false, true].map(|truth| literal(LiteralValue::Boolean(truth.into())));
    let null = || literal(LiteralValue::Null);
    let if_so = |test, then| call(CONDITIONAL, [test, then, so_far()]);
    let (accu_init, loop_cond, loop_step) = match name {
        "any" => {
            let undecided = call(NOT_STRICTLY_FALSE, [call(LOGICAL_NOT, [so_far()])]);
            (no, undecided, call(LOGICAL_OR, [so_far(), test]))
        }
        "count" => (integer(0), yes, if_so(test, call(ADD, [so_far(), integer(1)]))),
        "find" => {
            (list(vec![]), yes, if_so(test, call(ADD, [so_far(), list(vec![variable(&item)])])))
        }
        _ => (null(), call(EQUALS, [so_far(), null()]), if_so(test, variable(&item))),
    };
    ComprehensionExpr {
        iter_range: range,
        iter_var: item,
        iter_var2: None,
        accu_var: ACCUMULATOR.to_owned(),
        accu_init,
        loop_cond,
        loop_step,
        result: so_far(),
    }
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub(super) fn literal(value: LiteralValue) -> IdedExpr {
    node(Expr::Literal(value))
}

pub(super) fn integer(value: i64) -> IdedExpr {
    literal(LiteralValue::Int(value.into()))
}

pub(super) fn variable(name: &str) -> IdedExpr {
    node(Expr::Ident(name.to_owned()))
}

pub(super) fn call(function: &str, arguments: impl Into<Vec<IdedExpr>>) -> IdedExpr {
    node(Expr::Call(CallExpr {
        func_name: function.to_owned(),
        target: None,
        args: arguments.into(),
    }))
}

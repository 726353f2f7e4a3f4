"""Finding the rows with the best whole score."""

from pqdb.query.found import Found, Step
from pqdb.query.request import Request
from pqdb.query.score.formula import Formula
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


def rank(txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
    formula, found = Formula(txn, view, request), Found()
    for number in range(request.queries):
        slots = formula.slots_in(scope, number)
        step = Step("the whole score of every row", 1, len(slots), measured=len(slots) * len(formula.spaces))
        found.add(formula.best(number, slots, request.k + 1), False, [step])
    return found.cut(request.k)

"""Label selectors and node selector terms."""

from collections.abc import Mapping
from typing import NamedTuple

from streams.model.fields import Invalid, Json, as_integer, mapping, mappings, one_of, sequence, text, texts

# A term's matchFields are matched as a label with this key, which is not a valid label key.
NODE_NAME_LABEL = "field metadata.name"

_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_LABEL_OPERATORS, "Gt", "Lt")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def accepts(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number, bound = as_integer(value), as_integer(self.values[0])
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound


Selector = tuple[Requirement, ...]


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    for requirement in selector:  # noqa: SIM110 - twice as fast as all(), and run on every pod in each round
        if not requirement.accepts(labels.get(requirement.key)):
            return False
    return True


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def read_label_selector(value: object, field: str) -> Selector:
    selector = mapping(value, field)
    # An unknown key is an error, since ignoring a misspelt one would select everything.
    for key in selector:
        one_of(key, f"a key of {field}", ("matchLabels", "matchExpressions"))
    labels = texts(selector.get("matchLabels"), f"{field}.matchLabels")
    return equal_to(labels) + _expressions(selector.get("matchExpressions"), field, _LABEL_OPERATORS)


def read_node_term(term: Json, field: str) -> Selector:
    """An empty result matches no node, unlike an empty label selector."""
    by_field = _expressions(term.get("matchFields"), field, ("In", "NotIn"))
    for requirement in by_field:
        one_of(requirement.key, f"{field}: a matchFields key", ("metadata.name",))
    by_label = _expressions(term.get("matchExpressions"), field, _NODE_OPERATORS)
    return by_label + tuple(requirement._replace(key=NODE_NAME_LABEL) for requirement in by_field)


def _expressions(value: object, field: str, operators: tuple[str, ...]) -> Selector:
    found = []
    for expression in mappings(value, f"{field}: the expressions"):
        key = text(expression.get("key"), f"{field}: key")
        operator = one_of(expression.get("operator"), f"{field}: operator", operators)
        listed = sequence(expression.get("values"), f"{field}: values")
        values = tuple(text(item, f"{field}: a value") for item in listed)
        if not key or not operator:
            raise Invalid(f"{field}: an expression needs a key and an operator")
        if operator in ("Gt", "Lt") and len(values) != 1:
            raise Invalid(f"{field}: operator {operator} needs exactly one value")
        if bool(values) == (operator in ("Exists", "DoesNotExist")):
            raise Invalid(f"{field}: operator {operator} {'takes no' if values else 'needs'} values")
        found.append(Requirement(key, operator, values))
    return tuple(found)

"""JSON that many callers share. It is still a dict or a list to any serialiser, and every copy of it is plain."""

from typing import Any, NoReturn

from yaml.representer import SafeRepresenter

from toolcrib.core.reasons import Reason


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("this part of a tool's definition is shared, so it is read-only: change a copy.deepcopy() of it")


class FrozenDict(dict[str, Any]):
    """A dict that refuses changes."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class FrozenList(list[Any]):
    """A list that refuses changes."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


# PyYAML goes by the exact type.
# PyYAML dumps only the exact types that it knows, and users dump lists of tools and the reasons of results.
SafeRepresenter.add_representer(FrozenDict, SafeRepresenter.represent_dict)
SafeRepresenter.add_representer(FrozenList, SafeRepresenter.represent_list)
SafeRepresenter.add_representer(Reason, lambda dumper, reason: dumper.represent_str(reason.value))


def frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return FrozenDict({key: frozen(child) for key, child in value.items()})
    return FrozenList(map(frozen, value)) if isinstance(value, list) else value

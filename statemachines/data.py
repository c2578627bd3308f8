"""Keys and payloads, and their near misses. Correct stores agree on all of them."""

import copy
import string
import unicodedata
from random import Random
from typing import Any

LONGEST_KEY = 255
_TEXTS = ("eur", "Ünï©ode 💶", 'it\'s "quoted" \\ 100%_', "", "a,b:c|d", "x" * 300)
_STEMS = ("order", "Order", "café", "注文-💶", "a b", "o'k%_*", "007", "x:y/z", "{a}")


def new_key(random: Random, number: int) -> str:
    """`number` keeps it apart from earlier ones."""
    key, style = f"{random.choice(_STEMS)}-{number}", random.random()
    if style < 0.1:
        return f"{number + 1}0"
    if style < 0.35:
        return key + "".join(random.choices(string.ascii_letters, k=LONGEST_KEY - len(key)))
    return key


def similar_keys(key: str) -> list[str]:
    """One for each way in which a store may take two keys for one."""
    middle = len(key) // 2
    variants = [
        key.swapcase(),
        key + " ",
        " " + key,
        key[:-1] + _other(key[-1]),
        key[:middle] + _other(key[middle]) + key[middle + 1 :],
        _other(key[0]) + key[1:],
        key[:-1] + "_",
        key[:-1] + "%",
        key[:-1] + "*",
        key[:-1],
        key[:-2] + key[-1] + key[-2:-1],
        unicodedata.normalize("NFD", key),
        key.replace("é", "e").replace("💶", "💷"),
        key.replace("-", "_"),
        key.replace("/", "_").replace(":", "_").replace(" ", "_"),
        "0" + key,
        key + ".0",
    ]
    return [it for it in dict.fromkeys(variants) if it != key and 0 < len(it) <= LONGEST_KEY]


def new_payload(random: Random) -> dict[str, Any]:
    payload: dict[str, Any] = {"amount": random.randrange(2, 5)}
    style = random.random()
    if style < 0.04:
        return {}
    if style < 0.75:
        payload["note"] = random.choice(_TEXTS)
    if style < 0.5:
        payload["to"] = {"name": "Ada", "id": 23, "tags": ["a", "b"], "vip": False, "gifts": []}
        payload["items"] = [{"sku": "s", "price": 2.5}, None]
    return payload


def reordered(random: Random, value: Any) -> Any:
    """Equal, with the fields of each object in another order."""
    if isinstance(value, dict):
        items = list(value.items())[:: -1 if random.random() < 0.8 else 1]
        return {name: reordered(random, item) for name, item in items}
    return [reordered(random, item) for item in value] if isinstance(value, list) else value


def changed(random: Random, payload: dict[str, Any]) -> dict[str, Any]:
    """Different in one place, which may be deep inside."""
    result = copy.deepcopy(payload)
    places = list(_places(result))
    if not places or random.random() < 0.1:
        result[f"extra{len(result)}"] = random.choice((None, 7))
        return result
    owner, name = random.choice(places[:1] if random.random() < 0.3 else places)
    value = owner[name]
    if isinstance(owner, dict) and random.random() < 0.1:
        owner[f"{name}2"] = owner.pop(name)
    elif isinstance(value, str) and "💶" in value and random.random() < 0.5:
        owner[name] = value.replace("💶", "💷")
    elif isinstance(value, float) and random.random() < 0.5:
        owner[name] = value + 2**-10
    elif isinstance(value, bool):
        owner[name] = not value
    elif isinstance(value, str):
        owner[name] = random.choice([it for it in (value.swapcase(), value + " ") if it != value])
    elif isinstance(value, list):
        owner[name] = value[::-1] if value != value[::-1] else [*value, "more"]
    elif isinstance(value, int | float):
        owner[name] = random.choice((value + 1, value + 1, str(value)))
    else:
        owner[name] = "other"
    return result


def _places(value: Any) -> Any:
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if not isinstance(item, dict):
            yield value, name
        if isinstance(item, dict | list):
            yield from _places(item)


def _other(character: str) -> str:
    return "8" if character == "9" else "9"

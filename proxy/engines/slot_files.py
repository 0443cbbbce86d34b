"""llama.cpp's calls that write a slot to a file in its `--slot-save-path`, and read it back.

Each raises `Unavailable` or `Failure`. A file has the slot's last state and none of its checkpoints, and nothing in it
names the weights.
"""

from typing import NamedTuple

from proxy.dialects.shapes import as_count, as_list, as_object, decode_object
from proxy.engines.idle import WorkTurn
from proxy.engines.own_calls import Unavailable, status_error
from proxy.prompt.parts import Json

ANY_TOKENS = (1013, 2027, 3041)  # too few for a checkpoint, which a restore would leave in the slot
LIKELIEST = 8
TOLERANCE = 0.01  # of a logarithm; batches of other sizes round differently
# The one token that is sampled must be text, or the engine fails on its own answer. It never enters the slot.
ONE_TOKEN = {"n_predict": 1, "grammar": 'root ::= "a"', "stream": False}

Fingerprint = dict[int, float]
"""The likeliest tokens after a fixed prompt. They differ with the weights, an adapter, or the type of the cache."""


class Transfer(NamedTuple):
    tokens: int
    size: int
    seconds: float


async def can_save(turn: WorkTurn) -> bool:
    """Without the flag it answers 501. With it, it refuses an action that it does not know."""
    response, _ = await turn.post("/slots/0?action=none", {"model": turn.work.model})
    return response.status == 400 and b"action" in response.body


async def tokens_of(turn: WorkTurn, text: bytes) -> list[int]:
    """Less the last one, which may be split in another way once more text follows."""
    answer = await _post(turn, "/tokenize", {"content": text.decode(errors="ignore"), "add_special": True})
    return as_list(answer.get("tokens"))[:-1]


async def read_exactly(turn: WorkTurn, tokens: list[int], own: Json) -> int:
    """Returns a slot that holds just these tokens. A recurrent model can be resumed from a file only at its end.

    Never send what a slot already holds exactly: llama.cpp can abort on that.
    """
    return _slot_of(
        await _post(turn, "/completion", {"prompt": tokens, "response_fields": ["id_slot"], **ONE_TOKEN, **own})
    )


async def take_slot(turn: WorkTurn, own: Json) -> tuple[int, Fingerprint]:
    """The engine gives this call a slot, as it would a request, and puts aside what that held."""
    options = {"cache_prompt": False, "n_probs": LIKELIEST, "post_sampling_probs": False}
    answer = await _post(turn, "/completion", {"prompt": ANY_TOKENS, **options, **ONE_TOKEN, **own})
    first = as_object(next(iter(as_list(answer.get("completion_probabilities"))), None))
    pairs = ((one.get("id"), one.get("logprob")) for one in map(as_object, as_list(first.get("top_logprobs"))))
    fingerprint = {id: value for id, value in pairs if isinstance(id, int) and isinstance(value, float)}
    if not fingerprint:
        raise Unavailable("it gives no probabilities by which to know its weights")
    return _slot_of(answer), fingerprint


def is_same(one: Fingerprint, other: Fingerprint) -> bool:
    """The least likely tokens may have changed places with the next."""
    shared = one.keys() & other.keys()
    return 2 * len(shared) > len(one) and all(abs(one[id] - other[id]) <= TOLERANCE for id in shared)


async def save(turn: WorkTurn, slot: int, name: str) -> Transfer:
    return await _transfer(turn, slot, name, "save", "n_saved", "n_written")


async def restore(turn: WorkTurn, slot: int, name: str) -> Transfer:
    """It has no tokens if the file is gone, or does not fit."""
    return await _transfer(turn, slot, name, "restore", "n_restored", "n_read")


async def empty(turn: WorkTurn, slot: int, names: list[str]) -> None:
    """No call deletes a file. So the slot is erased, and saved over each."""
    await _post(turn, f"/slots/{slot}?action=erase", {})
    for name in names:
        if (await save(turn, slot, name)).tokens:
            raise Unavailable("another client took the slot")


async def _transfer(turn: WorkTurn, slot: int, name: str, action: str, tokens: str, size: str) -> Transfer:
    response, seconds = await turn.post(f"/slots/{slot}?action={action}", {"model": turn.work.model, "filename": name})
    if response.status != 200 and (action, response.status) != ("restore", 400):
        raise status_error("/slots", response.status)
    answer = decode_object(response.body) or {}
    return Transfer(as_count(answer.get(tokens)) or 0, as_count(answer.get(size)) or 0, seconds)


async def _post(turn: WorkTurn, path: str, body: Json) -> Json:
    response, _ = await turn.post(path, {"model": turn.work.model, **body})
    if response.status != 200:
        raise status_error(path, response.status)
    return decode_object(response.body) or {}


def _slot_of(answer: Json) -> int:
    if (slot := as_count(answer.get("id_slot"))) is None:
        raise Unavailable("it does not tell which slot it used")
    return slot

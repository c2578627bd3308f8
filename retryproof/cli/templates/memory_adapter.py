"""Replace the body of `execute` with a call to your own code."""

from typing import Any

from retryproof import Adapter, Effect, InProgress, KeyConflict


class Refunds(Adapter):
    backend = "memory"
    promise = "at-most-once"

    def execute(self, key: str, payload: dict[str, Any], effect: Effect) -> Any:
        claim = {"payload": payload}
        refund = self.env.shared.setdefault(key, claim)
        if refund is claim:
            refund["result"] = effect(payload)
        if refund["payload"] != payload:
            raise KeyConflict
        if "result" not in refund:
            raise InProgress
        return refund["result"]

"""More agents for the catalogue: other stores, other clients, coroutines and threads."""

import asyncio
import contextlib
import json
import sqlite3
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid

import aiohttp
import asyncpg
import httpx
import requests
from urllib3.util import Retry

from retryproof import Agent, ProviderError, Turn


class Document(Agent):
    """A run is one JSON text in memory, under a lock. It asks for all its approvals at once."""

    backend = "memory"

    @classmethod
    def setup(cls, env):
        env.shared.update(lock=threading.Lock(), runs={})

    def start(self, run_id, request):
        calls = {uuid.uuid4().hex: {"refund": it} for it in request["refunds"]}
        self.env.shared["runs"].setdefault(run_id, json.dumps(calls))
        return self.recover(run_id)

    def decide(self, run_id, approval_id, approved):
        self.set_once(run_id, approval_id, "approved", approved)
        return self.recover(run_id)

    def recover(self, run_id):
        calls = json.loads(self.env.shared["runs"][run_id])
        if pending := {name: it["refund"] for name, it in calls.items() if "approved" not in it}:
            return Turn(pending)
        for name, call in calls.items():
            if call["approved"] and "result" not in call:
                self.set_once(run_id, name, "result", self.send(name, call["refund"]))
        return Turn(output="done")

    def set_once(self, run_id, name, field, value):
        with self.env.shared["lock"]:
            self.update(run_id, name, field, value)

    def update(self, run_id, name, field, value):
        calls = json.loads(self.env.shared["runs"][run_id])
        calls[name].setdefault(field, value)
        self.env.shared["runs"][run_id] = json.dumps(calls)

    def send(self, key, refund):
        """Anything but a refusal is left to the next recovery."""
        try:
            return self.env.provider.refund(refund, key)
        except ProviderError as error:
            if error.retryable:
                raise
            return str(error)


class UnlockedDocument(Document):
    defect = "two decisions at once overwrite each other"
    set_once = Document.update


class RestartsOnRedelivery(Document):
    defect = "a repeated request starts the run afresh"

    def start(self, run_id, request):
        self.env.shared["runs"].pop(run_id, None)
        return super().start(run_id, request)


class FormPoster(Document):
    """urllib, with no timeout, a form as the body, and the order in the path."""

    def send(self, key, refund):
        url = f"{self.env.provider.url}/orders/{refund['order']}/refunds"
        body = urllib.parse.urlencode({"amount": refund["amount"], "currency": "eur"}).encode()
        try:
            with urllib.request.urlopen(
                urllib.request.Request(url, body, {"Idempotency-Key": f'"{key}"'})
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            if error.code not in (400, 403):
                raise
            return error.code


class RetryingSession(Document):
    """The retries are urllib3's own."""

    def __init__(self, env):
        self.env, self.http = env, requests.Session()
        retry = Retry(3, allowed_methods=None, status_forcelist=(429, 500), backoff_factor=1)
        self.http.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))

    def headers(self, key):
        return {"Idempotency-Key": key}

    def send(self, key, refund):
        url = self.env.provider.url + "/refunds"
        return self.http.post(url, json=refund, headers=self.headers(key), timeout=5).json()


class RetriesWithoutKey(RetryingSession):
    defect = "the HTTP client retries a request that has no key"

    def headers(self, key):
        return {}


class AsyncPostgres(Agent):
    """asyncpg and httpx, with approved refunds sent side by side."""

    backend = "postgres"

    @classmethod
    async def setup(cls, env):
        db = await asyncpg.connect(env.dsn)
        await db.execute(
            "CREATE TABLE calls (id text PRIMARY KEY, run text, refund text, yes bool, status int)"
        )
        await db.close()

    async def query(self, statement, *values):
        db = await asyncpg.connect(self.env.dsn)
        try:
            return await db.fetch(statement, *values)
        finally:
            db.terminate()

    async def start(self, run_id, request):
        await self.query(
            "INSERT INTO calls SELECT $1 || '/' || n, $1, refund FROM unnest($2::text[]) "
            "WITH ORDINALITY AS given (refund, n) ON CONFLICT DO NOTHING",
            run_id,
            [json.dumps(it) for it in request["refunds"]],
        )
        return await self.recover(run_id)

    async def decide(self, run_id, approval_id, approved):
        statement = "UPDATE calls SET yes = $2 WHERE id = $1 AND yes IS NULL"
        await self.query(statement, approval_id, approved)
        return await self.recover(run_id)

    async def recover(self, run_id):
        rows = await self.query("SELECT * FROM calls WHERE run = $1 ORDER BY id", run_id)
        due = [self.settle(row) for row in rows if row["yes"] and not row["status"]]
        for outcome in await asyncio.gather(*due, return_exceptions=True):
            if outcome:
                raise outcome
        pending = {row["id"]: row["refund"] for row in rows if row["yes"] is None}
        return Turn(pending, "done" if rows and not pending else None)

    async def settle(self, row):
        status = await self.post(json.loads(row["refund"]), {"Idempotency-Key": self.key(row)})
        if status in (429, 500):
            raise RuntimeError("try later")
        await self.query("UPDATE calls SET status = $2 WHERE id = $1", row["id"], status)

    def key(self, row):
        return row["id"]

    async def post(self, body, headers):
        async with httpx.AsyncClient(base_url=self.env.provider.url, verify=False) as http:
            return (await http.post("/refunds", json=body, headers=headers)).status_code


class KeyFromTheClock(AsyncPostgres):
    defect = "a new key for each attempt, or a key lost in a restart"

    def key(self, row):
        return f"{row['id']}@{time.time() // 60}"


class OverAiohttp(AsyncPostgres):
    async def post(self, body, headers):
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)) as http,
            http.post(self.env.provider.url, json=body, headers=headers) as reply,
        ):
            return reply.status


class Outbox(Agent):
    """No approvals. A thread of each process polls for the work of every run."""

    backend = "sqlite"
    approvals = False

    @classmethod
    def setup(cls, env):
        sqlite3.connect(env.dsn).execute("CREATE TABLE outbox (run PRIMARY KEY, refunds, done)")

    def __init__(self, env):
        self.env, self.db = env, sqlite3.connect(env.dsn, isolation_level=None)
        threading.Thread(target=self.poll, daemon=True).start()

    def start(self, run_id, request):
        refunds = json.dumps(request["refunds"])
        self.db.execute("INSERT OR IGNORE INTO outbox VALUES (?, ?, 0)", (run_id, refunds))
        return self.recover(run_id)

    def recover(self, run_id):
        done = self.db.execute("SELECT 1 FROM outbox WHERE run = ? AND done", (run_id,)).fetchall()
        return Turn(output="done" if done else None)

    def poll(self):
        db = sqlite3.connect(self.env.dsn, isolation_level=None)
        while True:
            time.sleep(10)
            try:
                self.send_due(db)
            except (OSError, ProviderError, sqlite3.Error):
                continue

    def send_due(self, db):
        for run_id, text in db.execute("SELECT run, refunds FROM outbox WHERE NOT done").fetchall():
            try:
                for refund in json.loads(text):
                    self.env.provider.refund(refund, self.key(run_id, refund))
            except ProviderError as error:
                if error.retryable:
                    raise
            db.execute("UPDATE outbox SET done = 1 WHERE run = ?", (run_id,))

    def key(self, run_id, refund):
        return f"{run_id}/{refund['order']}"


class KeylessOutbox(Outbox):
    defect = "at-least-once delivery with no key"

    def key(self, run_id, refund):
        return None


class Queued(Document):
    """Its handlers only write. A poller asks for the approvals and sends the refunds."""

    def __init__(self, env):
        self.env = env
        threading.Thread(target=self.poll, daemon=True).start()

    def recover(self, run_id):
        calls = json.loads(self.env.shared["runs"][run_id])
        due = [it for it in calls.values() if it.get("approved", True) and "result" not in it]
        asked = {name: it for name, it in calls.items() if "asked" in it and "approved" not in it}
        return Turn({name: it["refund"] for name, it in asked.items()}, None if due else "done")

    def poll(self):
        while True:
            time.sleep(8)
            for run_id, text in list(self.env.shared["runs"].items()):
                for name, call in json.loads(text).items():
                    if "asked" not in call:
                        self.set_once(run_id, name, "asked", True)
                    elif call.get("approved") and "result" not in call:
                        with contextlib.suppress(OSError, ProviderError):
                            self.set_once(run_id, name, "result", self.send(name, call["refund"]))


class QueuedWithFreshKeys(Queued):
    defect = "a new key for each attempt, or a key lost in a restart"

    def send(self, key, refund):
        return super().send(uuid.uuid4().hex, refund)

"""What a request does to a state. The oracle knows the keys; connections are followed here."""

import redis

from labsupport.race.clients.process import MILLISECOND, Host
from labsupport.race.commands import SUBSCRIBING, Request, keys_of, verb
from labsupport.race.model import Command
from labsupport.race.server.oracle import Effect, Oracle, Question, Replies, sets_flags
from labsupport.race.server.state import BLANK, NOBODY, Entry, Frozen, Name, Session, State

Outcome = tuple[Replies, State]
Who = tuple[int, int]  # a client, and one of its connections
DISCARDED = redis.exceptions.ExecAbortError("Transaction discarded because of previous errors.")


class Semantics:
    def __init__(self, oracle: Oracle, host: Host, clients: int) -> None:
        self.oracle, self.host, self.clients = oracle, host, clients
        self.epoch = host.epoch // MILLISECOND

    def outcomes(self, state: State, client: int, request: Request, now: int) -> list[Outcome]:
        """One, or none if the request blocks, or several if chance has a say."""
        who, commands = (client, request.connection), request.commands
        if not (commands or request.blocks):  # work outside Redis
            return [(self.oracle.replies([]), state)]
        session = BLANK if request.fresh else state.sessions.get(who, BLANK)
        state = state.with_session(who, session)
        name = verb(commands[-1][0]) if commands else ""
        if not commands or name in SUBSCRIBING or session.topics:
            return self._as_subscriber(state, who, session, request)
        if name == "EXEC" and (len(commands) > 1 or session.queue is not None):
            return self._exec(state, who, session, request, now)
        if name == "DISCARD" and session.queue is not None:
            return self._says(b"OK", state.with_session(who, BLANK))
        if session.queue is not None:
            queued = session._replace(queue=session.queue + commands)
            return self._says(b"QUEUED", state.with_session(who, queued))
        if name in ("EXEC", "DISCARD"):
            return self._says(redis.ResponseError(f"{name} without MULTI"), state)
        if name == "MULTI":
            return self._says(b"OK", state.with_session(who, session._replace(queue=())))
        if name == "WATCH":
            watched = session.watched | {(request.db, key) for key in commands[0][1:]}
            session = session if session.touched else session._replace(watched=watched)
            return self._says(b"OK", state.with_session(who, session))
        if name == "FLUSHALL":
            return self._says(b"OK", state.without(state.keys))
        return [
            (effect.replies or effect.queued, after)
            for effect, after in self._run(state, client, request, now)
            if not request.blocks or any(effect.replies or effect.queued)
        ]

    def expire(self, state: State, names: list[Name]) -> State:
        state = state.without(names)
        if names and any(session.topics for session in state.sessions.values()):
            flags = set(state.flags.decode().replace("A", "x"))
            for db, key in names:
                events = {"K": (b"__keyspace@%d__:%b" % (db, key), b"expired")}
                events["E"] = b"__keyevent@%d__:expired" % db, key
                for flag in [flag for flag in events if {flag, "x"} <= flags]:
                    publish = Request(((b"PUBLISH", *events[flag]),))
                    state = self._run(state, NOBODY, publish, 0)[0][1]
        return state

    def _says(self, reply: object, state: State) -> list[Outcome]:
        return [(self.oracle.replies([reply]), state)]

    def _exec(
        self, state: State, who: Who, session: Session, request: Request, now: int
    ) -> list[Outcome]:
        state, whole = state.with_session(who, BLANK), len(request.commands) > 1
        commands = request.commands[1:-1] if whole else session.queue or ()

        def told(queued: object, result: object) -> Replies:
            return self.oracle.replies([b"OK", *queued, result] if whole else [result])  # type: ignore[misc]

        if session.touched or not commands:
            return [(told([b"QUEUED"] * len(commands), None if session.touched else []), state)]
        effects = self._run(state, who[0], request._replace(commands=commands), now)
        return [(told(e.queued, list(e.replies) or DISCARDED), after) for e, after in effects]

    def _as_subscriber(
        self, state: State, who: Who, session: Session, request: Request
    ) -> list[Outcome]:
        replies, topics = [m for messages in session.inbox for m in messages], set(session.topics)
        for first, *names in request.commands:
            kind = verb(first).replace("UN", "").encode()
            if verb(first) not in SUBSCRIBING:  # only PING is allowed
                pong = (
                    [b"pong", *(names or [b""])] if request.protocol == 2 else [*names, b"PONG"][0]
                )
                replies.append(pong)
                continue
            for name in names or sorted(name for k, name in topics if k == kind) or [None]:
                (topics.discard if "UN" in verb(first) else topics.add)((kind, name))
                replies.append([first.lower(), name, len(topics)])
        session = Session(protocol=request.protocol, topics=frozenset(topics)) if topics else BLANK
        return [(self.oracle.replies(replies), state.with_session(who, session))] if replies else []

    def _run(
        self, state: State, client: int, request: Request, now: int
    ) -> list[tuple[Effect, State]]:
        db, commands = request.db, request.commands
        keys = keys_of(commands)
        names = [n for n in state.keys if n[0] == db] if keys is None else [(db, k) for k in keys]
        before = {name[1]: entry for name in names if (entry := state.keys.get(name))}
        subscribers = sorted(who for who, session in state.sessions.items() if session.topics)
        is_dated = self._is_dated(commands, before)
        question = Question(
            db,
            request.protocol,
            commands,
            frozenset((key, entry.value, entry.ttl) for key, entry in before.items()),
            tuple((state.sessions[w].protocol, state.sessions[w].topics) for w in subscribers),
            state.flags,
            self.epoch + max(now, state.now) if is_dated else 0,
        )
        found = []
        for effect in self.oracle.effects(question):
            after = self._written(state, client, question, effect)
            for who, messages in zip(subscribers, effect.messages, strict=True):
                if messages:
                    session = after.sessions[who]
                    after = after.with_session(
                        who, session._replace(inbox=(*session.inbox, messages))
                    )
            found.append((effect, after))
        return found

    def _is_dated(self, commands: tuple[Command, ...], keys: dict[bytes, Entry]) -> bool:
        if any(entry.value.contents for entry in keys.values()) or (
            self.oracle.depends_on_the_date(commands)
        ):
            self.host.reads_the_date = True
            return True
        return False

    def _written(self, state: State, client: int, question: Question, effect: Effect) -> State:
        db = question.db
        changes: dict[Name, Entry | None] = {(db, k[0]): None for k in question.keys - effect.keys}
        for key, value, ttl in effect.keys - question.keys:
            has_ttl = ttl >= 0
            changes[db, key] = (
                Entry(value, (ttl,) * self.clients, client) if has_ttl else Entry(value)
            )
        keys: Frozen[Name, Entry] = state.keys.but(changes)
        state = state._replace(keys=keys).touching(changes) if changes else state
        for command, reply in zip(question.commands, effect.replies, strict=False):
            if reply == b"OK" and sets_flags(command):
                state = state._replace(flags=command[-1])
        # A write counts for WATCH even if it leaves the value as it was.
        reach = keys_of(question.commands)
        for session in list(state.sessions.values()):
            watched = {k for n, k in session.watched if n == db and (reach is None or k in reach)}
            for key in watched:
                if self.oracle.touches(question._replace(subscribers=()), frozenset([key])):
                    state = state.touching([(db, key)])
        return state

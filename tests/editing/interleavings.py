"""Random interleavings of import, learn, update, forget, steer, save and kills, checked against a reference model.

In the reference, a table row or a change is an `Event` with a unique clock value, and a directory or a model in memory
is the set of events that have reached it. Its expected content is the latest event of each key. The data is generated.
"""

import itertools
import os
import random
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import logicrec as lr
from logicrec.editing.model_directory import change_model
from logicrec.logic.terms import Predicate
from logicrec.model.privacy import get_unfiltered_facts
from logicrec.storage.atomic_directory import read_verified
from logicrec.storage.inventory import INVENTORY

USERS, ITEMS = [f"user{number}" for number in range(8)], [f"item{number}" for number in range(6)]
RATING_COLUMNS = ["user", "item", "rating", "time"]
MUTATING_AUDIT_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "ctypes.dlopen"}


class Event(NamedTuple):
    clock: int
    key: tuple
    """A kind and its arguments, such as `("rating", user, item)`."""
    value: object
    """None removes the key."""
    is_table_row: bool = False


@dataclass
class Reference:
    events: frozenset = frozenset()
    min_support: int | None = None

    def get_erased_users(self):
        latest = {event.key: event.value for event in sorted(self.events) if event.key[0] == "erased"}
        return {user for (_, user), value in latest.items() if value}

    def add_events(self, events):
        """Return a reference with `events` too, less the events of erased users and those before an erasure."""
        merged = Reference(self.events | set(events))
        cutoffs = {e.key[1]: e.clock for e in sorted(merged.events) if e.key[0] == "erased" and e.value}
        erased_users = merged.get_erased_users()

        def is_void(event):
            user = event.key[1]
            is_older = not event.is_table_row and event.clock < cutoffs.get(user, 0)
            return event.key[0] != "erased" and (user in erased_users or is_older)

        return Reference(frozenset(itertools.filterfalse(is_void, merged.events)), self.min_support)

    def get_changes(self):
        return {event for event in self.events if not event.is_table_row}

    def compute_content(self):
        content = {event.key: event.value for event in sorted(self.events) if event.key[0] != "erased"}
        content["min_support",] = self.min_support
        return {key: value for key, value in content.items() if value is not None}


@dataclass
class Snapshot:
    """A model in memory that is yet to be saved."""

    model: lr.Recommender
    reference: Reference
    explicit_min_support: int | None = None
    read_clock: int = 0
    """When its facts were read from the imported directory; 0 for a loaded model."""


def read_rows(kb, name, arity):
    relation = kb.relations.get(Predicate(name, arity))
    if relation is None:
        return []
    return list(zip(*map(kb.symbols.to_texts, relation.columns), relation.weights.tolist(), strict=True))


def read_content(directory):
    """Return the content of a model directory or an imported directory, in the form of `compute_content`."""
    read_verified(directory, lambda _: None)
    model = lr.load(directory) if directory.name == "model" else None
    kb = get_unfiltered_facts(model.kb) if model else lr.KnowledgeBase.load(directory / "settings.pl")
    times = {(user, item): int(time) for user, item, time, _ in read_rows(kb, "likeShopTime", 3)}
    pairs = [(("rating", u, i), (round(5 * p), times.pop((u, i)))) for u, i, p in read_rows(kb, "likeShop", 2)]
    pairs += [(("soldOut", item), True) for item, _ in read_rows(kb, "soldOut", 1)]
    pairs += [(("hidden", user, item), True) for user, item, _ in read_rows(kb, "hidden", 2)]
    pairs += [(("genre", item), genre) for item, genre, _ in read_rows(kb, "shopGenre", 2)]
    if model:
        pairs += [(("private", mark.name), True) for mark in model.steering.private_marks]
        pairs += [(("veto", rule.head.args[1]), True) for rule in model.steering.rules if not rule.body]
        pairs += [
            (("min_support",), int(value)) for name, value in kb.settings.options.items() if name == "min_support"
        ]
    assert not times and len(dict(pairs)) == len(pairs), "a time has no rating, or a key has two values"
    return dict(pairs)


def make_ratings(events):
    return pd.DataFrame([(*e.key[1:], *(e.value or (5, e.clock))) for e in events], columns=RATING_COLUMNS)


def make_update_arguments(event):
    kind, *arguments = event.key
    if kind == "rating":
        return {"ratings": make_ratings([event]), "retract": event.value is None}
    if kind == "genre":
        return {"items": pd.DataFrame({"item": arguments, "genre": [event.value]})}
    return {"facts": lr.KnowledgeBase.parse(f"soldOut({arguments[0]})."), "retract": event.value is None}


def apply_steering(model, event):
    kind, *arguments = event.key
    if kind == "private":
        return (model.with_private if event.value else model.with_public)(items=arguments)
    if kind == "veto":
        return (model.with_rules if event.value else model.without_rules)(f"0.5::\\+likeShop(U,{arguments[0]}).")
    return model.with_rules(f"base(hidden(user,shop)). hidden({','.join(arguments)}). \\+likeShop(U,I) :- hidden(U,I).")


def run_until_killed(action, kill_step):
    """Run `action` in a child process that exits, with no cleanup, at its `kill_step`-th change of the file system."""
    if (child := os.fork()) == 0:
        status, steps = 1, itertools.count()
        try:
            sys.addaudithook(lambda name, _: name in MUTATING_AUDIT_EVENTS and next(steps) == kill_step and os._exit(9))
            action()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9), "the action raised an exception"
    return status == 9


@dataclass
class Interleaving:
    """Each `run_` method is one operation. It changes the directories under `root` and their `references` alike."""

    root: Path
    generator: random.Random
    counts: Counter = field(default_factory=Counter)
    kill_probability: float = 0.0

    def __post_init__(self):
        self.kb_directory, self.model_directory = self.root / "kb", self.root / "model"
        self.clock, self.snapshots = itertools.count(1), []
        self.references = {self.kb_directory: Reference(), self.model_directory: Reference()}
        # These ratings are never retracted or erased, so there is always something to learn from.
        self.table = {self.make_table_row(f"constant{number}", item) for number in range(2) for item in ITEMS[number:]}
        self.table |= {Event(next(self.clock), ("genre", item), "jazz", True) for item in ITEMS}
        self.table |= {self.make_table_row(user, item) for user in USERS for item in self.generator.sample(ITEMS, 2)}

    def make_table_row(self, user, item):
        clock = next(self.clock)
        return Event(clock, ("rating", user, item), (self.generator.choice((1, 4, 5)), clock), True)

    def choose_directories(self):
        return self.generator.choice([[*self.references]] * 2 + [[self.kb_directory], [self.model_directory]])

    def commit(self, action, new_references):
        """Run `action`, perhaps with a kill. Each directory must then match its new reference, or the old if killed."""
        if self.generator.random() < self.kill_probability:
            inventories = {directory: (directory / INVENTORY).read_bytes() for directory in new_references}
            if run_until_killed(action, self.generator.randrange(45)):
                self.counts["kill"] += 1
                for directory, inventory in inventories.items():
                    read_verified(directory, lambda _: None)
                    if (directory / INVENTORY).read_bytes() == inventory:
                        new_references[directory] = self.references[directory]
                    else:
                        self.counts["kill after a commit"] += 1
        else:
            action()
        self.references |= new_references
        for directory, reference in new_references.items():
            actual, expected = read_content(directory), reference.compute_content()
            assert actual == expected, f"{directory.name} differs in {set(actual.items()) ^ set(expected.items())}"
            content = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
            assert not [user for user in reference.get_erased_users() if user.encode() in content]

    def commit_event(self, action, event, directories):
        self.commit(action, {directory: self.references[directory].add_events([event]) for directory in directories})

    def run_import(self):
        self.table.add(self.make_table_row(self.generator.choice(USERS), self.generator.choice(ITEMS)))
        ratings = make_ratings(sorted(event for event in self.table if event.key[0] == "rating"))
        items, reference = pd.DataFrame({"item": ITEMS, "genre": "jazz"}), self.references[self.kb_directory]
        self.commit(
            lambda: lr.import_tables({"shop": ratings}, {"shop": items}, output=self.kb_directory, scale=5),
            {self.kb_directory: reference.add_events(self.table)},
        )

    def run_learn(self):
        """Learn a model and keep it in memory, as `learn -o` does until its commit."""
        min_support, replaces = self.generator.choice((None, None, 1, 3)), self.generator.random() < 0.7
        kb, stored = lr.KnowledgeBase.load(self.kb_directory / "settings.pl"), self.references[self.model_directory]
        model = lr.learn(kb, min_support=min_support, replaces=self.model_directory if replaces else None, time_limit=0)
        reference = self.references[self.kb_directory].add_events(stored.get_changes() if replaces else ())
        reference.min_support = min_support or (stored.min_support if replaces else None)
        self.snapshots.append(Snapshot(model, reference, min_support, next(self.clock)))

    def run_load(self):
        self.snapshots.append(Snapshot(lr.load(self.model_directory), self.references[self.model_directory]))

    def run_save(self):
        if not self.snapshots:
            self.run_learn()
        snapshot = self.snapshots.pop(self.generator.randrange(len(self.snapshots)))
        stored = self.references[self.model_directory]
        reference = snapshot.reference.add_events(stored.get_changes())
        erasures = {e.key[1]: e for e in sorted(reference.events) if e.key[0] == "erased" and e.value}
        # An admission does not restore table rows that were read before the erasure.
        stale_users = {
            user for user, e in erasures.items() if e.clock > snapshot.read_clock and e not in snapshot.reference.events
        }
        self.counts["save across an admission"] += bool(stale_users - reference.get_erased_users())
        reference.events -= {e for e in reference.events if e.is_table_row and e.key[1] in stale_users}
        inherited_min_support = max(reference.min_support or 0, stored.min_support or 0) or None
        reference.min_support = snapshot.explicit_min_support or inherited_min_support
        self.counts["stale save"] += bool(stored.get_changes() - snapshot.reference.events)
        self.commit(lambda: snapshot.model.save(self.model_directory), {self.model_directory: reference})

    def make_update_event(self, reference):
        clock, content, choice = next(self.clock), reference.compute_content(), self.generator.choice
        kind, user, item = choice(("rating", "retraction", "soldOut", "genre")), choice(USERS), choice(ITEMS[:3])
        if kind == "soldOut":
            return Event(clock, (kind, item), choice((None, True)))
        if kind == "genre":
            return Event(clock, (kind, item), f"genre{clock}")
        # A table row that is later than the retracted rating counts as a new rating, so such keys are not retracted.
        newer_keys = {e.key for e in self.table if e.key[0] == "rating" and e.clock > content.get(e.key, (0, 0))[1]}
        keys = [key for key in sorted(content) if key[0] == "rating" and key[1] in USERS and key not in newer_keys]
        if kind == "retraction" and keys:
            return Event(clock, choice(keys), None)
        return Event(clock, ("rating", user, item), (choice((1, 4, 5)), clock))

    def run_update(self):
        directories = self.choose_directories()
        event = self.make_update_event(self.references[directories[0]])
        if event.key[0] == "rating" and event.value is None:
            values = [self.references[directory].compute_content().get(event.key) for directory in directories]
            directories = directories if len(set(values)) == 1 else directories[:1]
        self.commit_event(lambda: lr.update(*directories, **make_update_arguments(event)), event, directories)

    def choose_user(self, reference):
        return self.generator.choice(
            sorted({key[1] for key in reference.compute_content() if key[0] == "rating"} & {*USERS}) or [None]
        )

    def run_forget(self):
        directories = self.choose_directories()
        if user := self.choose_user(self.references[self.generator.choice(directories)]):
            event = Event(next(self.clock), ("erased", user), True)
            self.commit_event(lambda: lr.forget(user, *directories), event, directories)

    def run_admit(self):
        if users := sorted(set.intersection(*(reference.get_erased_users() for reference in self.references.values()))):
            event = Event(next(self.clock), ("erased", user := self.generator.choice(users)), False)
            self.counts["admission"] += 1
            self.commit_event(lambda: lr.update(*self.references, admit=user), event, self.references)

    def make_steering_event(self, reference):
        kind, item = self.generator.choice(("private", "veto", "hidden")), self.generator.choice(ITEMS[:2])
        if kind == "hidden" and (user := self.choose_user(reference)):
            return Event(next(self.clock), (kind, user, ITEMS[-1]), True)
        key = ("private", item) if kind == "private" else ("veto", ITEMS[2 + ITEMS.index(item)])
        return Event(next(self.clock), key, None if key in reference.compute_content() else True)

    def run_steer(self):
        def steer_model(parts):
            return apply_steering(lr.Recommender(parts), event).model, None

        event = self.make_steering_event(self.references[self.model_directory])
        self.commit_event(lambda: change_model(self.model_directory, steer_model), event, [self.model_directory])

    def run_change_in_memory(self):
        if not self.snapshots:
            self.run_load()
        snapshot, kind = self.generator.choice(self.snapshots), self.generator.choice(("update", "steer", "forget"))
        if kind == "forget" and (user := self.choose_user(snapshot.reference)):
            event, snapshot.model = Event(next(self.clock), ("erased", user), True), snapshot.model.without_user(user)
        elif kind == "update":
            event = self.make_update_event(snapshot.reference)
            snapshot.model = snapshot.model.updated(**make_update_arguments(event))
        else:
            event = self.make_steering_event(snapshot.reference)
            snapshot.model = apply_steering(snapshot.model, event)
        snapshot.reference = snapshot.reference.add_events([event])


OPERATION_WEIGHTS = {
    "import": 2, "learn": 2, "load": 1, "save": 3, "update": 5, "forget": 2, "admit": 2,
    "steer": 3, "change_in_memory": 2,
}  # fmt: skip


def run_interleaving(root, seed, operation_count):
    """Run `operation_count` random operations and then a nightly job under `root`. Return how often each ran."""
    interleaving = Interleaving(root, generator := random.Random(seed))
    operations = generator.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()), k=operation_count)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for names, kill_probability in (["import", "save"], 0), (operations, 0.25), (["import", "learn"], 0):
            interleaving.kill_probability = kill_probability
            for name in names:
                getattr(interleaving, f"run_{name}")()
        while interleaving.snapshots:
            interleaving.run_save()
    return interleaving.counts + Counter(operations)

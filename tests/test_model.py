"""Random histories of one group, played on the real stores and on a model, which must agree."""

import random
import time
from functools import wraps
from uuid import uuid4

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from runyard.queues import index
from runyard.queues.queue import Queue
from runyard.slots.attempt import Result, failure
from runyard_worker import claims
from support import model

OFFER_SECONDS = 2
SETTINGS = settings(
    max_examples=40,
    stateful_step_count=25,
    derandomize=True,
    database=None,
    phases=[Phase.generate],  # Shrinking a history against real stores takes many minutes.
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

# Hypothesis needs draws that do not depend on where runs landed, so a rule draws a number, and
# uses it to pick among whatever there is by then.
numbers = st.integers(0, 11)
# Repeats weight the choices, so that runs often compete for a user, a slot or a flow.
users = st.sampled_from(["ana", "bob", "Ana", "ANA", "BOB", "cy"])
priorities = st.sampled_from(["normal", "high"])
extended_settings = st.sampled_from([False, False, None, True])
label_sets = st.sampled_from([(), (), (), (), (), ("sap",), ("gpu", "sap")])
profiles = st.fixed_dictionaries(
    {
        "slots": st.sampled_from([1, 2, 3]),
        "labels": label_sets,
        "flows": st.sampled_from([("pay", "scan"), ("pay", "scan"), ("pay",), ("scan",)]),
    }
)
_ANY_RUN = {
    "flow": st.sampled_from(["pay", "pay", "pay", "scan"]),
    "priority": priorities,
    "requires": label_sets,
}
requests = st.one_of(
    st.fixed_dictionaries(_ANY_RUN | {"mode": st.just("unattended"), "run_as": users}),
    st.fixed_dictionaries(_ANY_RUN | {"mode": st.just("attended"), "run_as": users}),
    st.fixed_dictionaries(_ANY_RUN | {"mode": st.just("unattended"), "run_as": st.none()}),
)
bulks = st.lists(requests, min_size=2, max_size=6)


def pick(things, number):
    things = list(things)
    return things[number % len(things)] if things else None


def compared(action):
    """Ends a step by letting the agents collect their offers, and comparing both sides."""

    @wraps(action)
    def step(self, *arguments, **drawn):
        if self.stalled:
            return
        began = time.monotonic()
        action(self, *arguments, **drawn)
        self.collect_offers()
        # The model has no clock. If an offer may have lapsed, the rest of this history is skipped.
        self.stalled = time.monotonic() - began >= OFFER_SECONDS
        if not self.stalled:
            self.compare()

    return step


class GroupHistory(RuleBasedStateMachine):
    def __init__(self, site):
        super().__init__()
        self.site, self.yard = site, site.yard
        self.name = f"g{uuid4().hex[:8]}"
        self.model = model.Group()
        self.puppets = {}
        self.first_turns = []
        self.stalled = False

    @initialize(
        seed=numbers,
        extended=extended_settings,
        fleet=st.lists(st.tuples(profiles, st.none() | users), min_size=1, max_size=3),
        backlog=bulks,
    )
    def create(self, seed, extended, fleet, backlog):
        """Starts busy, since few random histories would get that far by themselves."""
        index._random_bytes = random.Random(seed).randbytes
        self.yard.groups.create(self.name, extended=extended, quarantine_after=1 + seed % 2)
        self.model.quarantine_after = 1 + seed % 2
        self.model.forced_extended = extended
        for number, (profile, user) in enumerate(fleet):
            self.join(number=number, profile=profile)
            if user:
                self.sign_in(number=number, user=user)
        self.submit_many(bulk=backlog)

    # Runs

    @rule(request=requests)
    @compared
    def submit(self, request):
        self.remember(self.yard.runs.submit(**request, target=self.name, check=False), request)

    @rule(bulk=bulks)
    @compared
    def submit_many(self, bulk):
        self.send(bulk)

    @rule(number=numbers, priority=priorities)
    @compared
    def set_priority(self, number, priority):
        if run := pick(self.model.queue(), number):
            self.yard.runs.set_priority(run.id, priority)
            run.priority = priority

    @rule(number=numbers)
    @compared
    def move_to_top(self, number):
        if run := pick(reversed(self.model.queue()), number):
            self.yard.runs.move_to_top(run.id)
            self.model.move_to_top(run)

    @rule(number=st.integers(0, 2))
    @compared
    def undo_move_to_top(self, number):
        if run := pick(self.model.queue(), number):
            self.yard.runs.undo_move_to_top(run.id)
            self.model.undo_move_to_top(run)

    @rule(number=numbers)
    @compared
    def cancel(self, number):
        if run := pick(self.model.queue() + self.model.running(), number):
            self.yard.runs.cancel(run.id)
            run.cancel()

    @rule(number=numbers, succeeded=st.booleans())
    @compared
    def finish(self, number, succeeded):
        if run := pick(self.model.running(), number):
            puppet = self.puppets[run.machine]
            attempt = puppet.running[run.id]
            if reason := puppet.source.keep_alive().get((attempt.id, attempt.number)):
                attempt.stop(reason, grace=0)
            puppet.finish(run.id, Result("succeeded") if succeeded else failure("It broke."))
            run.end(succeeded)
            self.model.note_end(run)

    def send(self, bulk):
        rows = [request | {"target": self.name, "check": False} for request in bulk]
        for run, request in zip(self.yard.runs.submit_many(rows), bulk, strict=True):
            self.remember(run, request)

    def remember(self, run, request):
        self.model.runs.append(
            model.Run(
                id=str(run.id),
                flow=request["flow"],
                labels=set(request["requires"]),
                run_as=request["run_as"],
                attended=request["mode"] == "attended",
                priority=request["priority"],
            )
        )

    # The fleet

    @rule(number=st.integers(0, 3), profile=profiles)
    def join(self, number, profile):
        name = f"{self.name}-m{number}"
        if name in self.puppets:
            self.stop_agent(name)
        self.start_agent(name, **profile)

    @rule(number=numbers, for_long=st.booleans())
    def leave(self, number, for_long):
        if name := pick(self.puppets, number):
            self.stop_agent(name)
            if for_long:
                self.stay_offline_for_12_hours(name)

    @compared
    def start_agent(self, name, slots, labels, flows):
        self.puppets[name] = self.site.puppet(
            name, self.name, slots=slots, labels=labels, flows=flows
        )
        self.model.join(name, slots, set(labels), set(flows))
        self.first_turns.append(name)

    @compared
    def stop_agent(self, name):
        self.puppets.pop(name).source.leave()
        self.model.leave(self.model.machines[name])

    @compared
    def stay_offline_for_12_hours(self, name):
        machine = self.model.machines[name]
        since = "now() - interval '12 hours 1 minute'"
        self.site.sql(f"UPDATE machine SET offline_since = {since} WHERE name = '{name}'")
        self.yard.machines.set_maintenance(name, machine.maintenance)  # Tells Redis.
        machine.offline_for_12_hours = True

    @rule(number=numbers, user=users)
    @compared
    def sign_in(self, number, user):
        if machine := pick(self.model.machines.values(), number):
            self.yard.machines.sign_in(machine.name, user)
            self.model.sign_in(machine, user)

    @rule(number=numbers, user=users)
    @compared
    def sign_out(self, number, user):
        if machine := pick((it for it in self.model.machines.values() if it.signed_in), number):
            self.yard.machines.sign_out(machine.name, user)
            self.model.sign_out(machine, user)

    @rule(number=numbers, on=st.sampled_from([False, False, True]))
    @compared
    def set_machine_maintenance(self, number, on):
        if machine := pick(self.model.machines.values(), number):
            self.yard.machines.set_maintenance(machine.name, on)
            self.model.set_maintenance(machine, on)

    @rule(on=st.sampled_from([False, False, False, True]))
    @compared
    def set_group_maintenance(self, on):
        self.yard.groups.set_maintenance(self.name, on)
        self.model.maintenance = on

    @rule(extended=extended_settings)
    @compared
    def set_extended(self, extended):
        self.yard.groups.update(self.name, extended=extended)
        self.model.forced_extended = extended

    @rule(name=st.sampled_from("ab"), at_most=st.none() | st.integers(0, 3), both=st.booleans())
    @compared
    def set_limit(self, name, at_most, both):
        flows = ["pay", "scan"][: 1 + both]
        if self.model.limits.pop(name, None) or at_most is not None:
            self.yard.groups.set_limit(self.name, name, at_most, flows)
        if at_most is not None:
            self.model.limits[name] = at_most, flows

    @rule(meanwhile=st.lists(requests, max_size=3))
    @compared
    def lose_redis(self, meanwhile):
        self.site.forget_redis()
        self.send(meanwhile)
        while not Queue(self.site.stores, self.name).rebuild_step():
            pass
        for name, puppet in self.puppets.items():
            puppet.turn()
            self.model.machines[name].responding = False
            self.first_turns.append(name)

    # The comparison

    def collect_offers(self):
        while sum(len(puppet.turn()) for puppet in self.puppets.values()):
            pass

    def compare(self):
        stored = {str(run.id): run for run in self.yard.runs.list(target=self.name, limit=10_000)}
        self.follow(stored)
        for run in self.model.runs:
            self.compare_run(run, stored[run.id])
        self.compare_agents()
        self.compare_queue()
        for position, run in enumerate(self.model.queue(), 1):
            self.compare_explanation(run, position)

    def follow(self, stored):
        """Lets the model assign, and take the machine that the real queue took, if it may."""

        def choose(run, candidates):
            assert stored[run.id].machine in candidates, run
            return stored[run.id].machine

        self.model.assign(choose)
        while self.first_turns:
            self.model.machines[self.first_turns.pop(0)].responding = True
            self.model.assign(choose)

    def compare_run(self, expected, run):
        assert run.state == expected.state, expected
        assert (run.machine, run.error_code) == (expected.machine, expected.error_code)
        if expected.cause:
            assert run.error_message.startswith(f"{expected.run_as} {expected.cause}")

    def compare_agents(self):
        for name, puppet in self.puppets.items():
            expected = self.model.running_on(self.model.machines[name])
            assert set(puppet.running) == {run.id for run in expected}
        assert self.yard.groups.get(self.name).extended_active == self.model.extended

    def compare_queue(self):
        entries = self.yard.runs.queue(self.name, limit=10_000)
        running = {str(entry.run.id) for entry in entries if entry.status == "running"}
        waiting = [str(entry.run.id) for entry in entries if entry.status != "running"]
        assert running == {run.id for run in self.model.running()}
        assert waiting == [run.id for run in self.model.queue()]

    def compare_explanation(self, run, position):
        explanation = self.yard.runs.explain(run.id)
        machines = self.model.machines.values()
        assert explanation.position == position
        assert explanation.machines == {it.name: self.model.objection(it, run) for it in machines}
        limit = self.model.limit_on(run)
        assert explanation.limit in (None, limit)
        if self.model.candidates(run):
            assert explanation.reason == ("limit" if limit else "behind_earlier_run")
        else:
            assert explanation.reason != "behind_earlier_run"


def test_a_group_behaves_as_its_model(site, monkeypatch):
    # A failing history can only be shrunk if its choices of machine can be repeated.
    monkeypatch.setattr(index, "_random_bytes", random.Random().randbytes)
    # An agent's routine declaration hands back its offers, at a moment that depends on the clock.
    monkeypatch.setattr(claims, "_DECLARE_SECONDS", 3600)
    site.puppet(flows=["pay", "scan"])  # A limit may name only flows that have been registered.
    run_state_machine_as_test(lambda: GroupHistory(site), settings=SETTINGS)

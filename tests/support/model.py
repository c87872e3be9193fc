"""One group's queue as it is specified: plain lists and loops, and no thought for speed."""

from dataclasses import dataclass, field

SIGNED_IN_NOWHERE = "is signed in nowhere"
SESSION_EVERYWHERE = "already has a session on every machine with a free slot"


@dataclass
class Run:
    id: str
    flow: str
    labels: set
    run_as: str | None
    attended: bool
    priority: str
    state: str = "queued"
    machine: str | None = None
    error_code: str | None = None
    cause: str = ""
    stop_reason: str | None = None

    @property
    def user(self):
        return self.run_as and self.run_as.lower()

    def cancel(self):
        if self.state == "queued":
            self.state = "canceled"
        else:
            self.stop_reason = "canceled"

    def end(self, succeeded):
        if succeeded:
            self.state = "succeeded"
        elif self.stop_reason == "canceled":
            self.state = "canceled"
        else:
            self.state, self.error_code = "failed", self.stop_reason or "FlowError"


@dataclass
class Machine:
    name: str
    slots: int = 1
    labels: set = field(default_factory=set)
    flows: set = field(default_factory=set)
    online: bool = False
    responding: bool = False
    offline_for_12_hours: bool = False
    maintenance: bool = False
    signed_in: set = field(default_factory=set)
    failures: int = 0
    failing_flows: set = field(default_factory=set)


class Group:
    def __init__(self):
        self.machines = {}
        self.runs = []  # The oldest is first.
        self.moved = []  # The last one moved is first.
        self.maintenance = False
        self.forced_extended = None
        self.turned_itself_on = False
        self.limits = {}  # By name: how many, and of which flows.
        self.quarantine_after = 5

    @property
    def extended(self):
        return self.turned_itself_on if self.forced_extended is None else self.forced_extended

    # Order

    def queue(self):
        rest = [run for run in self.runs if run not in self.moved]
        high = [run for run in rest if run.priority == "high"]
        normal = [run for run in rest if run.priority == "normal"]
        return [run for run in self.moved + high + normal if run.state == "queued"]

    def move_to_top(self, run):
        self.undo_move_to_top(run)
        self.moved.insert(0, run)

    def undo_move_to_top(self, run):
        self.moved = [other for other in self.moved if other is not run]

    # Machines and their sessions

    def join(self, name, slots, labels, flows):
        machine = self.machines.setdefault(name, Machine(name))
        machine.slots, machine.labels, machine.flows = slots, labels, flows
        machine.online, machine.responding, machine.offline_for_12_hours = True, False, False
        if slots > 1 or labels:
            self.turned_itself_on = True

    def leave(self, machine):
        machine.online = False
        for run in self.running_on(machine):
            run.state = "canceled" if run.stop_reason == "canceled" else "failed"
            run.error_code = "MachineLost"

    def sign_in(self, machine, user):
        machine.signed_in.add(user.lower())

    def sign_out(self, machine, user):
        machine.signed_in.discard(user.lower())
        for run in self.running_on(machine):
            if run.attended and run.user == user.lower():
                run.stop_reason = run.stop_reason or "SessionSignedOut"

    def note_end(self, run):
        machine = self.machines[run.machine]
        if run.state == "succeeded":
            machine.failures = 0
            machine.failing_flows.discard(run.flow)
        elif run.error_code == "FlowError":
            machine.failures += 1
            machine.failing_flows.add(run.flow)
            others = [
                it for it in self.machines.values() if it is not machine and self.is_ready(it)
            ]
            excused = not others or any(run.flow in it.failing_flows for it in others)
            if machine.failures >= self.quarantine_after and not excused:
                machine.maintenance = True

    def set_maintenance(self, machine, on):
        if machine.maintenance and not on:
            machine.failures, machine.failing_flows = 0, set()
        machine.maintenance = on

    def limit_on(self, run):
        for name, (at_most, flows) in sorted(self.limits.items()):
            if run.flow in flows and sum(it.flow in flows for it in self.running()) >= at_most:
                return name
        return None

    def running(self):
        return [run for run in self.runs if run.state == "running"]

    def running_on(self, machine):
        return [run for run in self.running() if run.machine == machine.name]

    def sessions(self, machine):
        """By user, or by id for a run without one. A run keeps its own until it has stopped."""
        return machine.signed_in | {run.user or run.id for run in self.running_on(machine)}

    def has_free_slot(self, machine):
        return len(self.sessions(machine)) < machine.slots

    def is_executing(self, machine, user):
        return any(run.user == user for run in self.running_on(machine))

    def is_ready(self, machine):
        in_maintenance = machine.maintenance or self.maintenance
        return machine.online and machine.responding and not in_maintenance

    def is_capable(self, machine, run):
        return run.flow in machine.flows and run.labels <= machine.labels

    # Assignment

    def objection(self, machine, run):
        """The first filter that rejects a machine for a run, or None for a candidate."""
        attended, user = run.attended, run.user
        filters = {
            "offline": not machine.online,
            "maintenance": machine.maintenance or self.maintenance,
            "not_responding": not machine.responding,
            "missing_flow": run.flow not in machine.flows,
            "missing_label": not run.labels <= machine.labels,
            "not_signed_in": attended and user not in machine.signed_in,
            "session_busy": attended and self.is_executing(machine, user),
            "no_free_slot": not attended and not self.has_free_slot(machine),
            "session_open": not attended and user in self.sessions(machine),
        }
        return next((name for name, rejects in filters.items() if rejects), None)

    def candidates(self, run):
        return [it.name for it in self.machines.values() if not self.objection(it, run)]

    def capable(self, run):
        return [machine for machine in self.machines.values() if self.is_capable(machine, run)]

    def is_worth_waiting_for(self, run):
        """With extended prioritization off, whether a run with no candidate waits."""
        capable = self.capable(run)
        if any(self.is_ready(machine) for machine in capable):
            capable = [machine for machine in capable if not machine.offline_for_12_hours]
        if not all(self.is_ready(machine) for machine in capable):
            return True
        if run.attended:
            return any(run.user in machine.signed_in for machine in capable)
        return not any(self.has_free_slot(machine) for machine in capable)

    def assign(self, choose):
        """Start and fail what is due. `choose(run, candidates)` stands in for chance."""
        for run in self.queue():
            if self.limit_on(run):
                continue
            if candidates := self.candidates(run):
                run.state, run.machine = "running", choose(run, candidates)
            elif self.extended or not self.capable(run):
                continue
            elif self.is_worth_waiting_for(run):
                return
            else:
                run.state, run.error_code = "failed", "NoCandidateMachine"
                run.cause = SIGNED_IN_NOWHERE if run.attended else SESSION_EVERYWHERE

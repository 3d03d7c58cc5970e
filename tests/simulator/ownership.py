"""Which of competing consumers may have a message: the exclusive one, or the owner of its group."""


class Ownership:
    """Who is chosen is up to the broker. This learns it from a delivery, and holds it to that."""

    def __init__(self):
        self.broken_groups = set()  # One of their messages was declined, and has left their order.
        self._contenders = []  # the programs that have asked to be exclusive
        self._exclusive = None  # None also while several could have succeeded the last
        self._owners = {}  # by group. None: an exclusive consumer may have ended it.

    def join(self, program):
        if program.is_exclusive:
            self._contenders.append(program)
            self._choose()

    def leave(self, program):
        if program in self._contenders:
            self._contenders.remove(program)
            self._owners = dict.fromkeys(self._owners)
            if self._exclusive is program:
                self._exclusive = None
            self._choose()
        self._owners = {group: each for group, each in self._owners.items() if each is not program}

    def rival_of(self, program, group):
        """Whoever has a better right to a message of this group, which may be None."""
        if not self._contenders:
            rival = self._owners.get(group)
        else:
            rival = self._exclusive or (None if program.is_exclusive else self._contenders[0])
        return None if rival is program else rival

    def is_due(self, program, group):
        """Whether nobody else can be meant to get it."""
        owner = self._owners.get(group, program)
        if group in self.broken_groups:
            return False
        if not self._contenders:
            return owner is program
        is_free = owner is program or (owner is not None and not owner.has_messages)
        return is_free and self._exclusive is program

    def forget_groups(self):
        """The queue was deleted."""
        self._owners = {}

    def note_delivery(self, program, group):
        if self._contenders:
            self._exclusive = program
        if group is not None:
            self._owners[group] = program

    def _choose(self):
        if len(self._contenders) == 1:
            [self._exclusive] = self._contenders

"""An engine, and beside it another that was loaded from one of its snapshots. Both must answer alike ever after."""

import pytest

from rackfit.cluster import InputError
from rackfit.engine import Engine


class Twins:
    def __init__(self, live):
        self.live, self.twin, self._heard, self._twin_heard = live, None, [], []
        live.subscribe(self._heard.append)

    def reload(self, cluster):
        self.twin = Engine(cluster)
        self.twin.subscribe(self._twin_heard.append)

    def run(self, command):
        self._heard.clear()
        self._twin_heard.clear()
        try:
            answer = command(self.live)
        except InputError as error:
            if self.twin:
                with pytest.raises(InputError) as other:
                    command(self.twin)
                assert str(other.value) == str(error)
            raise
        if self.twin:
            assert command(self.twin) == answer
            assert self._twin_heard == self._heard
        return answer

    def __getattr__(self, method):
        return lambda *arguments, **named: self.run(lambda engine: getattr(engine, method)(*arguments, **named))

from unittest.mock import Mock

from mantou.core.model.settings import Limits
from mantou.protocols.stomp.session import StompSession


def test_a_closed_connection_lets_go_of_the_frame_that_it_had_begun():
    context = Mock(max_stomp_frame_bytes=10_000, broker=Mock(limits=Limits()))
    link = Mock()
    link.name = "peer:1"
    session = StompSession(link, context)
    session.receive(b"CONNECT\n\n" + b"x" * 5_000)
    assert session.partial_bytes > 5_000

    session.closed()

    assert session.partial_bytes == 0

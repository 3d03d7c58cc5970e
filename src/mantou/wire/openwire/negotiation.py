"""The opening exchange. An option is on only if both sides want it, and we want none that would
make a frame depend on the frames before it."""

from dataclasses import dataclass

from mantou.core.model.content import Long
from mantou.core.model.errors import ProtocolError
from mantou.wire.openwire.commands import WireFormatInfo
from mantou.wire.openwire.fields import NEWEST_VERSION, OLDEST_VERSION

DEFAULT_INACTIVITY_MS = 30_000
DEFAULT_INITIAL_DELAY_MS = 10_000
_INACTIVITY = "MaxInactivityDuration"
_INITIAL_DELAY = "MaxInactivityDurationInitalDelay"  # ActiveMQ's spelling
_FRAME_SIZE = "MaxFrameSize"
_EXTENSIONS = "MantouExtensions"
_SHARING = "MantouSharing"
_PREFETCH_BYTES = "MantouPrefetchBytes"


@dataclass(frozen=True, slots=True)
class Agreement:
    version: int
    max_frame_bytes: int
    # Each side may hang up after this much silence, and should write thrice as often. 0: never.
    inactivity_ms: int
    initial_delay_ms: int
    # Whether the peer knows the JMS exceptions as `jakarta.jms`, as ActiveMQ 6 does.
    jakarta: bool
    extensions: bool  # see extensions.py
    sharing: bool  # and those of them that an older Mantou lacks
    prefetch_bytes: int  # for each of the peer's consumers. 0: no limit


def offer(
    *,
    max_frame_bytes: int,
    inactivity_ms: int = DEFAULT_INACTIVITY_MS,
    initial_delay_ms: int = DEFAULT_INITIAL_DELAY_MS,
    version: int = NEWEST_VERSION,
    extensions: bool = False,
    prefetch_bytes: int = 0,
) -> WireFormatInfo:
    """Our first frame. It is encoded alike in every version."""
    return WireFormatInfo(
        version=version,
        properties={
            "TightEncodingEnabled": False,
            "CacheEnabled": False,
            "CacheSize": 0,
            "StackTraceEnabled": False,
            "SizePrefixDisabled": False,
            "TcpNoDelayEnabled": True,
            "MaxFrameSizeEnabled": True,
            _FRAME_SIZE: Long(max_frame_bytes),
            _INACTIVITY: Long(inactivity_ms),
            _INITIAL_DELAY: Long(initial_delay_ms),
            "ProviderName": "Mantou",
            _EXTENSIONS: extensions,
            _SHARING: extensions,
            _PREFETCH_BYTES: Long(prefetch_bytes),
        },
    )


def agree(
    ours: WireFormatInfo, theirs: WireFormatInfo, *, oldest_version: int = OLDEST_VERSION
) -> Agreement:
    """Work out what the peer also works out. Raises ProtocolError if there is no common ground."""
    if theirs.magic != ours.magic:
        raise ProtocolError(f"The peer opened with {theirs.magic!r}, which is not OpenWire.")
    if theirs.version < oldest_version:
        raise ProtocolError(
            f"The peer speaks OpenWire {theirs.version}, and {oldest_version} is the oldest that "
            "is supported. Upgrade it, or raise its wireFormat.version."
        )
    our_limit, their_limit = _number(ours, _FRAME_SIZE), _number(theirs, _FRAME_SIZE)
    major = str(theirs.properties.get("ProviderVersion")).partition(".")[0]
    return Agreement(
        version=min(ours.version, theirs.version),
        max_frame_bytes=min(our_limit, their_limit or our_limit),
        inactivity_ms=min(_number(ours, _INACTIVITY), _number(theirs, _INACTIVITY)),
        initial_delay_ms=min(_number(ours, _INITIAL_DELAY), _number(theirs, _INITIAL_DELAY)),
        jakarta=theirs.properties.get("ProviderName") == "ActiveMQ"
        and major.isdecimal()
        and len(major) < 4
        and int(major) >= 6,
        extensions=all(side.properties.get(_EXTENSIONS) is True for side in (ours, theirs)),
        sharing=all(side.properties.get(_SHARING) is True for side in (ours, theirs)),
        prefetch_bytes=_number(theirs, _PREFETCH_BYTES),
    )


def _number(info: WireFormatInfo, name: str) -> int:
    value = info.properties.get(name)
    return max(int(value), 0) if isinstance(value, int) else 0

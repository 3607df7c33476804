"""Gives up root, or the capability to capture, once sockets and files are open."""

import ctypes
import os
import pwd
import sys

from flowsight.capture.errors import FlowsightError
from flowsight.service.lifecycle import log

_CAPABILITIES_V3 = 0x20080522


def account(name: str | None) -> pwd.struct_passwd | None:
    """Whom root should become: the named user, else whoever ran sudo, else nobody. None when not root."""
    if os.geteuid() != 0:
        return None
    by_sudo = os.environ.get("SUDO_USER", "root")
    name = name or (by_sudo if by_sudo != "root" else "nobody")
    try:
        return pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    except KeyError as error:
        raise FlowsightError(f"there is no user {name!r} to run as; name one with --user") from error


def _drop_capabilities() -> None:
    """Those of this thread, and so of the capture processes and the threads that it starts later."""
    header, empty_sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, empty_sets):
        log.warning("cannot give up CAP_NET_RAW: %s", os.strerror(ctypes.get_errno()))


def become(user: pwd.struct_passwd | None) -> None:
    """Everything must be imported and compiled by now: the user may be unable to read the installation."""
    if user is None and sys.platform == "linux":  # a service manager gave CAP_NET_RAW to a plain user
        _drop_capabilities()
    if user is None or user.pw_uid == 0:
        return
    try:
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    except PermissionError as error:
        raise FlowsightError(
            f"cannot become {user.pw_name}: that needs CAP_SETUID and CAP_SETGID. "
            "In a container that has dropped all but CAP_NET_RAW, pass --user root"
        ) from error
    log.info("running as %s", user.pw_name)

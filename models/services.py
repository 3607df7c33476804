"""Coarse classes of service. The model sees these and never a port number."""

import numpy as np

OTHER, DNS, WEB, REMOTE_SHELL, WINDOWS_ADMIN, LOGIN, HOUSEKEEPING = range(7)

_PORTS = {
    DNS: (53,),
    WEB: (80, 443, 3128, 8000, 8008, 8080, 8081, 8088, 8443, 8888),
    # SSH, Telnet, the r-commands, RDP and VNC
    REMOTE_SHELL: (22, 23, 512, 513, 2222, 2323, 3389, 5900, 5901),
    # RPC, SMB and WinRM
    WINDOWS_ADMIN: (135, 139, 445, 5985, 5986),
    # FTP, mail, Kerberos, LDAP and databases
    LOGIN: (21, 25, 88, 110, 143, 389, 465, 587, 636, 993, 995, 1433, 1521, 3306, 5432, 6379, 27017),
    # DHCP, NTP, NetBIOS, SNMP, syslog and the discovery protocols
    HOUSEKEEPING: (67, 68, 123, 137, 138, 161, 162, 514, 546, 547, 1900, 3702, 5351, 5353, 5355),
}

SERVICE_OF_PORT = np.zeros(1 << 16, np.uint8)
for _service, _ports in _PORTS.items():
    SERVICE_OF_PORT[list(_ports)] = _service

"""Ways to spoil bytes, arrays and JSON values. Each takes its choices from the ``Random`` that it is given."""

import numpy as np

EDGES = [0, 1, 2, 3, 4, 5, 6, 8, 12, 16, 17, 20, 41, 43, 44, 47, 50, 51, 60, 0x45, 0x4F, 0x60, 850]
EDGES += [0x0800, 0x86DD, 0x8100, 0x8847, 0x8864, 0x880B, 0x88BE, 0x22EB, 0x6558, 0xFF03, 4789, 6081]
EDGES += [(1 << bits) + step for bits in (7, 8, 15, 16, 24, 31, 32, 61, 62, 63, 64) for step in (-1, 0)]
VALUES = [None, True, -1, 0, 1, 0.5, 4097, 2**63, 10**400, 1e39, 1e308, float("nan"), float("inf")]
VALUES += ["", "0-0", "flood", "\ud800", [], [[]], [0], [1, 2], [2**64, 0], ["a", "b"], {}, {"name": 1}]


def spoil_bytes(random, data, most=4):
    data = bytearray(data)
    for _ in range(random.randint(1, most)):
        at, size = random.randrange(len(data) + 1), random.choice((1, 1, 2, 2, 4, 8))
        match random.randrange(8):
            case 0:
                data[at : at + size] = random.randbytes(size)
            case 1:
                del data[at : at + random.randint(1, 40)]
            case 2:
                other = random.randrange(len(data) + 1)
                data[at:at] = data[other : other + random.randint(1, 60)]
            case 3 if at < len(data):
                data[at] ^= 1 << random.randrange(8)
            case _:
                edge = random.choice(EDGES) % (1 << 8 * size)
                data[at : at + size] = edge.to_bytes(size, random.choice(("big", "little")))
    return bytes(data)


def spoil_array(random, array):
    """One field of one element, or of all from there on; or else its length."""
    if not len(array) or random.random() < 0.05:
        return np.resize(array, random.randrange(len(array) + 2))
    part = array = array.copy()
    while part.dtype.names:
        part = part[random.choice(part.dtype.names)]
    at = random.randrange(len(part))
    edge = np.array(random.choice(EDGES) * random.choice((1, 1, -1)) % 2**64, np.uint64).astype(part.dtype)
    value = random.choice((np.nan, np.inf, 3e38)) if part.dtype.kind == "f" else edge
    part[at : random.choice((at + 1, None))] = value
    return array


def spoil_value(random, value):
    """Replaces, drops or repeats something inside it."""
    if not isinstance(value, list | dict) or not value or random.random() < 0.05:
        return random.choice(VALUES if random.random() < 0.7 else EDGES)
    value, place = value.copy(), random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := random.random()) < 0.05:
        del value[place]
    elif chance < 0.1 and isinstance(value, list):
        value.append(value[place])
    else:
        value[place] = spoil_value(random, value[place])
    return value

"""Damages valid input, and cuts it as a network might."""

from itertools import pairwise

MARKS = [b"\r", b"\n", b"\r\n", b"\n\n", b"\r\n\r\n", b"\r\r", b" ", b"\t", b":", b";", b",", b'"', b"\0", b"\xff"]
MARKS += [b"0", b"-1", b"9" * 25, b"\xef\xbb\xbf"]


def mutated(random, data, words=()):
    """Makes up to three edits. `words` are pieces of the format, which random bytes would never spell."""
    for _ in range(random.choice([0, 1, 1, 2, 3])):
        start = random.randrange(len(data) + 1)
        end = start + random.choice([0, 0, 1, 1, 4, 40])
        line = data.rfind(b"\n", 0, start) + 1
        other = random.randrange(len(data) + 1)
        data = random.choice(
            [
                data[:start] + data[end:],
                data[:start] + random.randbytes(1) + data[end:],
                data[:start] + random.choice(MARKS) + data[end:],
                data[:start] + data[other : other + random.randrange(200)] + data[start:],
                data[:line] + random.choice([*words, *MARKS]) + data[line:],
                data + random.choice([*words, *MARKS]),
                data[:start],
            ]
        )
    return data


def splits(random, data):
    """The data in one piece, cut at a few places, and cut at every line ending or into single bytes."""
    few = sorted(random.randrange(len(data) + 1) for _ in range(random.randint(1, 6)))
    many = [at + side for at, byte in enumerate(data) if byte in b"\r\n" for side in (0, 1)]
    for cuts in ([], few, range(len(data)) if len(data) < 400 else many):
        yield [data[start:end] for start, end in pairwise([0, *cuts, len(data)]) if start < end]

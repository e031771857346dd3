import numpy as np

from logicrec.common.arrays import concatenate_ranges, expand_ranges, pack_pairs, unpack_pairs


def test_pair_keys_round_trip_and_are_distinct():
    pairs = [(0, 0), (0, 2**31 - 1), (1, 0), (1, -1), (2, -1), (-1, 5)]
    keys = pack_pairs(*np.array(pairs, np.int32).T)
    assert len(set(keys.tolist())) == len(pairs) and keys[0] < keys[1] < keys[2]
    assert list(zip(*unpack_pairs(keys), strict=True)) == pairs


def test_ranges_are_concatenated():
    starts, lengths = np.array([7, 3, 0]), np.array([2, 0, 3])
    assert [array.tolist() for array in expand_ranges(starts, lengths)] == [[0, 0, 2, 2, 2], [7, 8, 0, 1, 2]]
    assert concatenate_ranges(starts[:0], lengths[:0]).tolist() == []

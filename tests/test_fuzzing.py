"""A short run of the fuzzer, and what longer ones found."""

import pytest

import logicrec as lr
from tests import fuzzing


@pytest.mark.parametrize("reader", fuzzing.READERS)
@pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
def test_mutated_input_is_read_or_refused(reader):
    read, samples, _ = fuzzing.READERS[reader]
    for sample in samples():
        read(sample)
    assert fuzzing.find_failures(reader, range(60 if reader in ("ratings", "items", "bytes") else 300)) == []


@pytest.mark.parametrize("text", ["l(u[]).", "0.5::f[].", "c :- (L = 007[] ; d)."])
def test_an_empty_index_is_no_term(text):
    with pytest.raises(lr.InputError, match="an argument is missing"):
        lr.KnowledgeBase.parse(text)

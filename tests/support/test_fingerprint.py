import dataclasses
import functools
import typing

from gq_agent.support.fingerprint import fingerprint


def annotated_class(default):
    class Shaping:
        scale: float = default

        def reward(self, paid: float) -> float:
            return self.scale * paid

    return Shaping


def test_reading_the_annotations_of_a_class_leaves_its_fingerprint_alone():
    shaping = annotated_class(2.0)
    before = fingerprint(shaping)
    assert typing.get_type_hints(shaping) == {"scale": float}
    assert fingerprint(shaping) == before


def test_a_default_is_part_of_the_fingerprint_of_a_dataclass():
    first, same, other = (fingerprint(dataclasses.dataclass(annotated_class(scale))) for scale in (2.0, 2.0, 3.0))
    assert first == same
    assert first != other


def test_a_cached_function_counts_by_its_code():
    assert fingerprint(functools.cache(lambda: 1.0)) == fingerprint(functools.cache(lambda: 1.0))
    assert fingerprint(functools.cache(lambda: 1.0)) != fingerprint(functools.cache(lambda: 5.0))

"""Sums of products of sizes, as upper bounds. No size is negative."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

Monomial = tuple[str, ...]  # its factors, sorted, each as the launcher's code spells it


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[Monomial, int]]

    @staticmethod
    def of(terms: Mapping[Monomial, int]) -> "Polynomial":
        return Polynomial(frozenset((factors, times) for factors, times in terms.items() if times))

    @staticmethod
    def number(value: int) -> "Polynomial":
        return Polynomial.of({(): value})

    @staticmethod
    def size(spelled: str) -> "Polynomial":
        return Polynomial.of({(spelled,): 1})

    def __add__(self, other: "Polynomial") -> "Polynomial":
        sums: dict[Monomial, int] = defaultdict(int)
        for factors, times in (*self.terms, *other.terms):
            sums[factors] += times
        return Polynomial.of(sums)

    def __sub__(self, amount: int) -> "Polynomial":
        return self + Polynomial.number(-amount)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        sums: dict[Monomial, int] = defaultdict(int)
        for left, left_times in self.terms:
            for right, right_times in other.terms:
                sums[tuple(sorted(left + right))] += left_times * right_times
        return Polynomial.of(sums)

    def __or__(self, other: "Polynomial") -> "Polynomial":
        """A bound for both."""
        mine, theirs = dict(self.terms), dict(other.terms)
        return Polynomial.of({each: max(mine.get(each, 0), theirs.get(each, 0)) for each in mine | theirs})

    def quotient(self, divisor: "Polynomial") -> "Polynomial":
        """Divided by exactly `divisor`. What is below `a * b` is below `a` once it is divided by `b`."""
        terms = dict(self.terms)
        is_exclusive = terms.pop((), 0) < 0
        if len(terms) != 1 or len(divisor.terms) != 1 or dict(self.terms).get((), 0) > 0:
            return self
        [(factors, times)], [(by, by_times)] = terms.items(), divisor.terms
        if Counter(by) - Counter(factors) or min(times, by_times) < 1 or times % by_times:
            return self
        rest = tuple(sorted((Counter(factors) - Counter(by)).elements()))
        return Polynomial.of({rest: times // by_times}) - int(is_exclusive)

    @property
    def rounded_up(self) -> "Polynomial":
        """Without what it subtracts."""
        return Polynomial(frozenset(term for term in self.terms if term[1] > 0))

    @property
    def sizes(self) -> set[str]:
        return {factor for factors, _ in self.terms for factor in factors}

    def is_within(self, other: "Polynomial") -> bool:
        """Whether it is no larger, while every size is at least 1. Both must be rounded up."""
        room = dict(other.terms)
        for factors, times in sorted(self.terms, key=lambda term: (-len(term[0]), term)):
            fitting = [each for each in room if room[each] >= times and not Counter(factors) - Counter(each)]
            if not fitting:
                return False
            room[min(fitting, key=lambda each: (len(each), each))] -= times
        return True


def largest(bounds: Iterable[Polynomial]) -> list[Polynomial]:
    """Rounded up, in order, without constants and without those that another covers."""
    distinct = [each for each in dict.fromkeys(bound.rounded_up for bound in bounds) if each.sizes]
    return [
        each for each in distinct if not any(each != other and each.is_within(other) for other in distinct)
    ]

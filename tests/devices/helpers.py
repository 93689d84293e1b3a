from unittest import mock

import derivjax as dj
from derivjax.check import checker


def check(op, *args, **options):
    return dj.check_op(op, *args, raise_exception=False, **options)


def quick(op, *args, **options):
    return check(op, *args, **{"points": 8, "vary": False} | options)


def verdict_of(op, *args, **options):
    """Without the diagnosis of a failure, which takes most of its time."""
    with mock.patch.object(checker, "explain", return_value=None):
        return check(op, *args, **options).verdict


def mentions(report, words):
    return any(words in line for line in report.unchecked)

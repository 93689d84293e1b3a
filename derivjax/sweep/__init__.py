"""`pytest --derivjax`: records while the tests run, and then checks each rule. Only the checks import JAX."""

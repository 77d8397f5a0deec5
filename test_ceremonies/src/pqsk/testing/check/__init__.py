"""`pqsk-kit check`: ceremonies that a site must refuse, and others that it must accept.

`_cases` is the list. A `Tester` runs each through a `Reach`, which is `Adapter` or `Steps`, and
answers the site with keys that live in memory, so that any part of an answer can be wrong.
"""
